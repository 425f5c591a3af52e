"""The built-in moves, which declared variables and `torchopt.proposals` share.

A state is a flat vector of *sites*. An *option* is one type of move on some of them, such as a swap
within a row. `options` describes them, `table` packs them into arrays, `drawing` draws one move,
and `adaptation` tunes how often each option is tried and how far it steps. `compiled` runs that
code in a kernel, and `batched` runs the same code on tensors.
"""
