"""What both halves need: devices, seeds, kernels, progress, files and errors."""
