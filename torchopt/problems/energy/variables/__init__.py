"""Declared variables: `base` has what all kinds share, and `layout` joins them into a state."""
