"""Each module answers one question about a chain."""
