"""Draws and averages under the Gibbs measure, and how far to trust them."""
