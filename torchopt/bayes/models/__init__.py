"""Gaussian processes: the BoTorch model, its fit, and the adapter that criteria read."""
