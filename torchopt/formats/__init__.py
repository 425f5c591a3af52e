"""These modules read problems and solutions from files, and write them."""
