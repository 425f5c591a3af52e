"""Finding the point that a criterion likes best, for every member of a batch at once."""
