"""The fused engine: scalar rules, written once, compiled for CPU threads and for CUDA warps."""
