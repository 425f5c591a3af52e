"""Roster twelve nurses for four weeks, with rules that must hold and wishes that should."""

import torch
from matplotlib.colors import ListedColormap
from matplotlib.figure import Figure

import torchopt as to
from torchopt.variables import Arrangement

NURSES, DAYS = 12, 28
OFF, EARLY, LATE, NIGHT = range(4)
wishes_off = torch.rand(NURSES, DAYS, generator=torch.Generator().manual_seed(0)) < 0.2


def cost(shifts):  # [chains, nurses, days] -> [chains]
    ignored = ((shifts != OFF) & wishes_off).sum((1, 2))
    changes = (shifts[..., 1:] != shifts[..., :-1]).sum((1, 2))
    return 5 * ignored + changes


# Each day's column is some order of these shifts, so the right staff needs no constraint.
day = torch.tensor([EARLY] * 3 + [LATE] * 3 + [NIGHT] * 2 + [OFF] * 4)
problem = to.Energy(
    cost,
    Arrangement(day[:, None].expand(-1, DAYS), dim=0),
    constraints={
        "rest after a night": lambda s: (s[..., :-1] == NIGHT) & (s[..., 1:] == EARLY),
        "five days in a row at most": lambda s: (s != OFF).unfold(2, 6, 1).all(3),
        "nineteen shifts at most": lambda s: (s != OFF).sum(2) - 19,
    },
)
result = to.anneal(problem, steps=2_000_000, chains=2, seed=0)
print(result)

figure = Figure(figsize=(9, 4), layout="constrained")
axes = figure.add_subplot(
    xlabel="Day", ylabel="Nurse", title="A roster. Dots: a wish for a day off"
)
colours = ListedColormap(["white", "#f0c05a", "#69a7ce", "#2b3a67"])
image = axes.imshow(result.solution.numpy(), cmap=colours, vmin=-0.5, vmax=3.5)
axes.scatter(*wishes_off.T.nonzero().T, color="#c0392b", s=10)
figure.colorbar(image, shrink=0.6).set_ticks(range(4), labels=["Off", "Early", "Late", "Night"])
figure.savefig("roster.png", dpi=130)
