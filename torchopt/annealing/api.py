"""The `anneal` function, which checks its options, runs a driver and returns the result."""

from collections.abc import Callable, Collection
from contextlib import nullcontext
from dataclasses import replace
from functools import partial, wraps
from typing import Any, ParamSpec, TypeVar

from torchopt.annealing.annealer import Annealer
from torchopt.annealing.budget import Budget, Clock, share_evaluations
from torchopt.annealing.checkpoint.checkpointer import Checkpointer
from torchopt.annealing.checkpoint.identity import Identity
from torchopt.annealing.driver import Options
from torchopt.annealing.interrupts import stopping_on_signals
from torchopt.annealing.loop import Callback, run_to_end
from torchopt.annealing.problem import Problem, require_problem
from torchopt.annealing.result import Result, gather_result
from torchopt.annealing.schedules import ScheduleLike, as_schedule
from torchopt.annealing.strategies import Independent, Strategy, as_strategy
from torchopt.kernels.errors import KernelError
from torchopt.runtime.devices import Device
from torchopt.runtime.errors import InputError, whole_number
from torchopt.runtime.files import FilePath
from torchopt.runtime.progress import notice_once
from torchopt.runtime.ranks import join_ranks
from torchopt.runtime.seeds import resolve_seed

P = ParamSpec("P")
T = TypeVar("T")


def falling_back_to_the_cpu(function: Callable[P, T]) -> Callable[P, T]:
    """Make `function` start again on the CPU if `device` is "auto" and a GPU kernel is faulty."""

    @wraps(function)
    def guarded(*arguments: P.args, **options: P.kwargs) -> T:
        try:
            return function(*arguments, **options)
        except KernelError as error:
            if options.get("device", "auto") != "auto" or options.get("distributed"):
                raise
            notice_once(f"running on the CPU: {error}")
        options["device"] = "cpu"
        return function(*arguments, **options)

    return guarded


@falling_back_to_the_cpu
def anneal(
    problem: Problem,
    *,
    seconds: float | None = None,
    steps: int | None = None,
    evaluations: int | None = None,
    target: float | None = None,
    chains: int | None = None,
    schedule: ScheduleLike = None,
    strategy: Strategy | str | None = None,
    initial: Any = None,
    seed: int | None = None,
    device: Device = "auto",
    engine: str = "auto",
    compile: bool = False,
    checkpoint: FilePath | None = None,
    checkpoint_every: float | None = None,
    checkpoint_ignore: Collection[str] = (),
    distributed: bool = False,
    callback: Callback | None = None,
    progress: bool | None = None,
) -> Result:
    """Search for the best solution of a problem by simulated annealing, on many chains at once.

    With no budget, the run ends when longer searches stop helping, within about four seconds.

    Args:
        problem: A `TSP`, `QUBO`, `Ising`, `MaxCut`, `QAP`, `Continuous`, `Energy` or `Rules`.
        seconds: The time to use, set-up included. Compiling kernels does not count.
        steps: The proposals that each chain makes. With `chains` and `seed`, the run repeats.
        evaluations: In place of `steps`, a limit over all chains: on the calls of a `Continuous`
            function, and otherwise on proposals.
        target: Stop at a value this good. With no other budget, try for up to a minute.
        chains: How many to run. By default, as many as suit the problem, budget and device.
        schedule: One of `torchopt.schedules` or its name, a constant temperature, or a function
            of the progress in [0, 1]. By default the run finds its own temperatures.
        strategy: One of `torchopt.strategies` or its name. By default the problem's own.
        initial: A solution, or several, to start from. The result is never worse.
        seed: The seed of all random draws. By default a fresh one, which the result reports.
        device: "cpu", "cuda" or "cuda:N"; or "auto" for the one that is expected to do better.
        engine: "fused" for compiled kernels, "tensor" for plain PyTorch, or "auto" for the first
            where it can be had.
        compile: Whether to apply `torch.compile` to the tensor engine's step.
        checkpoint: A file to save the run to as it goes. The same call resumes from it.
        checkpoint_every: The seconds between saves; 30 by default.
        checkpoint_ignore: Names of variables that your functions read and that may change between
            calls, such as the time of the start. A refusal to resume gives the name to use.
        distributed: Whether to share the chains among the ranks of a `torchrun` job.
        callback: A function that gets the latest `seconds`, `steps`, `best`, `mean`, `temperature`
            and `acceptance` as a named tuple, ten times a second or more. Return True to stop.
        progress: Whether to show a bar. By default, on a terminal.

    Returns:
        The best solution found, its exact value, and how the run went.

    Example:
        >>> square = to.TSP([[0, 0], [1, 1], [0, 1], [1, 0], [2, 0], [2, 1]])
        >>> result = to.anneal(square, steps=1000, seed=0)
        >>> result.value, result.stop_reason
        (6.0, 'steps')
    """
    require_problem(problem)
    chains = None if chains is None else whole_number("chains", chains, 1)
    initial = None if initial is None else problem.as_solutions(initial)
    strategy = None if strategy is None else as_strategy(strategy)
    schedule = None if schedule is None else as_schedule(schedule)
    seed = None if seed is None else resolve_seed(seed)
    ranks = join_ranks(distributed, device)
    if evaluations is not None:
        evaluations = whole_number("evaluations", evaluations, 1)
        fewest = max(4 * ranks.size, 0 if initial is None else len(initial))
        chains, steps = share_evaluations(evaluations, steps, chains, fewest)
    budget = Budget.of(seconds, steps, target, problem.sign, evaluations)
    clock = Clock(budget)

    checkpointer = None
    if checkpoint is not None:
        call = Identity(problem, budget, as_schedule(schedule), strategy, initial, seed, chains)
        checkpointer = Checkpointer(checkpoint, checkpoint_every, checkpoint_ignore, call, ranks)
    elif checkpoint_every is not None:
        raise InputError("checkpoint_every needs checkpoint=PATH")

    with checkpointer.opened() if checkpointer else nullcontext() as saved:
        options = Options(
            budget,
            clock,
            ranks,
            saved["seed"] if saved else ranks.broadcast(resolve_seed(seed)),
            chains,
            initial,
            may_use_cpu=device == "auto" and ranks.size == 1,
            wants_chains=bool(strategy or schedule or compile) or engine == "fused",
        )
        annealer = partial(Annealer, problem, schedule=schedule, engine=engine, compile=compile)
        wants_a_search = strategy or schedule or saved or steps is not None
        if not wants_a_search and (optimum := problem.obvious_optimum()) is not None:
            solved = annealer(replace(options, initial=optimum[None]), strategy=Independent())
            solved.start()
            return gather_result(problem, solved, "optimal")
        resumed = saved["strategy"]["name"] if saved else None
        driver = problem.driver(options, partial(annealer, strategy=strategy, resumed=resumed))
        with stopping_on_signals(driver.progress, also_terminate=checkpointer is not None):
            if checkpointer and saved:
                checkpointer.resume(driver, saved)
            else:
                driver.start()
            reason = run_to_end(problem, driver, checkpointer, callback, progress)
    return gather_result(problem, driver, reason)
