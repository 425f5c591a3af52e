"""Locate the phase transition of the two-dimensional Ising model, at about T = 2.269."""

import numpy as np

import torchopt as to

SIDE = 24
bonds = {
    ((row, column), neighbour): -1
    for row in range(SIDE)
    for column in range(SIDE)
    for neighbour in [((row + 1) % SIDE, column), (row, (column + 1) % SIDE)]
}
observables = {
    "|m|": lambda spins: spins.sum(1).abs() / SIDE**2,
    "m²": lambda spins: (spins.sum(1) / SIDE**2) ** 2,
}
temperatures = np.linspace(1.7, 3.2, 16)

averages = to.sample(
    to.Ising(bonds), temperatures, 500, observables=observables, chains=12, thin=8 * SIDE**2, seed=0
)
print(averages)

susceptibility, error = averages.derived(
    lambda mean: SIDE**2 * (mean["m²"] - mean["|m|"] ** 2) / mean["temperature"]
)
peak = susceptibility.argmax()
print(
    f"The susceptibility peaks at T = {temperatures[peak]:.2f}, "
    f"where it is {susceptibility[peak]:.1f} ± {error[peak]:.1f}"
)

figure = averages.plot()
for axes in figure.axes:
    axes.axvline(2 / np.log(1 + np.sqrt(2)), color="grey", linestyle=":")
figure.suptitle(f"{SIDE} × {SIDE} Ising spins. Dotted: Onsager's critical temperature")
figure.savefig("ising_transition.png", dpi=130)
