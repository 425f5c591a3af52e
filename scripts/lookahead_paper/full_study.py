"""The full study of looking ahead against EI, sized for a GPU. Run it again to resume.

python scripts/lookahead_paper/full_study.py --out out/full
torchrun --nproc-per-node 8 scripts/lookahead_paper/full_study.py --out out/full
python scripts/lookahead_paper/full_study.py --out out/small --scale 0.1 --only rough_1d branin
"""

import argparse
from pathlib import Path

import numpy as np
import pandas as pd
from botorch.test_functions import Shekel
from scipy.stats import gmean

from torchopt.runtime.ranks import join_ranks, under_torchrun
from torchopt.studies import Criterion, Function, Model, Paths, Study, run_study

PAIR = ["ei", "two_step_ei"]
AHEAD = ["ei", "widened_ei", "lookahead"]
RATIOS = [
    ("lookahead", "ei"),
    ("widened_ei", "ei"),
    ("lookahead", "widened_ei"),  # what the second step itself is worth
    ("two_step_ei", "ei"),
]
READINGS = [
    Criterion("two_step_ei", reward=reward, last_step_ei=last)
    for reward in ("total", "fixed_incumbent", "second_step")
    for last in (True, False)
]
COARSE = Paths("matern52", 1, 64, 0.1)
PATHS, REFITS, FUNCTIONS = 100_000, 50_000, 1000
ENDS = 0.025, 0.975


def on_paths(paths, budget, criteria=PAIR, replicates=PATHS, **more):
    return {"criteria": criteria, "replicates": replicates, "budget": budget, "paths": paths} | more


def on_function(name, budget, criteria=PAIR, initial_points=None, **more):
    settings = {"criteria": criteria, "replicates": FUNCTIONS, "budget": budget}
    return settings | {"function": Function(name, **more), "initial_points": initial_points}


def rugged(name, d, **more):
    """Follow Jiang et al. (NeurIPS 2020): 2d first points, and then 20d evaluations."""
    return on_function(name, 22 * d, AHEAD, 2 * d, **more)


def shubert(x):
    k = x.new_tensor([1, 2, 3, 4, 5])
    return (k * ((k + 1) * x[..., None] + k).cos()).sum(-1).prod(-1)


def on_shekel(wells, optimum):
    function = Shekel(m=wells)

    def shekel(x):
        return function.to(x.device).evaluate_true(x)

    known = {"optimum": optimum, "optimizers": [[4, 4, 4, 4]]}
    return rugged(shekel, 4, bounds=[(0, 10)] * 4, direction="minimize", **known)


LINE, SQUARE = Paths("matern52", 1, 256, 0.05), Paths("matern52", 2, 400, 0.2)
CUBE, NOISY = Paths("matern52", 6, 512, 0.7), Paths("matern52", 1, 128, 0.05, noise=0.2)
LOOKAHEAD = {
    "ahead_1d_short": on_paths(LINE, 12, AHEAD),
    "ahead_1d_long": on_paths(LINE, 18, AHEAD),
    "ahead_2d_short": on_paths(SQUARE, 15, AHEAD),
    "ahead_2d_long": on_paths(SQUARE, 30, AHEAD),
    "ahead_6d_short": on_paths(CUBE, 15, AHEAD),
    "ahead_6d_long": on_paths(CUBE, 40, AHEAD),
    "ahead_noisy": on_paths(NOISY, 20, AHEAD),
    "eggholder": rugged("eggholder", 2),
    "drop_wave": rugged("dropwave", 2),
    "shubert": rugged(
        shubert, 2, bounds=[(-5.12, 5.12)] * 2, direction="minimize", optimum=-186.7309
    ),
    "ackley_2": rugged("ackley", 2, dimensions=2),
    "bukin": rugged("bukin", 2),
    "rastrigin_4": rugged("rastrigin", 4, dimensions=4),
    "shekel_5": on_shekel(5, -10.1532),
    "shekel_7": on_shekel(7, -10.4029),
    "ackley_5": rugged("ackley", 5, dimensions=5),
}
STUDIES = LOOKAHEAD | {
    "rough_1d": on_paths(Paths("matern52", 1, 256, 0.05), 10),
    "smooth_1d": on_paths(Paths("matern52", 1, 256, 0.2), 5),
    "square": on_paths(Paths("matern52", 2, 256, 0.3), 10),
    "sobol_3d": on_paths(Paths("matern52", 3, 256, 0.4), 15),
    "sobol_6d": on_paths(Paths("matern52", 6, 128, 0.8), 12),
    "rbf": on_paths(Paths("rbf", 1, 64, 0.1), 6),
    "long_budget": on_paths(COARSE, 16),
    "readings": on_paths(COARSE, 6, ["ei", *READINGS, "random"]),
    "iago": on_paths(COARSE, 6, [*PAIR, "iago", Criterion("iago", last_step_ei=True)]),
    "horizon": on_paths(Paths("matern52", 1, 16, 0.15), 5, [*PAIR, "three_step_ei"]),
    "too_long_a_scale": on_paths(COARSE, 6, model=Model(lengthscale=0.2)),
    "too_short_a_scale": on_paths(COARSE, 6, model=Model(lengthscale=0.05)),
    "refitted": on_paths(COARSE, 8, PAIR, REFITS, model=Model(refit=True), initial_points=3),
    # Boxes are moved where the optimum would sit at the centre.
    "branin": on_function("branin", 25),
    "camel": on_function("six_hump_camel", 25),
    "ackley_2d": on_function("ackley", 25, bounds=[(-5, 10)] * 2),
    "hartmann_3d": on_function("hartmann", 25, dimensions=3),
    "levy_4d": on_function("levy", 40, dimensions=4),
    "hartmann_6d": on_function("hartmann", 50, dimensions=6),
}


def ratios(regrets, top, bottom):
    """Return one criterion's mean regret over another's, with a paired bootstrap interval."""
    rng, rows, resampled = np.random.default_rng(0), {}, []
    for name, table in regrets.items():
        if {top, bottom} <= set(table):
            pairs = table[[top, bottom]].to_numpy()
            means = np.array([rng.choice(pairs, len(pairs)).mean(0) for _ in range(2000)])
            resampled.append(means[:, 0] / means[:, 1])
            above, below = pairs.mean(0)
            rows[name] = [len(pairs), below, above / below, *np.quantile(resampled[-1], ENDS)]
    if rows:
        overall = gmean([row[2] for row in rows.values()]), *np.quantile(gmean(resampled), ENDS)
        rows["geometric mean"] = [None, None, *overall]
    columns = ["replicates", f"regret of {bottom}", f"{top} over it", "low", "high"]
    return pd.DataFrame(rows, columns).T


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--out", type=Path, required=True, help="a folder for each study goes here")
    parser.add_argument("--only", nargs="+", choices=STUDIES, default=STUDIES, metavar="NAME")
    parser.add_argument("--scale", type=float, default=1.0, help="multiplies the replicates")
    parser.add_argument("--device", default="auto")
    options = parser.parse_args()

    distributed, comparisons, regrets = under_torchrun(), {}, {}
    leads = join_ranks(distributed, options.device).leads
    for name in options.only:
        replicates = max(2, round(STUDIES[name]["replicates"] * options.scale))
        study = Study(**STUDIES[name] | {"replicates": replicates})
        folder = options.out / name
        results = run_study(study, folder, device=options.device, distributed=distributed)
        comparisons[name] = results.compare().assign(replicates=replicates)
        regrets[name] = pd.DataFrame(results.measures["regret"][..., -1], columns=results.labels)
        if leads:
            seconds = np.nanmean(
                results.measures["seconds"] + results.measures["model_seconds"], (0, 2)
            )
            costs = ", ".join(f"{1000 * each:.3g}" for each in seconds)
            print(f"{name}: {results}\nmilliseconds a decision: {costs}\n", flush=True)
            pd.concat(comparisons, names=["study"]).to_csv(options.out / "comparisons.csv")
    for top, bottom in RATIOS if leads else ():
        if len(table := ratios(regrets, top, bottom)):
            print(table.to_string(float_format="{:.3g}".format, na_rep=""), end="\n\n")


if __name__ == "__main__":
    main()
