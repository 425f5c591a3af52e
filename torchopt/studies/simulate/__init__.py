"""Running the replicates, a chunk at a time."""
