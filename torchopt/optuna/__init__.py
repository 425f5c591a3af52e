"""torchopt's Bayesian optimisation as an Optuna sampler. It needs the `optuna` package."""

from torchopt.optuna.sampler import LookaheadSampler

__all__ = ["LookaheadSampler"]
