"""This package analyses finite Markov chains exactly, and samples from the Gibbs measure."""

from torchopt.annealing.sampling.averages import Averages
from torchopt.annealing.sampling.diagnostics import MixingWarning, effective_sample_size, r_hat
from torchopt.annealing.sampling.sampler import (
    Samples,
    sample,
    sample_with_diagnostics,
)
from torchopt.markov.analysis.doeblin import Doeblin
from torchopt.markov.chain import MarkovChain
from torchopt.markov.cooling import AnnealingLaw, annealing_law
from torchopt.markov.gibbs import gibbs, inherited_doeblin, metropolis
from torchopt.markov.landscape import Landscape
from torchopt.markov.linalg.laws import total_variation

__all__ = [
    "AnnealingLaw",
    "Averages",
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
