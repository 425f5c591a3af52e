"""Checkpoints of earlier formats, brought up to date as they are read."""

from torchopt.annealing.resumable import State


def upgraded(tree: State, version: int) -> State:
    return _from_version_1(tree) if version == 1 else tree


def _from_version_1(tree: State) -> State:
    """It has no digest of code, and its states are rebuilt from its solutions."""
    return tree | {
        "code": {"python": None, "parts": {}},
        "strategy": tree["strategy"] | {"version": 1},
        "engine": {"kind": None, "ranks": []},
    }
