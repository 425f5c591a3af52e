"""Variable-depth local search (Lin and Kernighan, 1973), best first.

A move drops an edge of the tour, and then in turn joins the loose end to a candidate and drops
one of that node's edges, for as long as more is dropped than added. The classic search follows
one such chain greedily. This one always extends the most promising chain so far, and visits each
loose end once, like a search for a shortest path (`search`). So it also crosses a grid's plateaus.

A chain may split off one subtour and take it in again, and the tour is not touched while chains
are tried (`chains`). A finished move is a child of the crossover, which repairs any subtour left.
"""
