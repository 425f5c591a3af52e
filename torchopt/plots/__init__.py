"""These modules draw results as Matplotlib figures."""
