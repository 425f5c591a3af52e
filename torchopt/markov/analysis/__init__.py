"""One module for each question that a chain answers."""
