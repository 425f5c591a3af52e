"""The generated code is plain Python too, so these run it without compiling."""

import random

import numpy as np
import pytest
import torch

import torchopt as to
from tests.compiler.expressions import (
    IDIOMS,
    LABELS,
    MATRIX,
    SITES,
    A,
    B,
    integers,
    random_energy,
)
from torchopt.annealing.population import Population
from torchopt.compiler.programs import NotCompilableError
from torchopt.kernels.jobs import map_tensors
from torchopt.problems.energy.compiled.workspace import Workspace
from torchopt.problems.energy.proposals import (
    Flip,
    Insert,
    Mix,
    Relabel,
    Reversal,
    Shuffle,
    Swap,
    random_categories,
    random_spins,
)
from torchopt.runtime.devices import CPU

EVERY_MOVE = Mix(Relabel(LABELS), Swap(), Insert(), Reversal(), Shuffle(range(3, 9)))


def compiled(energy, propose=Relabel(LABELS), initial=None, **options):  # noqa: B008
    problem = to.Energy(energy, propose, initial or random_categories(SITES, LABELS), **options)
    model = problem.tensor_model(CPU, False)
    return model, problem.compiled(model, False)


def follow(model, compiled, moves=24):
    """Hold each move's derived values to the recomputed ones, whether it is kept or not."""
    start = model.examples[:1]
    space = Workspace(compiled, Population.of(start, model.energies(start)), model.scales, False)
    job, new, sites = map_tensors(torch.Tensor.numpy, space.job), space.new[0].numpy(), model.sweep
    work = (
        new,
        *(
            part[0]
            for part in (job.old, job.marks, job.log, job.table, job.trial, job.bounds, job.totals)
        ),
    )
    trial = job.trial[0, : len(job.outputs)]
    never_in_full = job.program.evaluator._replace(most_changes=sites)
    programs, chance = (
        [job.program, job.program._replace(evaluator=never_in_full)],
        random.Random(0),
    )
    new[:sites], states, derived = start.flatten(), [], []
    with np.errstate(all="ignore"):
        job.program.refresh(work)
        for move in range(moves):
            states.append(new[:sites].copy()), derived.append(trial.copy())
            job.totals[0] = job.trial[0]
            program, kind = programs[move % 4 > 0], chance.randrange(len(compiled.shares))
            trial[0] = np.inf
            while not (
                count := program.attempt(
                    work, kind, chance.randrange(sites), np.uint64(chance.getrandbits(64))
                )
            ):
                pass
            states.append(new[:sites].copy()), derived.append(trial.copy())
            program.conclude(work, count, is_kept := chance.random() < 0.6)
            assert np.array_equal(new[:sites], states[-1 if is_kept else -2])
            trial[:] = derived[-1 if is_kept else -2]
    expected = model.totals(
        torch.tensor(np.array(states)).to(start.dtype).view(-1, *start.shape[1:])
    )
    np.testing.assert_allclose(derived, expected, rtol=1e-6, atol=1e-6)


@pytest.mark.parametrize("seed", range(60))
def test_each_derived_difference_of_a_random_expression_is_the_recomputed_one(seed):
    follow(*compiled(random_energy(seed), EVERY_MOVE if seed % 3 else Relabel(LABELS)), moves=12)


@pytest.mark.parametrize("propose", [Relabel(LABELS), EVERY_MOVE], ids=["one site", "many"])
@pytest.mark.parametrize("name", IDIOMS)
def test_so_is_that_of_each_idiom(name, propose):
    follow(*compiled(IDIOMS[name], propose), moves=12)


def test_and_that_of_a_long_sort_which_each_move_upsets():
    weights, mixing = torch.arange(90.0).sqrt(), integers(9, SITES, 90) - 4
    follow(
        *compiled(lambda x: (x @ mixing).argsort(dim=1, stable=True).float() @ weights, EVERY_MOVE)
    )


def test_constraints_are_followed_beside_a_maximised_value():
    constraints = {
        "clashes": lambda x: x[:, A] == x[:, B],
        "load": lambda x: x.double() @ MATRIX - 5,
    }
    follow(*compiled(IDIOMS["costs by site"], maximize=True, constraints=constraints))


@pytest.mark.parametrize("dtype", [torch.int8, torch.float32])
def test_spins_use_tables_and_nothing_else(dtype):
    model, program = compiled(
        IDIOMS["a quadratic form"], Flip(spins=True), random_spins(SITES, dtype)
    )
    assert (program.table, program.program.evaluator.is_tabled) == (2 * SITES, True)
    follow(model, program)


@pytest.mark.parametrize("move", [Swap, Insert, Reversal, Shuffle])
def test_real_entries_move_along_one_dimension(move):
    start = to.proposals.random_arrangements(MATRIX[:4, :6] / 3, dim=0)
    follow(*compiled(lambda x: (x * MATRIX[4:8, :6]).sum(2).square().sum(1), move(dim=0), start))


def test_new_data_needs_no_new_code():
    def program(sites, labels, edges, penalty):
        (a, b), weights = integers(sites, 2, edges), integers(5, edges)
        start = random_categories(sites, labels)
        built = compiled(
            lambda x: (weights * (x[:, a] == x[:, b])).sum(1) + penalty * (x.sum(1) - sites).relu(),
            Relabel(labels),
            start,
        )
        return type(built[1].program.evaluator)

    assert program(20, 3, 50, 7) is program(300, 40, 400, 1) is program(40, 2, 900, 1000)


def test_memory_grows_with_the_terms():
    def size(sites):
        a, b = integers(sites, 2, 3 * sites)
        ring = torch.sparse_coo_tensor(
            torch.stack([a, b]), torch.ones(3 * sites), (sites, sites), check_invariants=True
        )
        program = compiled(
            lambda x: (x.sum(1) - 5) ** 2 + ((ring @ x.T.float()).T * x).sum(1),
            Swap(),
            random_categories(sites, 2),
        )[1]
        return program.cells + len(program.program.evaluator.ints)

    assert size(20_000) < 11 * size(2000)


def test_a_dense_network_is_left_to_pytorch():
    sizes = (SITES, 128), (128, 128), (128, 1)
    network = torch.nn.Sequential(*(torch.nn.Linear(*size) for size in sizes))
    with pytest.raises(NotCompilableError, match="changes a whole matrix product"):
        compiled(lambda x: network(x.float()))


def test_so_is_a_wide_convolution():
    layer = torch.nn.Conv1d(12, 100, 2)
    with pytest.raises(NotCompilableError, match="convolution, transposed or of over 1,000"):
        compiled(lambda x: layer(x.float().view(-1, 12, 2)).sum((1, 2)))


def branches(x):
    if x.sum() > 3:
        return x.sum(1)
    return -x.sum(1)


def catches(x):
    try:
        return x.sum(1) + x[0, 0].item()
    except Exception:
        return x.sum(1)


@pytest.mark.parametrize(
    ("energy", "reason", "line"),
    [
        (lambda x: x.mode(1).values, "it uses mode", 0),
        (lambda x: x.gcd(x.flip(1)).sum(1), "it uses gcd", 0),
        (lambda x: x.cummax(1).indices[:, 9], "it uses the second result of cummax", 0),
        (lambda x: x.numpy().sum(1), r"it passes a value to Python or NumPy \(numpy\)", 0),
        (lambda x: x.sum(1) + torch.rand(len(x)), r"it draws random numbers \(rand\)", 0),
        (lambda x: x.sum(1) + x[x > 1].sum(), "it uses indexing by a mask", 0),
        (branches, "it passes a value to an `if`", 1),
        (catches, r"it passes a value to Python or NumPy \(item\)", 2),
    ],
)
def test_what_cannot_be_traced_is_named_with_its_line(energy, reason, line):
    place = f"test_differences.py, line {energy.__code__.co_firstlineno + line}"
    with pytest.raises(NotCompilableError, match=f"^{reason} at {place}$"):
        compiled(energy)
