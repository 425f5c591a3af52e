"""Sharing planned points among a study's workers, which take turns to choose them.

Workers that chose at the same time would see the same trials, and choose nearly the same point.
Optuna's storages have no lock, so one is made of a flag on each running trial (Burns and Lynch's
one-bit algorithm). A flag holds the time, so that a dead worker's is soon ignored.
"""

import json
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from itertools import count, takewhile
from textwrap import wrap

from optuna.study import Study
from optuna.trial import FrozenTrial, TrialState

from torchopt.bayes.space import Point

_PLAN = "torchopt:plan"  # a running trial's point, for others to see before it is suggested
_FLAG = "torchopt:planning"
_LONGEST = 2000  # characters that Optuna's databases keep in an attribute
_LEASE = 30.0  # seconds after which a flag is taken for that of a dead worker
_POLL = 0.05  # seconds between looks at the flags
_THREADS = threading.RLock()  # the threads of one process need not poll


@contextmanager
def turn_to_plan(study: Study, trial: FrozenTrial) -> Iterator[None]:
    """Wait until no other worker is planning, and keep them waiting meanwhile."""

    def set_flag(value: float) -> None:
        study._storage.set_trial_system_attr(trial._trial_id, _FLAG, value)

    def rivals() -> list[int]:
        running = study._storage.get_all_trials(study._study_id, False, (TrialState.RUNNING,))
        flagged = [t for t in running if abs(time.time() - t.system_attrs.get(_FLAG, 0)) < _LEASE]
        return [other.number for other in flagged if other.number != trial.number]

    with _THREADS:
        try:
            set_flag(time.time())
            while numbers := rivals():
                if min(numbers) < trial.number:  # give way to an earlier trial
                    set_flag(0)
                    while any(number < trial.number for number in rivals()):
                        time.sleep(_POLL)
                else:
                    time.sleep(_POLL)
                set_flag(time.time())
            yield
        finally:
            set_flag(0)


def write_plan(study: Study, trial: FrozenTrial, point: Point) -> None:
    """Store a trial's point, in as many attributes as it needs."""
    for part, text in enumerate(wrap(json.dumps(point), _LONGEST, drop_whitespace=False)):
        study._storage.set_trial_system_attr(trial._trial_id, f"{_PLAN}:{part}", text)


def read_plan(trial: FrozenTrial) -> Point:
    """Return a trial's planned point, which is empty if there is none yet."""
    parts = (trial.system_attrs.get(f"{_PLAN}:{part}", "") for part in count())
    with suppress(ValueError):  # there is none, or another worker is still writing it
        return json.loads("".join(takewhile(bool, parts)))
    return {}
