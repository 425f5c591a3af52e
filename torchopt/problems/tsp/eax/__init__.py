"""Edge-assembly crossover (Nagata and Kobayashi, INFORMS J. Computing 25(2), 2013).

A *child* is a tour A with a few edges from a partner B. A cycle that alternates between edges
only in A and edges only in B says which to swap (`cycles`). That may leave several subtours,
which are joined again as cheaply as possible (`repair`). A is replaced by the child that gains
most length for the entropy that the population loses (`frequencies`, `generation`).

A child is held as a short list of edits to A (`child`), so making one does not cost O(n).
`planning` decides how large a population is, and `merging` gathers what is left once it converges.
"""
