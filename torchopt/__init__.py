"""Global optimisation on PyTorch: simulated annealing and two-step Bayesian optimisation.

Names load on first use, so the command starts at once and annealing never imports BoTorch.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from torchopt import bayes as bayes
    from torchopt import markov as markov
    from torchopt import studies as studies
    from torchopt import variables as variables
    from torchopt.annealing import schedules as schedules
    from torchopt.annealing import strategies as strategies
    from torchopt.annealing.api import anneal as anneal
    from torchopt.annealing.result import Result as Result
    from torchopt.bayes import BayesOptimizer as BayesOptimizer
    from torchopt.markov import MarkovChain as MarkovChain
    from torchopt.markov import sample as sample
    from torchopt.problems import proposals as proposals
    from torchopt.problems.binary import QUBO as QUBO
    from torchopt.problems.binary import Ising as Ising
    from torchopt.problems.binary import MaxCut as MaxCut
    from torchopt.problems.continuous import Continuous as Continuous
    from torchopt.problems.energy.problem import Energy as Energy
    from torchopt.problems.energy.rules import Rules as Rules
    from torchopt.problems.qap import QAP as QAP
    from torchopt.problems.tsp import TSP as TSP
    from torchopt.runtime.errors import InputError as InputError

__version__ = "0.3.0"

_MODULES = {
    "bayes": "bayes",
    "markov": "markov",
    "proposals": "problems.proposals",
    "schedules": "annealing.schedules",
    "strategies": "annealing.strategies",
    "studies": "studies",
    "variables": "variables",
}
_HOMES = {
    "BayesOptimizer": "bayes",
    "Continuous": "problems.continuous",
    "Energy": "problems.energy.problem",
    "InputError": "runtime.errors",
    "Ising": "problems.binary",
    "MarkovChain": "markov",
    "MaxCut": "problems.binary",
    "QAP": "problems.qap",
    "QUBO": "problems.binary",
    "Result": "annealing.result",
    "Rules": "problems.energy.rules",
    "TSP": "problems.tsp",
    "anneal": "annealing.api",
    "sample": "markov",
}
__all__ = [*_HOMES, *_MODULES]


def __getattr__(name: str) -> Any:
    if name in _MODULES:
        return import_module(f"torchopt.{_MODULES[name]}")
    if name in _HOMES:
        return getattr(import_module(f"torchopt.{_HOMES[name]}"), name)
    raise AttributeError(f"module 'torchopt' has no attribute {name!r}")


def __dir__() -> list[str]:
    return sorted(__all__)
