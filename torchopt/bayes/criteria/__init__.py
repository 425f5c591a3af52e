"""What makes a point worth evaluating. A criterion is a function from a `Step` to scores."""
