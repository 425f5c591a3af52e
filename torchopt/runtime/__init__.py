"""Both halves of the package use these devices, seeds, arrays, files and errors."""
