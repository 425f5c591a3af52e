import numpy as np
import pytest
import torch
from scipy.signal import lfilter

import torchopt as to
from torchopt.annealing.sampling.averages import Averages, Blocks

pytestmark = pytest.mark.filterwarnings("error::torchopt.markov.MixingWarning")

RING = to.Ising(-torch.eye(8).roll(1, 1), torch.full((8,), 0.25))
OBSERVABLES = {"m": lambda s: s.double().mean(1), "m2": lambda s: s.double().mean(1) ** 2}


def exact(problem, temperatures):
    landscape, T = to.markov.Landscape(problem), torch.tensor(temperatures)
    laws, energies = landscape.gibbs(T), landscape.energies
    means = {name: laws @ f(landscape.solutions) for name, f in OBSERVABLES.items()}
    heat = (laws @ energies**2 - (laws @ energies) ** 2) / T**2 / problem.size
    return means | {"value": problem.sign * laws @ energies, "specific_heat": heat}


@pytest.mark.parametrize(
    ("problem", "temperatures"),
    [(RING, [1.5, 2.0, 4.0]), (to.MaxCut(np.triu(np.ones((5, 5)), 1)), [1.0])],
)
def test_the_table_matches_enumeration_within_its_error_bars(problem, temperatures, device):
    options = {"observables": OBSERVABLES, "chains": 32, "seed": 0, "device": device}
    averages = to.sample(problem, temperatures, 150, **options)
    table, truth = averages.table, exact(problem, temperatures)
    assert table.index.tolist() == temperatures
    for name, values in truth.items():
        errors = table[f"{name}_error"]
        assert (abs(table[name] - values.numpy()) < 4 * errors).all(), name
        assert (errors < 0.1).all()
    variance, error = averages.derived(lambda mean: mean["m2"] - mean["m"] ** 2)
    assert (abs(variance - (truth["m2"] - truth["m"] ** 2).numpy()) < 4 * error).all()
    assert [axes.get_ylabel() for axes in averages.plot().axes][1:] == ["specific heat", "m", "m2"]


@pytest.mark.parametrize("chains", [1, 40])
def test_error_bars_allow_for_autocorrelation(chains, monkeypatch):
    """Each "temperature" is another AR(1) series, whose 19 draws are worth one."""
    monkeypatch.setattr("torchopt.annealing.sampling.averages.MOST_REWEIGHTED", 0)
    draws, series = 6000 // chains + 500, 100
    noise = np.random.default_rng(0).normal(size=(draws + 100, chains, series, 1))
    blocks = Blocks(chains, series, 1)
    for draw in 1e9 + lfilter([1], [1, -0.9], noise, axis=0)[100:]:
        blocks.add(draw, np.ones(series))
    averages = Averages(np.ones(series), ["value"], 1, "value", blocks, np.arange(series), True)
    (means, errors), (heat, heat_errors) = averages.means(), averages.heat_capacities()
    for scores in (means - 1e9) / errors, (heat - 1 / 0.19) / heat_errors:
        assert scores.std() == pytest.approx(1, abs=0.25)


def test_close_temperatures_share_their_draws_without_bias():
    """A gamma law of shape 20 has the heat capacity 20 at any temperature."""
    temperatures, rng = np.append(np.geomspace(1, 2, 7), 1e6), np.random.default_rng(0)
    blocks = Blocks(4, 8, 1)
    for draw in rng.gamma(20, temperatures, (2000, 4, 8)):
        blocks.add(draw[..., None], 1 / temperatures)
    heat, errors = Averages(
        temperatures, ["value"], 1, "value", blocks, np.arange(len(temperatures)), True
    ).heat_capacities()
    assert (abs(heat - 20) < 4 * errors).all()
    assert np.median(errors) < 0.6 * 20 * (2 / 8000) ** 0.5


def test_chains_stuck_up_or_down_are_warned_of():
    ferromagnet = to.Ising(-torch.ones(12, 12).triu(1))
    with pytest.warns(to.markov.MixingWarning, match="at temperature 1,"):
        to.sample(ferromagnet, 1.0, 50, observables={"m": OBSERVABLES["m"]}, seed=0)


def test_averages_survive_a_checkpoint(tmp_path):
    options = {"draws": 120, "observables": OBSERVABLES, "seed": 0}
    saving = options | {"checkpoint": tmp_path / "run"}
    to.sample(RING, [3, 4], callback=lambda now: now.steps > 4000, **saving)
    assert to.sample(RING, [3, 4], **saving).table.equals(to.sample(RING, [3, 4], **options).table)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"observables": [len]}, "dict of functions"),
        ({"observables": {"value": len}}, "its own column"),
        ({"observables": {"m": lambda s: s.sum()}}, "'m' must give one number a chain"),
        ({"seconds": 1, "burn_in": 5}, "omit burn_in"),
        ({"temperature": [1, 0]}, "above 0"),
    ],
)
def test_bad_options_are_refused(options, message):
    with pytest.raises(to.InputError, match=message):
        to.sample(RING, **{"temperature": [1, 2]} | options)


def test_averages_follow_the_order_in_which_the_temperatures_were_given():
    ring, given = to.Ising(-torch.eye(12).roll(1, 1)), [4.0, 1.5, 8.0, 2.0]
    mixed, ordered = (to.sample(ring, T, 200, seed=0) for T in (given, sorted(given)))
    assert mixed.table.equals(ordered.table.loc[given])
    values, errors = mixed.derived(lambda mean: mean["value"] / mean["temperature"])
    assert values == pytest.approx(mixed.table["value"].to_numpy() / given)
    assert errors == pytest.approx(mixed.table["value_error"].to_numpy() / given)


def test_a_quantity_that_never_left_its_given_start_has_no_error_bar():
    pair = to.Ising({(0, 1): -500, (2, 3): 1})  # the first two spins are stuck together
    observables = {"stuck": lambda s: s[:, 0], "free": lambda s: s[:, 2]}
    with pytest.warns(to.markov.MixingWarning, match="stuck"):
        averages = to.sample(pair, [1, 2], 50, observables=observables, initial=[1] * 4, seed=0)
    assert (averages.table[["stuck_error", "r_hat"]] == np.inf).all(axis=None)
    assert (averages.table["free_error"] < 0.1).all()
    assert (averages.derived(lambda mean: mean["stuck"] ** 2)[1] == np.inf).all()
