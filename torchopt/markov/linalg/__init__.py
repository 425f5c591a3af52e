"""These modules check transition matrices and laws, and compute their powers and eliminations."""
