"""The program of an `Energy`: its ready-made moves, and an evaluator of its functions."""

from collections.abc import Iterator

import torch
from torch import Tensor

from torchopt.annealing.engines.tensor.model import working_on
from torchopt.compiler.codegen import evaluator
from torchopt.compiler.plain import plain_epsilon, plain_evaluator
from torchopt.compiler.programs import Compiled, NotCompilableError
from torchopt.compiler.simplify import simplify
from torchopt.compiler.tracing import trace
from torchopt.problems.energy.compiled.moves import MoveTable
from torchopt.problems.energy.penalised import EnergyModel


def compile_energy(model: EnergyModel, exact: bool) -> Compiled:
    objective, state = model.objective, model.examples[0]
    if state.is_complex() or not state.numel():
        raise NotCompilableError("its states are complex or empty")
    table = MoveTable(model.proposal, tuple(state.shape))
    moves = model.proposal.count(model.examples)
    if not objective.batched:
        functions = [objective.function, *model.violations.functions.values()]
        state, sign = state.cpu(), -1.0 if objective.maximize else 1.0
        program = table.edits(plain_evaluator(functions, state, objective.args, sign), exact)
        dtype = torch.float64 if state.is_floating_point() else torch.int64
        epsilon = plain_epsilon(objective, state)
        return Compiled(program, dtype, table.sites, moves, table.shares, epsilon=epsilon)

    def outputs(states: Tensor) -> Iterator[Tensor]:
        yield objective(states)
        yield from model.violations.excesses(states)

    with working_on(state.device):
        graph = trace(outputs, state, state.is_floating_point() and not table.relabels)
    simplify(graph)
    incremental, dtype = evaluator(graph, table.values)
    return Compiled(
        table.edits(incremental, exact),
        dtype,
        graph.size,
        moves,
        table.shares,
        table=len(incremental.tables.base),
        stages=len(graph.stages),
        epsilon=graph.epsilon,
    )
