"""Transition matrices and laws: their checks, powers and eliminations."""
