"""Users' own energies at their default settings, on ten problems.

    python scripts/benchmarks/benchmark_energies.py PART ... --data DIR [--only NAME ...]

rate      Proposals a second and set-up, beside the tensor engine. Only this part takes --device.
by_hand   The result in half of --seconds, beside a tuned Numba annealer's in all of it; one thread.
cp_sat    The result in --seconds on two cores, beside CP-SAT's, and PyVRP's for routing.
colours   The time to colour DSJC250.5 with 28 colours, on two cores.
"""

import argparse
import time
from pathlib import Path

import numpy as np
import torch
from energies import by_hand, instances, models

import torchopt as to


def found(problem, **options):
    result = to.anneal(problem, progress=False, **options)
    return result.value if result.feasible else np.nan


def rate(name, instance, problem, options):
    budget = {"steps": options.steps} if options.steps else {"seconds": options.seconds}
    budget |= {"chains": options.chains, "device": options.device, "seed": 0, "progress": False}
    rates = []
    for engine in "auto", "tensor":
        to.anneal(problem, engine=engine, **budget | {"steps": 1})
        result = to.anneal(problem, engine=engine, **budget)
        rates.append(result.steps * result.chains / result.seconds)
        yield f"{result.engine} {rates[-1]:.2g}/s, {result.chains} chains, {result.value:g}"
    yield f"{rates[0] / rates[1]:.0f} times"


def beside_by_hand(name, instance, problem, options):
    torch.set_num_threads(1)
    anneal, *data = getattr(by_hand, name)(*instance)
    hot, cold, penalty = map(float, by_hand.TUNED[name])

    def theirs(steps, seed):
        by_hand.seed(seed)
        started = time.perf_counter()
        value = anneal(steps, hot, (cold / hot) ** (1 / steps), penalty, *data)
        return value, steps / (time.perf_counter() - started)

    theirs(1, 0)
    pace = theirs(int(theirs(20_000, 0)[1] * options.seconds / 8), 0)[1]
    seeds = range(options.seeds)
    values, paces = zip(*(theirs(int(pace * options.seconds), s) for s in seeds), strict=True)
    ours = [found(problem, seconds=options.seconds / 2, seed=seed, device="cpu") for seed in seeds]
    yield f"ours {np.median(ours):g} {ours}"
    yield f"by hand {np.median(values):g} {list(values)} at {np.median(paces):.2g}/s"


def beside_cp_sat(name, instance, problem, options):
    from energies import cp_sat

    torch.set_num_threads(2)
    for seed in range(options.seeds):
        yield f"ours {found(problem, seconds=options.seconds, seed=seed, device='cpu'):g}"
        yield f"CP-SAT {cp_sat.solve(name, instance, options.seconds, 2, seed):g}"
        if name == "routing":
            yield f"PyVRP {cp_sat.pyvrp(instance, options.seconds, seed):g}"


def colours(name, instance, problem, options):
    torch.set_num_threads(2)
    for seed in range(options.seeds if name == "colouring" else 0):
        result = to.anneal(problem, target=0, seed=seed, device="cpu", progress=False)
        yield f"{result.value} clashes after {result.seconds:.1f} s"


PARTS = {"rate": rate, "by_hand": beside_by_hand, "cp_sat": beside_cp_sat, "colours": colours}


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("parts", nargs="+", choices=PARTS)
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--only", nargs="+", choices=by_hand.TUNED, default=list(by_hand.TUNED))
    parser.add_argument("--instance", help="another file's name, or another size to generate")
    parser.add_argument("--seconds", type=float, default=1.0)
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--steps", type=int)
    parser.add_argument("--chains", type=int)
    parser.add_argument("--device", default="cpu")
    options = parser.parse_args()
    for name in options.only:
        instance = getattr(instances, name)(options.data, *filter(None, [options.instance]))
        problem, started = getattr(models, name)(*instance), time.perf_counter()
        to.anneal(problem, steps=1, chains=1, device="cpu", progress=False)
        print(f"{name}: ready in {time.perf_counter() - started:.2f} s", flush=True)
        for part in options.parts:
            print(
                f"  {part}:", "; ".join(PARTS[part](name, instance, problem, options)), flush=True
            )


if __name__ == "__main__":
    main()
