"""The fused engine for users' own problems: a chain to a thread on the CPU, or to a warp on CUDA.

`metropolis` is the kernel, which joins the problem's moves to a program from `torchopt.compiler`.
`chains` holds its arrays, `stepper` holds it to the user's functions, and `search` builds it all.
"""
