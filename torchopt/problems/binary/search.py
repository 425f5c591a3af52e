"""Choose the chains, the moves and the strategy for a binary problem."""

from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from torchopt.annealing.budget import Budget
from torchopt.annealing.schedules import Linear
from torchopt.annealing.search import Request, Search
from torchopt.annealing.steppers.fused.stepper import fused_search
from torchopt.problems.binary.base import BinaryModel
from torchopt.problems.binary.crossover.breeding import PatchCrossover
from torchopt.problems.binary.model import FlipModel
from torchopt.problems.binary.packed.model import PackedModel, common_weight
from torchopt.problems.binary.packed.stepper import packed_search
from torchopt.problems.binary.penalties.model import ExchangeModel
from torchopt.problems.binary.prepared import PreparedForm
from torchopt.problems.binary.replicas.stepper import replica_search, suits_replicas
from torchopt.problems.binary.wide import SHORTEST_RUNS, WideModel, WideStepper

FEWEST_SITES = 200  # for packed chains or recombination; long chains solve a smaller problem
FEWEST_PACKED_CHAINS = 32  # that a user asks for. A group takes about as long as so many others
# With no budget, a problem so small that several chains have ample time in this many seconds gets
# several. Fresh starts reach the optima that lie behind a barrier too high to heat for.
OPEN_ENDED_SECONDS, MOST_OPEN_ENDED_CHAINS = 0.02, 32


def describe_search(
    prepared: PreparedForm, groups: NDArray[np.int32] | None, request: Request
) -> Search:
    """Describe the search on the fused engine, with exchanges within `groups` if there are any."""
    if request.exact and request.strategy == "tempering" and suits_replicas(prepared, request):
        return replica_search(prepared, request)
    if groups is not None:
        return _single_chains(ExchangeModel(prepared, request.device, groups), request)
    model = FlipModel(prepared, request.device, request.exact)
    search = _faster_search(model, request) or _single_chains(model, request)
    return replace(search, schedule=Linear()) if prepared.temperatures.has_one_scale else search


def _single_chains(model: BinaryModel, request: Request) -> Search:
    search = fused_search(model, request)
    if request.budget.open_ended:
        timed = fused_search(model, replace(request, budget=Budget(OPEN_ENDED_SECONDS)))
        chains = max(min(timed.chains, MOST_OPEN_ENDED_CHAINS), search.chains)
        search = replace(search, chains=chains)
    if request.strategy == "recombination" and not model.tables.form.is_dense:
        search = _with_crossover(search, model, False)
    return search


def _faster_search(model: FlipModel, request: Request) -> Search | None:
    """Describe packed or wide chains, or recombination, if they beat plain single flips."""
    prepared, budget, size = model.prepared, request.budget, model.sweep
    if request.exact or not request.one_temperature or prepared.form.is_dense:
        return None
    seconds = (budget.seconds or 0.0) if budget.steps is None and not request.chains else 0.0
    has_many_chains = (request.chains or 0) >= FEWEST_PACKED_CHAINS
    # The choice itself takes as long as some hundred sweeps.
    has_time = seconds / model.proposal_seconds / size > min(size, 1000)
    if size < FEWEST_SITES or not (has_many_chains or has_time):
        return None

    recombines = PatchCrossover(model).pays_within(seconds)
    if (unit := common_weight(prepared.spins)) is not None:
        packed = PackedModel(prepared, request.device, unit)
        # The best of many chains leads the rest by about √n, and a longer chain by about n.
        recombines |= seconds / packed.proposal_seconds / size > size / 2
        if recombines or has_many_chains:
            return _with_crossover(packed_search(packed, request), packed, recombines)
    if request.device.type == "cuda" and seconds and prepared.tables.run_length >= SHORTEST_RUNS:
        wide = WideModel(prepared, request.device)
        search = fused_search(wide, request, stepper=WideStepper(wide, request.device))
        return _with_crossover(search, wide, recombines)
    return _with_crossover(fused_search(model, request), model, True) if recombines else None


def _with_crossover(search: Search, model: BinaryModel, by_default: bool) -> Search:
    strategy = "recombination" if by_default else "independent"
    return replace(search, crossover=PatchCrossover(model), strategy=strategy)
