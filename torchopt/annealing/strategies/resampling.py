"""Resampling cools chains together, and copies those of low energy over those of high."""

import math
from dataclasses import dataclass

import numpy as np
import torch

from torchopt.annealing.cooling import STAGES
from torchopt.annealing.run import Run
from torchopt.annealing.strategies.independent import Independent
from torchopt.annealing.strategies.population_annealing import systematic_parents
from torchopt.annealing.streams import Stream
from torchopt.runtime.seeds import derive_seed

SELECTION = 0.03  # of the inverse temperature: about its rise over one stage


@dataclass
class Resampling(Independent):
    """Cool once over the whole budget, and copy good chains over poor ones on the way.

    This is the default for a problem of your own. Each chain is copied in proportion to a mild
    Boltzmann weight, so chains that are about as good as each other all go on.

    Args:
        exact: Use the symmetric moves that keep the Gibbs measure.
    """

    name = "resampling"

    def _cool(self, run: Run) -> None:
        has_ended_stage = self.cooling.advance(run, STAGES)
        temperature = run.history.records[-1].temperature
        if has_ended_stage and run.chains > 1 and temperature > 0 and not self.cooling.done(run):
            _resample(run, temperature)


def _resample(run: Run, temperature: float) -> None:
    # A chain that has met no feasible state may be ignoring the energy, so its own says nothing.
    population = run.population
    mine = population.energies.where(population.best_energies < math.inf, math.inf)
    energies = run.ranks.concatenate(mine).cpu().numpy()
    if energies.min() < math.inf and temperature < math.inf:
        weights = np.exp(-SELECTION * (energies - energies.min()) / temperature)
        offset = np.random.default_rng(derive_seed(run.seed, Stream.RESAMPLING, run.step)).random()
        run.resample(torch.from_numpy(_in_place(systematic_parents(weights, offset))))


def _in_place(parents: np.ndarray) -> np.ndarray:
    """Reorder sorted `parents` so that each survivor stays in its row, with its adapted moves."""
    is_copy = np.append(False, parents[1:] == parents[:-1])
    placed = np.arange(len(parents))
    placed[np.setdiff1d(placed, parents)] = parents[is_copy]
    return placed
