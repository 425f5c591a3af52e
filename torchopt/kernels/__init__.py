"""Write a kernel once in plain Python, and run it on CPU threads or CUDA warps."""
