import math
from fractions import Fraction

import networkx as nx
import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import sparse

from tests.markov.chains import (
    ergodic_chain,
    line_selection,
    normalised,
    random_chain,
    seeds,
    worst_distance,
)
from torchopt import InputError
from torchopt.markov import MarkovChain, gibbs, metropolis, total_variation

layouts = st.sampled_from([np.array, sparse.csr_array])


def two_states(a, b):
    return [[1 - a, a], [b, 1 - b]]


@given(seeds, layouts, st.sampled_from([0, 1, 2, 7, 1000]))
def test_the_law_is_the_start_times_the_power(seed, layout, n):
    P = random_chain(seed)
    chain, power = MarkovChain(layout(P)), np.linalg.matrix_power(P, n)
    assert_allclose(chain.law(np.eye(len(P)), n), power, atol=1e-12)
    assert_allclose(chain.law(0, n), power[0], atol=1e-12)


def test_a_sparse_law_is_stepped_as_scipy_would(device):
    weights = random_chain(0, 700, 0.003)
    weights[:, 5] += 1  # a hub, among states with few inflows or none
    P = sparse.csr_array(normalised(weights))
    laws = normalised(np.random.default_rng(0).random((2, 700)))
    assert_allclose(MarkovChain(P, device=device).law(laws, 3).cpu(), laws @ P @ P @ P)
    assert_allclose(MarkovChain(P, device=device).law(laws[0], 2).cpu(), laws[0] @ P @ P)


def test_a_law_after_1e30_steps_is_still_a_law(device):
    law = MarkovChain(two_states(1e-30, 1e-30), device=device).law(0, 1e30)
    assert_allclose(law.cpu(), [(1 + math.exp(-2)) / 2, (1 - math.exp(-2)) / 2], rtol=1e-12)


@given(seeds, layouts)
def test_classes_and_periods_agree_with_networkx(seed, layout):
    P = random_chain(seed)
    graph, chain = nx.DiGraph(P), MarkovChain(layout(P))
    classes, closed = chain.classes(), list(nx.attracting_components(graph))
    assert [c.states for c in classes] == sorted(
        map(sorted, nx.strongly_connected_components(graph))
    )
    for each in classes:
        assert each.closed == (set(each.states) in closed)
        assert each.period == math.gcd(*map(len, nx.simple_cycles(graph.subgraph(each.states))))
    assert chain.period() == math.lcm(*(each.period for each in classes if each.closed))
    assert chain.is_irreducible() == nx.is_strongly_connected(graph)


@given(seeds, layouts)
def test_reversibility_is_the_symmetry_of_the_flows(seed, layout):
    P = random_chain(seed)
    chain = MarkovChain(layout(P))
    flows = np.atleast_2d(chain.stationary()).sum(0)[:, None] * P
    assert chain.is_reversible() == np.allclose(flows, flows.T, rtol=1e-6, atol=0)


def test_a_faint_circulation_among_rare_states_is_not_reversible():
    P = metropolis(np.full((4, 4), 0.25), [0, 200, 200, 200], 1).numpy()
    assert MarkovChain(P).is_reversible()
    P[1:, 1:] += 0.01 * (np.roll(np.eye(3), 1, 1) - np.eye(3))
    assert not MarkovChain(P).is_reversible()
    assert not MarkovChain(P).is_reversible(gibbs([0, 200, 200, 200], 1))


def test_metropolis_stays_reversible_when_its_steepest_climbs_underflow():
    H = [0, 300, 600, 900]
    chain = MarkovChain(metropolis(np.full((4, 4), 0.25), H, 1))
    assert chain.is_reversible()
    assert chain.is_reversible(gibbs(H, 1))


def test_a_periodic_chain_has_a_law_but_never_mixes():
    chain = MarkovChain(np.roll(np.eye(3), 1, 1))
    assert (chain.period(), chain.doeblin(), chain.mixing_time()) == (3, None, math.inf)
    assert chain.spectral_gap() == 0
    assert_allclose(chain.stationary(), 1 / 3)
    assert_allclose(chain.distance_curve(4), 2 / 3)
    assert "periodic, with period 3" in str(chain.summary())


def test_each_closed_class_has_its_own_law():
    chain = MarkovChain([[0.5, 0, 0, 0.5], [0.2, 0.6, 0.2, 0], [0, 0, 1, 0], [1, 0, 0, 0]])
    assert_allclose(chain.stationary(), [[2 / 3, 0, 0, 1 / 3], [0, 0, 1, 0]])
    assert chain.doeblin() is None
    assert "has 2 closed classes" in str(chain.summary())
    with pytest.raises(InputError, match="2 closed classes"):
        chain.distance_curve(3)


def test_transient_states_do_not_stop_convergence():
    chain = MarkovChain([[1, 0], [0.5, 0.5]])
    assert chain.doeblin()[:2] == (1, 0.5)
    assert chain.stationary().tolist() == [1, 0]
    assert chain.mixing_time() == 2


def test_a_chain_of_one_state_is_analysed():
    chain = MarkovChain([[1]])
    assert (chain.mixing_time(), chain.spectral_gap(), chain.doeblin()[:2]) == (0, 1, (1, 1))
    assert chain.doeblin().bound([0, 1]).tolist() == [1, 0]


def test_doeblins_length_survives_the_underflow_of_its_constant():
    P = np.eye(9) + 1e-100 * np.eye(9, k=1)
    assert MarkovChain(P).doeblin()[:2] == (8, 0)


@given(seeds, layouts, st.sampled_from([0.9, 0.25, 1e-3, 1e-9]))
def test_the_mixing_time_is_where_the_curve_crosses(seed, layout, epsilon):
    P = ergodic_chain(seed)
    chain = MarkovChain(layout(P))
    steps = chain.mixing_time(epsilon)
    curve = [worst_distance(P, chain.stationary(), n) for n in range(steps + 1)]
    assert curve[-1] <= epsilon < min(curve[:-1], default=1)
    assert_allclose(chain.distance_curve(steps), curve, atol=1e-13)
    assert_allclose(chain.distance_curve(steps, every=3), curve[::3], atol=1e-13)


@pytest.mark.parametrize("rate", [1e-9, 1e-100])
def test_slow_mixing_is_counted_from_the_worst_start(rate, device):
    chain = MarkovChain(two_states(rate, 3 * rate), device=device)
    steps = math.ceil(math.log(0.25 / 0.75) / math.log1p(-4 * rate))
    assert chain.mixing_time() == pytest.approx(steps, rel=1e-13, abs=0)
    assert chain.spectral_gap() == pytest.approx(4 * rate, rel=1e-8, abs=0)


def test_mixing_beyond_the_range_of_float64_is_infinite():
    chain = MarkovChain(metropolis(line_selection(5), [0, 500, 1000, 500, 0], 1))
    assert (chain.is_ergodic(), chain.mixing_time()) == (True, math.inf)


def test_the_plot_spans_four_mixing_times_however_long():
    chain = MarkovChain(two_states(1e-30, 1e-30))
    exact, bound, _ = chain.plot().axes[0].lines
    steps, distances = exact.get_data()
    assert steps[-1] == pytest.approx(4 * chain.mixing_time(), rel=0.02)
    assert_allclose(distances, np.exp(-2e-30 * steps) / 2)
    assert_allclose(bound.get_ydata(), np.exp(-2e-30 * bound.get_xdata()))


@given(seeds, layouts)
def test_the_gap_is_one_minus_the_modulus_of_the_second_eigenvalue(seed, layout):
    P = random_chain(seed, 5, 1.0)
    second = np.sort(abs(np.linalg.eigvals(P)))[-2]
    assert MarkovChain(layout(P)).spectral_gap() == pytest.approx(1 - second)


def test_the_gap_of_a_drifting_walk_is_right_despite_its_conditioning():
    n, up = 200, 0.5 * math.exp(-2)
    chain = MarkovChain(metropolis(line_selection(n), 2.0 * np.arange(n), 1))
    gap = 0.5 + up - 2 * math.sqrt(0.5 * up) * math.cos(math.pi / n)
    assert chain.spectral_gap() == pytest.approx(gap, rel=1e-10)


@pytest.mark.parametrize("factor", [two_states(0.2, 0.1), ergodic_chain(1, 3)])
def test_the_gap_of_a_large_sparse_product_follows_from_its_factor(factor):
    copies = round(math.log(2100, len(factor)))
    moves = factor = sparse.csr_array(factor)
    for _ in range(copies - 1):
        moves = sparse.kronsum(moves, factor)
    values = (np.linalg.eigvals(factor.toarray()) + copies - 1) / copies
    assert MarkovChain(moves / copies).spectral_gap() == pytest.approx(1 - np.sort(abs(values))[-2])


def test_a_batch_answers_as_its_members_do(device):
    members = [ergodic_chain(seed, 4) for seed in range(3)]
    members += [np.roll(np.eye(4), 1, 1), np.tril(np.ones((4, 4))), np.eye(4) + 1e-12]
    matrices = normalised(np.stack(members)).reshape(2, 3, 4, 4)
    batch = MarkovChain(matrices, device=device)
    questions = [
        *(MarkovChain.stationary, MarkovChain.period, MarkovChain.is_irreducible),
        *(MarkovChain.is_reversible, MarkovChain.spectral_gap, MarkovChain.mixing_time),
        lambda chain: chain.law([0.1, 0.2, 0.3, 0.4], 5),
        lambda chain: chain.distance_curve(6),
        lambda chain: chain.doeblin().bound([0, 3, 9]) if chain.doeblin() else [1, 1, 1],
        lambda chain: chain.path_probability([[0, 1, 2], [3, 0, 0]], [0.25] * 4),
    ]
    for ask in questions:
        alone = [np.asarray(ask(MarkovChain(P)), float) for P in matrices.reshape(-1, 4, 4)]
        assert_allclose(ask(batch).flatten(0, 1).double().cpu(), alone, atol=1e-14)
    assert_allclose(batch[1, 2].matrix.cpu(), matrices[1, 2])


def test_a_batch_names_the_member_with_several_laws():
    with pytest.raises(InputError, match=r"chain \[1\] of the batch has 2 closed classes"):
        MarkovChain([two_states(0.1, 0.1), two_states(0, 0)]).stationary()


@pytest.mark.parametrize(
    "form",
    [
        np.ndarray.tolist,
        lambda P: [[Fraction(p) for p in row] for row in P],
        lambda P: P[::-1, ::-1].copy()[::-1, ::-1],
        lambda P: torch.tensor(P, dtype=torch.float32, requires_grad=True),
        lambda P: torch.tensor(P).to_sparse(),
        sparse.coo_matrix,
        sparse.csc_array,
    ],
)
def test_any_form_of_matrix_is_the_same_chain(form):
    assert_allclose(MarkovChain(form(np.array(two_states(0.1, 0.3)))).stationary(), [0.75, 0.25])


def test_the_chain_shares_no_memory_with_its_caller():
    P = np.array(two_states(0.1, 0.3))
    chain = MarkovChain(P)
    P[:] = 0
    chain.stationary().zero_()
    assert_allclose(chain.stationary(), [0.75, 0.25])


@pytest.mark.parametrize("layout", [np.array, sparse.csr_array])
@pytest.mark.parametrize(
    ("matrix", "message"),
    [
        ([[1, 0], [0.5, 0.4]], r"row 1 sums to 0\.9, not 1$"),
        ([[0.9, 0.5], [0.1, 0.5]], r"row 0 sums to 1\.4, not 1; the columns do"),
        ([[1, 0], [1.5, -0.5]], r"row 1, column 1 holds -0\.5"),
        ([[1, math.nan], [0, 1]], "row 0, column 1 holds nan"),
        ([[1, 0], [math.inf, 0]], "row 1 sums to inf"),
        ([[0.5, 0.5]], "square"),
        ([[1j]], "real"),
    ],
)
def test_a_bad_matrix_is_refused_with_its_place(layout, matrix, message):
    with pytest.raises(InputError, match=message):
        MarkovChain(layout(matrix))


@pytest.mark.parametrize(
    ("ask", "message"),
    [
        (lambda chain: chain.law(2, 1), "from 0 to 1, not 2"),
        (lambda chain: chain.law([1, 1], 1), "sums to 2"),
        (lambda chain: chain.law([2, -1], 1), r"initial\[1\] is -1"),
        (lambda chain: chain.law([1, 0, 0], 1), "law on 2 states"),
        (lambda chain: chain.law(0, -1), "whole number"),
        (lambda chain: chain.law(0, 1.5), "whole number"),
        (lambda chain: chain.mixing_time(0), "epsilon"),
        (lambda chain: chain.distance_curve(10**9), "raise every"),
        (lambda chain: chain.doeblin(0), "1 or more"),
        (lambda chain: chain.path_probability([0, 2]), "from 0 to 1"),
        (lambda chain: chain.simulate(0, 10**9, paths=10**6), "GB"),
        (lambda chain: MarkovChain(chain.matrix, names=["one"]), "2 names"),
        (lambda chain: chain[0], "batch"),
    ],
)
def test_a_bad_question_is_refused(ask, message):
    with pytest.raises(InputError, match=message):
        ask(MarkovChain(two_states(0.1, 0.3)))


def test_a_dense_job_that_cannot_fit_is_refused_with_its_size():
    chain = MarkovChain(line_selection(300_000))
    for job in (chain.doeblin, chain.mixing_time, lambda: chain.distance_curve(5)):
        with pytest.raises(InputError, match=r"300,000 x 300,000 matrix needs [\d,.]+ GB"):
            job()
    with pytest.raises(InputError, match=r"needs 8,000\.0 GB"):
        MarkovChain(np.broadcast_to(1e-6, (10**6, 10**6)))


@pytest.mark.parametrize("layout", [list, sparse.csr_array, torch.tensor])
@pytest.mark.parametrize("third", [0.33333, 0.333, 0.33])
def test_rows_within_the_rounding_of_their_digits_are_rescaled(layout, third):
    chain = MarkovChain(layout([[third] * 3, [third] * 3, [third, third, third]]))
    assert_allclose(chain.law([third] * 3, 1), [1 / 3] * 3, rtol=1e-12)


@pytest.mark.parametrize("row", [[0.5, 0.4, 0], [0.5, 0.49, 0], [0.3331, 0.333, 0.333], [0.3] * 3])
def test_rows_that_rounding_does_not_explain_are_refused(row):
    with pytest.raises(InputError, match="row 1 sums to"):
        MarkovChain([[0.333] * 3, row, [0, 0, 1]])


def test_pandas_arguments_go_by_their_labels():
    P = pd.DataFrame({"sun": {"rain": 0.5, "sun": 0.9}, "rain": {"rain": 0.5, "sun": 0.1}})
    chain, start = MarkovChain(P), pd.Series({"sun": 1.0, "rain": 0.0})
    assert chain.names == ["rain", "sun"]
    assert_allclose(chain.stationary(), [1 / 6, 5 / 6])
    assert_allclose(MarkovChain(P, names=["sun", "rain"]).stationary(), [5 / 6, 1 / 6])
    assert chain.law(start, 1).tolist() == chain.law("sun", 1).tolist() == [0.1, 0.9]
    assert total_variation(start, start.sort_index()) == 0
    assert metropolis(P, start, 0).tolist() == [[1, 0], [0.1, 0.9]]


def test_states_named_by_whole_numbers_are_not_taken_for_positions():
    chain = MarkovChain([[0.5, 0.5, 0], [0, 0.5, 0.5], [0, 0, 1]], names=[2, 1, 0])
    assert chain.law(2, 1).tolist() == chain.law(torch.tensor(0), 1).tolist() == [0.5, 0.5, 0]
    assert chain.hitting_times(0).tolist() == [4, 2, 0]
    assert chain.hitting_times(torch.tensor([2])).tolist() == [4, 2, 0]
    assert chain.path_probability([2, 1, 0]) == chain.path_probability(torch.arange(3)) == 0.25
