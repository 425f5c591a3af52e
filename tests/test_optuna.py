import pickle
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext

import pytest

optuna = pytest.importorskip("optuna", minversion="5")

from optuna.testing import pytest_samplers as checks  # noqa: E402

from torchopt.bayes import Integer, Real  # noqa: E402
from torchopt.optuna import LookaheadSampler, plans  # noqa: E402
from torchopt.optuna.spaces import infer_space  # noqa: E402


def study_of(budget=None, **options):
    return optuna.create_study(sampler=LookaheadSampler(0, budget), **options)


def bowl(trial):
    return (trial.suggest_float("x", 0, 1) - 0.3) ** 2 + (trial.suggest_float("y", 0, 1) - 0.6) ** 2


class TestOptunasOwnChecks(
    checks.BasicSamplerTestCase,
    checks.RelativeSamplerTestCase,
    checks.MultiObjectiveSamplerTestCase,
):
    @pytest.fixture
    def sampler(self):
        return lambda: LookaheadSampler(0)


def test_it_finds_an_optimum_and_resumes_from_a_database(tmp_path):
    whole = study_of(14)
    whole.optimize(bowl, 14)
    assert whole.best_value < 1e-4
    for count in 6, 1:
        study = study_of(
            14, storage=f"sqlite:///{tmp_path}/s.db", study_name="s", load_if_exists=True
        )
        study.sampler = pickle.loads(pickle.dumps(study.sampler))
        study.optimize(bowl, count)
    assert [t.params for t in study.trials] == [t.params for t in whole.trials[:7]]


def test_a_small_conditional_space_is_covered_without_a_repeat():
    def objective(trial):
        kind = trial.suggest_categorical("kind", [None, "deep", "wide"])
        if kind == "wide":
            return trial.suggest_int("width", 1, 3)
        layers = trial.suggest_int("layers", 1, 2) if kind else 0
        return 5 + sum(trial.suggest_int(f"units {i}", 0, 1) for i in range(layers))

    (study := study_of()).optimize(objective, 10)
    assert len({str(trial.params) for trial in study.trials}) == 1 + 3 + 2 + 4
    known = study.sampler.infer_relative_search_space(study, study.trials[-1])
    space = infer_space(known, study.trials)
    assert (space["width"].when, list(space["units 1"].when)) == ({"kind": [2]}, ["layers"])


def test_an_edited_objective_loses_one_parameter_and_gains_another():
    (study := study_of()).optimize(lambda t: t.suggest_int("a", 0, 9) + t.suggest_int("b", 0, 9), 2)
    for value in (trial.params["a"] for trial in study.trials):
        study.enqueue_trial({"a": value})
    study.optimize(lambda t: t.suggest_int("a", 0, 9) + t.suggest_float("c", 0, 1), 2)
    known = study.sampler.infer_relative_search_space(study, study.trials[-1])
    assert infer_space(known, study.trials) == {"a": Integer(0, 9), "c": Real(0, 1)}


def test_a_range_may_depend_on_a_choice():
    def objective(trial):
        low = trial.suggest_categorical("low", [0, 10])
        return (trial.suggest_float("x", low, low + 1) - 10.3) ** 2

    (study := study_of()).optimize(objective, 12)
    assert study.best_value < 0.01


def test_several_objectives_are_pursued_within_the_constraints():
    def objective(trial):
        x, y = trial.suggest_float("x", 0, 1), trial.suggest_float("y", 0, 1)
        trial.set_constraint("size", x - 0.6)
        return x - y, x * x + y

    (study := study_of(directions=["maximize", "minimize"])).optimize(objective, 11)
    later = [trial.params for trial in study.trials[6:]]
    assert sum(point["x"] < 0.61 and point["y"] < 0.05 for point in later) >= 4


def test_failed_and_pruned_trials_are_left_behind():
    def objective(trial):
        kind = trial.suggest_categorical("kind", ["broken", "slow", "good"])
        if kind == "broken":
            raise RuntimeError
        value = bowl(trial)
        if kind == "slow":
            trial.report(value + 5, 0)
            raise optuna.TrialPruned
        return value

    (study := study_of()).optimize(objective, 18, catch=RuntimeError)
    assert sum(trial.params["kind"] == "good" for trial in study.trials[10:]) >= 6


def test_running_trials_are_avoided_before_they_have_suggested_everything():
    (study := study_of()).optimize(bowl, 6)
    running = [study.ask() for _ in range(3)]
    for trial in running:
        trial.suggest_float("x", 0, 1)
    values = sorted(map(bowl, running))
    assert min(values[1] - values[0], values[2] - values[1]) > 1e-4
    study.optimize(bowl, 3, n_jobs=3)
    assert len({str(trial.params) for trial in study.trials}) == 12


def matched(trial):
    load, dose = trial.suggest_float("load", 0, 1), trial.suggest_float("dose", 0, 1)
    return (dose - load) ** 2 + 0.5 * (load - 0.2) ** 2


@pytest.mark.filterwarnings("ignore::optuna.exceptions.ExperimentalWarning")
@pytest.mark.parametrize("is_queued", [True, False])
def test_the_other_parameters_suit_a_held_number(is_queued):
    (study := study_of()).optimize(matched, 10)
    for _ in range(4 * is_queued):
        study.enqueue_trial({"load": 0.8})
    if not is_queued:
        study.sampler = optuna.samplers.PartialFixedSampler({"load": 0.8}, study.sampler)
    study.optimize(matched, 4)
    doses = {trial.params["dose"] for trial in study.trials[10:]}
    assert len(doses) == 4
    assert min(abs(dose - 0.8) for dose in doses) < 0.03


def test_a_held_conditional_parameter_does_not_force_its_parent():
    def objective(trial):
        is_deep = trial.suggest_categorical("deep", [False, True])
        return bowl(trial) + (5 + trial.suggest_int("layers", 1, 3) if is_deep else 0)

    (study := study_of()).optimize(objective, 10)
    study.enqueue_trial({"layers": 2})
    study.optimize(objective, 1)
    assert study.trials[-1].params["deep"] is False


def test_a_lost_trial_may_be_tried_again_but_a_failed_one_is_not():
    for is_lost in True, False:
        study = study_of()
        for n in 0, 1, 2, 4, 5, 6, 3:
            study.enqueue_trial({"n": n})
            (trial := study.ask()).suggest_int("n", 0, 7)
            trial.set_user_attr("lost", is_lost and n == 3)
            study.tell(trial, *([(n - 3) ** 2] if n != 3 else [None, optuna.trial.TrialState.FAIL]))
        assert study.ask().suggest_int("n", 0, 7) == (3 if is_lost else 7)


def test_workers_that_ask_at_once_take_turns(monkeypatch):
    """Without the lock that threads share, they meet only in the storage, as processes do."""
    monkeypatch.setattr(plans, "_THREADS", nullcontext())
    (study := study_of()).optimize(bowl, 1)
    meeting, choose, seen = threading.Barrier(4, timeout=30), LookaheadSampler._choose, []

    def slowly(self, study, trial, distributions):
        seen.append(sum(bool(plans.read_plan(t)) for t in study._storage.get_all_trials(0)))
        time.sleep(0.02)
        return choose(self, study, trial, distributions)

    def work(trial):
        meeting.wait()
        return bowl(trial)

    monkeypatch.setattr(LookaheadSampler, "_choose", slowly)
    with ThreadPoolExecutor(4) as executor:
        values = set(executor.map(work, [study.ask() for _ in range(4)]))
    assert (seen, len(values)) == ([0, 1, 2, 3], 4)


def test_a_worker_that_died_while_planning_holds_nobody_up():
    (study := study_of()).optimize(bowl, 1)
    study._storage.set_trial_system_attr(study.ask()._trial_id, plans._FLAG, time.time() - 60)
    study.optimize(bowl, 1)
    assert study.trials[-1].state == optuna.trial.TrialState.COMPLETE
