"""Derive from a batched PyTorch function the code that finds how a move changes it.

A chain keeps *cells*: the sites of its state, and then the results of each reduction. A reduction
is a *stage*, and combines *terms*: expressions of earlier cells and constants. After a move, only
the terms that read a changed cell need to be computed again.

`tracing` builds the `graph` of stages, and `passes` simplify it. A `plan` chooses how each group of
terms follows a move, `lowering` writes that as `loops`, and `render` turns those into Python for
Numba. `program` runs these steps, and `workspace` describes what they produce.
"""
