"""Steppers advance chains: in compiled kernels, or in plain PyTorch for any batched energy."""
