"""The fused engine for users' own problems: one chain to a thread, on the CPU or on CUDA.

A *program* makes a problem's moves and finds their energies. `moves` has the ready-made moves,
which an evaluator follows: one derived from PyTorch code by `incremental`, or a user's plain
function. `metropolis` is the loop, and `engine` runs it and holds it to the user's functions.
"""
