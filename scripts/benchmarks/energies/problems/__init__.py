"""The benchmark's problems, one to a module.

A module has `instance(data)`, which reads or generates the data; `model(*instance)`, the problem as
a user would write it for torchopt; `by_hand(*instance)`, a Numba annealer and its arguments; and
`cp_sat(model, *instance)` where CP-SAT can express the problem.
"""

from importlib import import_module

# torchopt's defaults are developed on the first group alone.
GROUPS = {
    "tuning": [
        "colouring",
        "flow_shop",
        "routing",
        "roster",
        "set_cover",
        "knapsack",
        "placement",
        "time_windows",
        "labs",
        "wind_farm",
        "districts",
    ],
    "held_out": [
        "exams",
        "job_shop",
        "max_sat",
        "packing",
        "maximin",
        "potts",
        "machines",
        "sudoku",
        "cipher",
        "p_median",
        "d_optimal",
    ],
    # These were written last, and run once before any further tuning.
    "fresh": [
        "lot_sizing",
        "cluster",
        "bisection",
        "assignment",
        "linear_ordering",
        "magic_square",
    ],
}


def module(name):
    return import_module(f"{__name__}.{name}")


def load(name, data):
    """Return the `Energy` of the problem with this name. `data` is the folder of instances."""
    return module(name).model(*module(name).instance(data))
