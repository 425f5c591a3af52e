"""The four experiments of T. Breton's "Recuit simulé et chaînes de Markov", on many instances.

python scripts/annealing_paper/sixty_cities.py --out sixty-cities.png
"""

import argparse
import textwrap
from collections import defaultdict

import numpy as np
import torch
from matplotlib.figure import Figure
from scipy import optimize, sparse, spatial
from scipy.sparse import csgraph

import torchopt as to
from torchopt.plots.saving import save_figure
from torchopt.runtime.progress import progress_bar
from torchopt.runtime.seeds import derive_seed

CITIES = 60
RUNS = 8  # in a batch
POPULATION = 128  # the default for a budget in steps
T0_FACTORS = (0.25, 0.5, 2, 4)
ROUGHNESS = (0.0, 0.5, 1.0, 2.0)


def optimum(distances):
    """Return the shortest tour's length, by integer programs that forbid each subtour found."""
    n = len(distances)
    a, b = np.triu_indices(n, 1)
    ends = np.arange(n)[:, None]
    constraints = [optimize.LinearConstraint((a == ends) | (b == ends), 2, 2)]
    exactly = {"integrality": 1, "bounds": (0, 1), "options": {"mip_rel_gap": 0}}
    while True:
        used = optimize.milp(distances[a, b], constraints=constraints, **exactly).x > 0.5
        edges = sparse.coo_array((np.ones(n), (a[used], b[used])), shape=(n, n))
        count, labels = csgraph.connected_components(edges, directed=False)
        if count == 1:
            return distances[a, b][used].sum()
        inside = labels == np.arange(count)[:, None]
        limits = inside.sum(1) - 1
        constraints.append(optimize.LinearConstraint(inside[:, a] & inside[:, b], ub=limits))


class Trial:
    """Holds an instance and its starts. Methods return `[seeds, starts]` ratios to the optimum."""

    def __init__(self, distances, options, seed):
        self.distances, self.options, self.optimum = distances, options, optimum(distances)
        self.problem = to.TSP(distances=distances, moves="reversal")
        self.shared = {"seed": seed, "device": options.device, "progress": False}
        starts = to.anneal(
            self.problem, steps=0, chains=options.starts, schedule="logarithmic", **self.shared
        )
        self.schedule = (
            starts.schedule if options.t0 is None else to.schedules.Logarithmic(options.t0)
        )
        self.tours = starts.solutions.repeat(options.seeds, 1)
        self.start = self._ratios(starts.values.repeat(options.seeds))

    def recipe(self, runs=1, problem=None, **changes):
        settings = {"schedule": self.schedule, "strategy": "independent"} | self.shared | changes
        steps, chains = runs * self.options.steps, len(self.tours)
        result = to.anneal(
            problem or self.problem, steps=steps, chains=chains, initial=self.tours, **settings
        )
        return self._ratios(result.values)

    def uniform_proposals(self):
        def length(tours):
            return table[tours, tours.roll(1, 1)].sum(1)

        table = torch.tensor(self.distances, device=self.options.device)
        shuffles = to.proposals.Shuffle(), to.proposals.random_permutations(CITIES)
        return self.recipe(problem=to.Energy(length, *shuffles))

    def neighbour_moves(self):
        return self.recipe(problem=to.TSP(distances=self.distances), schedule=None)

    def default(self):
        """Run our default, with as many proposals over all its chains as one batch makes."""
        problem, steps = to.TSP(distances=self.distances), RUNS * self.options.steps // POPULATION
        result = to.anneal(problem, steps=steps, chains=POPULATION, **self.shared)
        return np.array([[result.value / self.optimum]])

    def _ratios(self, lengths):
        return lengths.numpy().reshape(self.options.seeds, -1) / self.optimum


def run_instance(options, seed):
    rng = np.random.default_rng(seed)
    legs = spatial.distance.pdist(200 * rng.random((CITIES, 2)))
    noise = rng.standard_normal(len(legs))
    for roughness in ROUGHNESS:
        trial = Trial(spatial.distance.squareform(legs * np.exp(roughness * noise)), options, seed)
        yield (roughness, "start"), trial.start
        yield (roughness, "descent"), trial.recipe(schedule=0.0)
        yield (roughness, "recipe"), trial.recipe()
        yield (roughness, "default moves"), trial.neighbour_moves()
        yield (roughness, "default"), trial.default()
        if roughness == 0:
            yield (0, "uniform proposal"), trial.uniform_proposals()
            yield (0, f"batch of {RUNS}"), trial.recipe(RUNS, strategy=to.strategies.Batch(RUNS))
            yield (0, f"one run, {RUNS} x longer"), trial.recipe(RUNS)
            for factor in T0_FACTORS:
                schedule = to.schedules.Logarithmic(factor * trial.schedule.t0)
                yield (0, f"recipe, T0 x {factor}"), trial.recipe(schedule=schedule)


def mean_and_error(values):
    """Return the mean and two standard errors, over instances, which are independent."""
    means = values.reshape(len(values), -1).mean(1)
    return means.mean(), 2 * means.std(ddof=1) / len(means) ** 0.5


def percent(values):
    return "{:z6.2f} ± {:.2f}%".format(*mean_and_error(100 * values))


def share_due_to_start(values):
    """Return the share of the results' variance that vanishes when runs have the same start."""
    same_start, any_start = (values.var(axis, ddof=1).mean() for axis in (1, 2))
    return 1 - same_start / any_start


def report(ratios):
    print(f"{'roughness':<11}{'method':<22}above the optimum  variance due to the start")
    for (roughness, method), values in ratios.items():
        share = f"{share_due_to_start(values):z4.0%}" if values[0].size > 1 else ""
        print(f"{roughness:<11.1f}{method:<22}{percent(values - 1):<19}{share}")
    start, recipe, batch = (ratios[0, name] for name in ("start", "recipe", f"batch of {RUNS}"))
    facts = {
        "1. recipe, shorter than its start by": 1 - recipe / start,
        "1. longest result over shortest, less 1": recipe.max((1, 2)) / recipe.min((1, 2)) - 1,
        "2. batch, shorter than the recipe by": 1 - batch / recipe,
        "2. batch, shorter than a run as long by": 1
        - batch / ratios[0, f"one run, {RUNS} x longer"],
        "3. uniform proposals that beat the start": ratios[0, "uniform proposal"] < start - 1e-9,
    }
    print()
    for fact, values in facts.items():
        print(f"{fact:<42}{percent(values)}")


def draw(ratios):
    gaps = {key: 100 * (values - 1) for key, values in ratios.items()}
    figure = Figure(figsize=(9, 6.4), layout="constrained")
    first, second, third, fourth = figure.subplots(2, 2).flat
    above = "above the optimum (%)"

    for method in (f"recipe, T0 x {T0_FACTORS[0]}", "recipe"):
        first.plot(gaps[0, "start"].ravel(), gaps[0, method].ravel(), ".", ms=2, label=method)
    first.legend(markerscale=4)
    first.set(title="1. Start and result", xlabel=f"start, {above}", ylabel=f"result, {above}")
    for axes, title, methods in (
        (second, "2. Batch annealing", ["recipe", f"batch of {RUNS}", f"one run, {RUNS} x longer"]),
        (third, "3. The proposal", ["start", "uniform proposal", "recipe", "default moves"]),
    ):
        labels = [textwrap.fill(method, 10) for method in methods]
        axes.boxplot([gaps[0, name].ravel() for name in methods], tick_labels=labels, sym="")
        axes.set(title=title, ylabel=above)
    for method in ("descent", "recipe", "default moves", "default"):
        curve = zip(*(mean_and_error(gaps[each, method]) for each in ROUGHNESS), strict=True)
        fourth.errorbar(ROUGHNESS, *curve, marker="o", label=method)
    fourth.set(title="4. Ruggedness", xlabel="roughness σ of the legs", ylabel=above)
    fourth.legend()
    return figure


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--instances", type=int, default=20)
    parser.add_argument("--starts", type=int, default=8, help="for each instance")
    parser.add_argument("--seeds", type=int, default=4, help="for each start")
    parser.add_argument("--steps", type=int, default=30_000, help="proposals in one run")
    parser.add_argument("--t0", type=float, help="by default, taken from each instance")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--out", default="sixty-cities.png")
    options = parser.parse_args()
    if min(options.instances, options.starts, options.seeds) < 2:
        parser.error("variances need at least two instances, starts and seeds")
    found = defaultdict(list)
    with progress_bar("instances", None) as show:
        for instance in range(options.instances):
            for key, values in run_instance(options, derive_seed(options.seed, instance)):
                found[key].append(values)
            show((instance + 1) / options.instances, "")
    ratios = {key: np.stack(values) for key, values in found.items()}
    report(ratios)
    save_figure(draw(ratios), options.out)


if __name__ == "__main__":
    main()
