"""`Energy`: a user's own function of declared variables, or of any states with a proposal."""

from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import cached_property, partial
from inspect import signature
from typing import Any

import numpy as np
import torch
from torch import Generator, Tensor

from torchopt.annealing.search import Request, Search
from torchopt.annealing.steppers.tensor import Proposal, tensor_search
from torchopt.annealing.steppers.tensor.calibration import trial_count
from torchopt.annealing.steppers.tensor.model import working_on
from torchopt.annealing.steppers.tensor.stepper import TensorStepper
from torchopt.compiler.errors import NotCompilableError
from torchopt.kernels.errors import KernelError
from torchopt.problems.energy.compiled.chains import Recipe
from torchopt.problems.energy.compiled.explain import explain
from torchopt.problems.energy.compiled.search import (
    compile_energy,
    compiled_search,
    compiled_stepper,
)
from torchopt.problems.energy.model import EnergyModel
from torchopt.problems.energy.moves.batched import BatchedMoves
from torchopt.problems.energy.moves.compiled import CompiledMoves
from torchopt.problems.energy.moves.table import Bounds
from torchopt.problems.energy.own_moves import Propose, UsersProposal, check_proposal, describe
from torchopt.problems.energy.penalised import PenalisedStepper
from torchopt.problems.energy.proposals.base import ReadyMade, sites_of
from torchopt.problems.energy.proposals.starts import Initial
from torchopt.problems.energy.variables.base import Variable
from torchopt.problems.energy.variables.layout import Layout, Variables
from torchopt.problems.functions import (
    TRIAL_CHAINS,
    Batched,
    FunctionProblem,
    Split,
    require_callable,
)
from torchopt.runtime.arrays import as_numbers
from torchopt.runtime.devices import CPU
from torchopt.runtime.errors import InputError
from torchopt.runtime.progress import notice
from torchopt.runtime.seeds import generator


class Energy(FunctionProblem):
    """Minimise your own function of some variables.

    The function is compiled, so that a move recomputes only the terms that it changes. The
    variables bring their starts and moves, and the run finds its temperatures and penalties.

    Args:
        energy: `energy(x, *args) -> [chains]`, or an `nn.Module`, where `x` is `[chains, *shape]`.
            With named variables it takes one such tensor for each. A result of NaN or either
            infinity forbids a state.
        variables: One of `torchopt.variables`, or a dict of them by name, in which case a solution
            is a dict too. `propose` may be given in this place.
        initial: `initial(chains, generator) -> states`, which draws the chains' starts. It is
            needed with `propose`; variables start at random by default.
        propose: A move of your choice, in place of variables: one of `torchopt.proposals`, or
            `propose(states, generator) -> states`. To give a Hastings correction or a cheap
            difference of energy, return a `proposals.Move`.
        maximize: Whether to seek the largest value.
        constraints: Functions by name, which are called as `energy` is. Each gives numbers of any
            shape, all of which must be at most 0. True counts as a violation.
        batched: If false, the functions are plain Python, and take one state as NumPy arrays.
        args: Further arguments of all the functions. Tensors follow the run to its device.
        name: What to call the problem in reports.

    Example:
        >>> from torchopt.variables import Bits
        >>> values, weights = torch.tensor([6, 10, 12]), torch.tensor([1, 2, 3])
        >>> knapsack = to.Energy(
        ...     lambda taken: (taken * values).sum(1),
        ...     Bits(3),
        ...     constraints={"weight": lambda taken: (taken * weights).sum(1) - 5},
        ...     maximize=True,
        ... )
        >>> result = to.anneal(knapsack, steps=100, seed=0, engine="tensor")
        >>> result.value, result.solution
        (22.0, tensor([0, 1, 1]))
    """

    def __init__(
        self,
        energy: Batched,
        variables: Variables | Propose | None = None,
        initial: Initial | None = None,
        *,
        propose: Propose | None = None,
        maximize: bool = False,
        constraints: Mapping[str, Batched] | None = None,
        batched: bool = True,
        args: tuple[Any, ...] = (),
        name: str = "",
    ) -> None:
        super().__init__(
            "energy", energy, maximize, name, constraints=constraints, batched=batched, args=args
        )
        if (variables is None) == (propose is None):
            raise InputError(
                "Energy needs either variables, such as Bits(10), or propose and initial"
            )
        given = variables if propose is None else propose
        self.layout = Layout(given) if isinstance(given, Variable | Mapping) else None
        if not self.layout and (initial is None or not callable(given)):
            raise InputError(
                "Energy needs variables, such as Bits(10) or a dict of them, or else both propose "
                f"and initial; it was given {given!r}" + " and no initial" * (initial is None)
            )
        self.propose: Any = None if self.layout else require_callable("propose", given)
        self.initial = None if initial is None else require_callable("initial", initial)
        self.quantity = "value" if maximize else "energy"
        self.no_finite_value += (
            "; state what is allowed as constraints=, which shows the search how far off it is, "
            "or give anneal an allowed state as initial="
        )
        for function in self.function, *self.constraints.values():
            self.split_for(function)  # this refuses one whose parameters belie the names

    def as_solutions(self, given: Any) -> Tensor:
        if self.layout:
            return self.layout.as_states(given)
        examples = self._examples
        shape, dtype = examples.shape[1:], examples.dtype
        if not isinstance(given, Tensor):
            given = torch.from_numpy(as_numbers("a state", given))
        rows = given.detach().cpu()
        rows = rows[None] if rows.shape == shape else rows
        if rows.shape[1:] != shape or not rows.ndim or not len(rows):
            raise InputError(f"a state must have the shape {list(shape)}, not {list(given.shape)}")
        states = rows.to(dtype, copy=True)
        if not (dtype.is_floating_point or dtype.is_complex or states.to(rows.dtype).equal(rows)):
            raise InputError(f"a state must hold values that {dtype} can, as `initial` gives")
        return self._fit_for_moves(states)

    def unpacked(self, solutions: Tensor) -> Any:
        if not (self.layout and self.layout.is_named):
            return solutions
        return dict(zip(self.layout.names, self.layout.split(solutions), strict=True))

    def labelled(self, solution: Tensor) -> Any:
        if isinstance(values := self.unpacked(solution), dict):
            return {name: value.tolist() for name, value in values.items()}
        return solution.tolist()

    def observable(self, function: Callable[..., Any]) -> Callable[[Tensor], Any]:
        """Pass named variables as the energy gets them, or as a dict if it takes one argument."""
        if not (self.layout and self.layout.is_named):
            return function
        try:
            signature(function).bind(*self.layout.names)
        except TypeError:
            return lambda solutions: function(self.unpacked(solutions))
        split = self.split_for(function)
        return lambda solutions: function(*split(solutions))

    def split_for(self, function: Batched) -> Split:
        if not (self.layout and self.layout.is_named):
            return super().split_for(function)
        return partial(self.layout.split, order=self.layout.order_for(function))

    def log_solution_count(self) -> float | None:
        return self.layout.log_count() if self.layout and not self.initial else None

    def sweep_steps(self) -> int:
        return max(self._examples[0].numel(), 1)

    def search(self, request: Request) -> Search:
        if request.engine == "tensor" or (
            request.engine == "auto" and not self._has_compiled_moves()
        ):
            return self.tensor_search(request)
        model = self._model_to_compile(request.device, request.exact, _seconds(request))
        try:
            stepper = compiled_stepper(partial(self.compile, model, request.exact))
        except (NotCompilableError, KernelError) as error:
            if request.engine == "fused" and isinstance(error, KernelError):
                raise
            self.fall_back(str(error), request.engine == "fused")
            return self.tensor_search(request)
        return compiled_search(stepper, request)

    def explain(self) -> str:
        """Say what was compiled, where a move's time goes, and what might be quicker.

        Returns:
            A few lines of text, which name the files and lines of your functions.
        """
        return explain(partial(self.compile, self._model_to_compile(CPU, False), False))

    def compile(self, model: EnergyModel, exact: bool) -> Recipe:
        """Compile the functions for the fused engine, or raise `NotCompilableError`."""
        if not self._has_compiled_moves():
            raise NotCompilableError("its proposal is not a ready-made one")
        return compile_energy(model, exact)

    def fall_back(self, reason: str, is_refused: bool) -> None:
        """Say why the run goes to the tensor engine, or raise an error if it may not."""
        if is_refused:
            raise InputError(f"the energy cannot be compiled for the fused engine: {reason}")
        notice(
            f"the energy is not compiled, and runs on the tensor engine: {reason}; "
            "see problem.explain()"
        )

    def tensor_search(self, request: Request) -> Search:
        """Describe the search on the tensor engine."""
        model = self.model(request.device, request.device, request.exact, _seconds(request))
        return tensor_search(
            model, request, PenalisedStepper if self.constraints else TensorStepper
        )

    def _has_compiled_moves(self) -> bool:
        return bool(self.layout) or isinstance(self.propose, ReadyMade)

    def _model_to_compile(
        self, device: torch.device, exact: bool, seconds: float | None = None
    ) -> EnergyModel:
        """Return a model whose functions run on the CPU, unless they hold tensors on a GPU."""
        try:
            return self.model(CPU, device, exact, seconds)
        except RuntimeError:
            if device == CPU:
                raise
            return self.model(device, device, exact, seconds)

    def model(
        self, home: torch.device, device: torch.device, exact: bool, seconds: float | None = None
    ) -> EnergyModel:
        """Return the model for chains on `device`, with the functions run on `home`."""

        def starts(chains: range, seed: int) -> Tensor:
            source = generator(seed, chains.start, device=home)
            if self.layout and not (self.initial or exact):
                return self.layout.start(len(chains), source)
            return self._fit_for_moves(self._draw(len(chains), source))

        states = self._fit_for_moves(self._trial_states(home).to(home))
        functions = self.energy_on(home), self.violations_on(home)
        model = EnergyModel(
            *functions, self._proposal(home, exact), starts, states, device, seconds
        )
        if self.layout and self.layout.is_named:
            model.parts = self.layout.parts
            model.orders = tuple(
                map(self.layout.order_for, [self.function, *self.constraints.values()])
            )
        if isinstance(model.proposal, UsersProposal):
            check_proposal(model, states)
        elif model.are_starts_forbidden:
            model.start_from_any_allowed(self._extremes())
        self._home = home
        return model

    def contents(self) -> tuple[Any, ...]:
        return self.layout.contents() if self.layout else (describe(self._examples[:2]),)

    def code(self) -> dict[str, Any]:
        return super().code() | {"propose": self.propose, "initial": self.initial}

    def _proposal(self, device: torch.device, exact: bool) -> Proposal:
        if self.layout:
            options = self.layout.options(exact)
        elif isinstance(self.propose, ReadyMade):
            options = self.propose.options(sites_of(self._examples.shape[1:]), exact)
        else:
            return UsersProposal(self.propose, exact, self.sign, bool(self.constraints))
        return BatchedMoves(CompiledMoves(options, self._bounds, exact), device)

    def _extremes(self) -> Tensor:
        """Return reachable states that are far from random, such as all zeros."""
        if self.layout:
            return self.layout.extremes()
        assert isinstance(self.propose, ReadyMade)
        if not self.propose.relabellings(self._examples):
            return self._examples
        return torch.from_numpy(np.stack(self._bounds[:2])).view(2, *self._examples.shape[1:])

    def _fit_for_moves(self, states: Tensor) -> Tensor:
        """Return `states`, unless a ready-made proposal cannot work on them."""
        if isinstance(self.propose, ReadyMade):
            self.propose.check(states, self._bounds)
        return states

    @cached_property
    def _bounds(self) -> Bounds:
        return self.layout.bounds() if self.layout else self.propose.bounds(self._examples)

    @cached_property
    def _examples(self) -> Tensor:
        with suppress(RuntimeError):  # the CPU first, so that they are the same for every run
            return self._trial_states(CPU).cpu()
        return self.on_working_device(self._trial_states)

    def _trial_states(self, device: torch.device) -> Tensor:
        size = self._draw(2, generator(0, device=device))[0].numel()
        return self._draw(trial_count(TRIAL_CHAINS, size), generator(0, device=device))

    def _draw(self, chains: int, source: Generator) -> Tensor:
        if self.initial is None:
            assert self.layout
            return self.layout.random(chains, source)
        with working_on(source.device):
            states = self.initial(chains, source)
        states = self.layout.as_states(states).to(source.device) if self.layout else states
        states = torch.from_numpy(states) if isinstance(states, np.ndarray) else states
        if not isinstance(states, Tensor) or states.shape[:1] != (chains,):
            raise InputError(
                f"initial({chains}, generator) must give a tensor of shape [{chains}, ...], "
                f"not {describe(states)}"
            )
        return states.detach()

    def __repr__(self) -> str:
        return f"<Energy {self.name!r}>"


def _seconds(request: Request) -> float | None:
    """Return the budget in seconds, unless the run has one in steps and so must repeat exactly."""
    return request.budget.seconds if request.budget.steps is None else None
