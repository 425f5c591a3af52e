"""The two ways to step chains: fused kernels for move rules, and plain PyTorch for any energy."""
