"""Distances, near neighbours, and the form in which kernels see an instance."""
