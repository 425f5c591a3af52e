"""The crossover of sparse problems, in which chains take connected patches from each other."""
