"""Fit three overlapping peaks to a noisy spectrum, with a NumPy function and no first guess."""

import matplotlib.pyplot as plt
import numpy as np

import torchopt as to


def peaks(parameters, x):
    """Return three Gaussian curves, one a row, from a height, a centre and a width for each."""
    height, centre, width = parameters.reshape(3, 3).T[:, :, None]
    return height * np.exp(-0.5 * ((x - centre) / width) ** 2)


def squared_error(parameters, x, y):
    return np.sum((peaks(parameters, x).sum(0) - y) ** 2)


x = np.linspace(0, 10, 200)
truth = np.array([1.0, 4.0, 0.7, 0.6, 5.3, 0.4, 0.3, 6.2, 0.15])
y = peaks(truth, x).sum(0) + np.random.default_rng(0).normal(0, 0.02, len(x))

bounds = [(0, 2), (0, 10), (0.05, 3)] * 3
problem = to.Continuous(squared_error, bounds, batched=False, args=(x, y))
result = to.anneal(problem, evaluations=30_000, seed=0)
fitted = result.solution.numpy()

print(f"squared error {result.value:.4f}; the true peaks give {squared_error(truth, x, y):.4f}")
for height, centre, width in sorted(fitted.reshape(3, 3).tolist(), key=lambda peak: peak[1]):
    print(f"height {height:.2f}, centre {centre:.2f}, width {width:.2f}")

figure, axes = plt.subplots(figsize=(7, 4), layout="constrained")
axes.plot(x, y, ".", color="0.6", label="measured")
for curve in peaks(fitted, x):
    axes.fill_between(x, curve, alpha=0.35)
axes.plot(x, peaks(fitted, x).sum(0), color="black", label="fitted")
axes.set(xlabel="position", ylabel="intensity", title="Three overlapping peaks")
axes.legend()
figure.savefig("curve_fit.png", dpi=150)
