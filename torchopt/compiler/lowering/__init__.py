"""Lowering: from a graph and its plan to the links of `screen`, `update` and `recompute`."""
