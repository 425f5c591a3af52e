"""Exact analysis of finite Markov chains, and sampling from the Gibbs measure."""

from torchopt.markov.acceptance import inherited_doeblin, metropolis
from torchopt.markov.chain import MarkovChain
from torchopt.markov.diagnostics import effective_sample_size, r_hat
from torchopt.markov.doeblin import Doeblin
from torchopt.markov.laws import gibbs, total_variation

__all__ = [
    "Doeblin",
    "MarkovChain",
    "effective_sample_size",
    "gibbs",
    "inherited_doeblin",
    "metropolis",
    "r_hat",
    "total_variation",
]
