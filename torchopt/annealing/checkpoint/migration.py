"""Checkpoints of earlier formats, brought up to date as they are read."""

import torch

from torchopt.annealing.resumable import State


def upgraded(tree: State, version: int) -> State:
    """Return `tree`, which was read from a file of format `version`, in the present format."""
    tree = _from_version_1(tree) if version < 2 else tree
    return _from_version_2(tree) if version < 3 else tree


def _from_version_2(tree: State) -> State:
    """Add the fields that format 2 lacks: the release that made it, and the thermostat's aim."""
    return tree | {
        "code": tree["code"] | {"release": None},
        "run": tree["run"] | {"hot_share": None},
    }


def _from_version_1(tree: State) -> State:
    """Convert format 1, which has no digests of code, and whose states must be rebuilt."""
    name, state, version = tree["strategy"]["name"], tree["strategy"]["state"], 1
    if name == "tempering":
        state, version = _tempering(state, tree["run"], tree["history"]["records"]), 2
    elif name == "population":
        state, version = state | {"beta": state["coldness"], "descending": False}, 2
    return tree | {
        "code": {"python": None, "parts": {}},
        "strategy": {"name": name, "version": version, "state": state},
        "engine": {"kind": None, "ranks": []},
    }


def _tempering(state: State, run: State, records: list[list[float]]) -> State:
    """Convert the saved state of parallel tempering from format 1."""
    tries, swaps, *moments = state["tallies"]
    sign = 1 if records[-1][2] == run["best_energy"] else -1
    sums = torch.zeros(
        3, 4, -(-run["chains"] // len(tries)), len(tries), 1, 1, dtype=torch.float64, device="cpu"
    )
    draws = 0 if state["tuning"] else int(moments[0].any())
    sums[:, 0, 0, :, 0, 0] = draws * torch.stack([moments[0], sign * moments[1], moments[2]])
    turn, origin = run["step"] // state["interval"], sign * state["origin"][:, None]
    return state | {
        "ladder": state["ladder"].tolist(),
        "turn": turn,
        "swap_step": (turn + 1) * state["interval"],
        "tries": tries.tolist(),
        "swaps": swaps.tolist(),
        "blocks": {"sums": sums, "origin": origin, "draws": draws, "length": 1},
    }
