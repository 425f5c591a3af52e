"""What the criteria search: sample paths of a Gaussian process, or a function on a box."""
