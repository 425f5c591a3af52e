"""Exact sweeps of many chains side by side, each with its own temperature and its own draws.

The chains of a group visit the sites together and in order, so one vector instruction, or one
warp, serves many. Each visit keeps the Gibbs measure. A sweep is not reversible, but it forgets the
past several times faster than as many flips at random sites.
"""
