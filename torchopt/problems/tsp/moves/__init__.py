"""The Metropolis moves on a tour."""
