"""Incremental evaluation, derived from a batched PyTorch function as autograd derives a gradient.

A chain keeps *cells*: the entries of its state, and then the results of each reduction. A
reduction is a *stage*, and combines *terms*: expressions of earlier cells and constants. After a
move, only the terms that read a changed cell are evaluated again.

`tracing` and `operations` build the `graph` of stages, `simplify` flattens it, `tables` takes over
its pairwise terms, and `codegen` writes the kernel. All numbers are data, so the code depends on
the function's form alone.
"""
