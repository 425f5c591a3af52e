"""The `torchopt` command turns arguments into calls of the library, and results into text."""
