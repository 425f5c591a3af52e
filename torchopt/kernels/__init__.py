"""Scalar rules, written once and compiled for CPU threads and CUDA warps. Both halves use them."""
