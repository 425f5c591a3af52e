"""Compile a user's problem, and describe its search on the fused engine."""

from collections.abc import Callable, Iterator
from dataclasses import replace

from numba.core.errors import NumbaError, UnsupportedBytecodeError
from torch import Tensor

from torchopt.annealing.budget import Budget
from torchopt.annealing.search import Request, Search
from torchopt.annealing.steppers.tensor.calibration import trial_count
from torchopt.annealing.steppers.tensor.model import working_on
from torchopt.compiler.errors import NotCompilableError
from torchopt.compiler.plain import PlainCall, compile_plain, numba_obstacle
from torchopt.compiler.program import compile_functions
from torchopt.kernels.clock import compile_clock
from torchopt.kernels.launch import lane_count
from torchopt.problems.energy.compiled.chains import Recipe
from torchopt.problems.energy.compiled.stepper import CompiledStepper
from torchopt.problems.energy.model import EnergyModel
from torchopt.runtime.errors import InputError
from torchopt.runtime.progress import notice_once

AMPLE_TRIES = 1e6  # of each move; past these, more chains are worth more than longer ones
SHORT_RUN_PROPOSALS = 2**25  # a run in steps takes more chains, up to 256, until it makes these
EVALUATION_SHARE = 0.03  # of a GPU's run, for the user's function to evaluate all the chains
SLOW_STEP = 2e-5  # seconds; a run with slower steps on a CPU points to `explain`
_COSTS = ("screen_costs", "update_costs", "refresh_cost")


def compile_energy(model: EnergyModel, exact: bool) -> Recipe:
    """Compile the functions of an `Energy` for its built-in moves."""
    objective, state, moves = model.objective, model.examples[0], model.compiled_moves(exact)
    if state.is_complex() or not state.numel():
        raise NotCompilableError("its states are complex or empty")
    weighs_entries = bool(model.entries) and model.compiled_penalties(1)[0].WEIGHS_ENTRIES

    def outputs(states: Tensor) -> Iterator[Tensor]:
        yield objective(states)
        yield from model.violations.values(states)

    if objective.batched:
        with working_on(state.device):
            compiled = compile_functions(outputs, state, moves.domain, 1, weighs_entries)
            if (lanes := lane_count(model.device)) > 1:
                # The moves adapt to these costs, so both devices must have the same.
                costs = {name: getattr(compiled, name) for name in _COSTS}
                for_warps = compile_functions(outputs, state, moves.domain, lanes, weighs_entries)
                compiled = replace(for_warps, **costs)
    else:
        sign = -1.0 if objective.maximize else 1.0
        calls = _plain_calls(model)
        compiled = compile_plain(calls, state.cpu(), objective.args, sign, weighs_entries)
    return Recipe(model, compiled, moves.for_chains, moves.domain.kinds, moves.count, exact)


def _plain_calls(model: EnergyModel) -> list[PlainCall]:
    functions = [model.objective.function, *model.violations.functions.values()]
    state = model.examples[0].numpy(force=True)
    if not model.parts:
        return [PlainCall(function, [0], [state]) for function in functions]
    parts = {
        order: model.objective.split(state)[place] for place, order in enumerate(model.orders[0])
    }
    return [
        PlainCall(function, [model.parts[k].start for k in order], [parts[k] for k in order])
        for function, order in zip(functions, model.orders, strict=True)
    ]


def compiled_stepper(compile: Callable[[], Recipe]) -> CompiledStepper:
    """Return the stepper for what `compile` gives, or raise `NotCompilableError` with the cause."""
    try:
        with compile_clock.running():
            recipe = compile()
        return CompiledStepper(recipe)
    except (NumbaError, UnsupportedBytecodeError) as error:
        raise NotCompilableError(numba_obstacle(error)) from error
    except (InputError, NotCompilableError, IndexError):
        raise
    except Exception as error:  # Numba's Python is not quite Python
        raise NotCompilableError(f"its compiled form fails with {error!r}") from error


def compiled_search(stepper: CompiledStepper, request: Request) -> Search:
    """Describe the search that a compiled stepper makes."""
    moves = stepper.recipe.move_count
    if stepper.step_seconds > SLOW_STEP and stepper.device.type == "cpu":
        notice_once(
            f"each move takes about {stepper.step_seconds * 1e6:.0f} µs; "
            "print(problem.explain()) shows where the time goes"
        )
    ample_steps = AMPLE_TRIES * max(moves, 1)
    return Search(
        stepper, _default_chains(stepper, request.budget, ample_steps), moves, ample_steps
    )


def _default_chains(stepper: CompiledStepper, budget: Budget, ample_steps: float) -> int:
    workers, model = stepper.workers, stepper.model
    if stepper.device.type == "cuda":
        affordable = EVALUATION_SHARE * (budget.seconds or 10.0) / model.state_seconds
        return min(workers, 4096 if budget.steps is not None else max(int(affordable), 256))
    if budget.steps is not None:
        wanted = min(SHORT_RUN_PROPOSALS // max(budget.steps, 1), 256)
        return max(workers, trial_count(wanted, 4 * model.sweep))
    if budget.open_ended:
        return workers
    turns = (budget.seconds or 0.0) / stepper.step_seconds / ample_steps
    return workers * min(max(int(turns), 1), 256)
