"""Runs that survive a kill: saved as they go, and resumed by the same call."""
