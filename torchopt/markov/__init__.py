"""Exact analysis of finite Markov chains, and sampling from the Gibbs measure."""

from torchopt.markov.acceptance import inherited_doeblin, metropolis
from torchopt.markov.chain import MarkovChain
from torchopt.markov.cooling import AnnealingLaw, annealing_law
from torchopt.markov.diagnostics import effective_sample_size, r_hat
from torchopt.markov.doeblin import Doeblin
from torchopt.markov.landscape import Landscape
from torchopt.markov.laws import gibbs, total_variation
from torchopt.markov.sampling import MixingWarning, Samples, sample, sample_with_diagnostics

__all__ = [
    "AnnealingLaw",
    "Doeblin",
    "Landscape",
    "MarkovChain",
    "MixingWarning",
    "Samples",
    "annealing_law",
    "effective_sample_size",
    "gibbs",
    "inherited_doeblin",
    "metropolis",
    "r_hat",
    "sample",
    "sample_with_diagnostics",
    "total_variation",
]
