"""Denoise an image of five grey levels under a Potts prior."""

import numpy as np
import torch
from scipy import ndimage

import torchopt as to
from energies.annealers import accepts, compiled, labels, randint
from torchopt.variables import Labels

TUNED = (1, 0.05, 0)  # the hand-written annealer's first and last temperature, and its penalty

LEVELS, NOISE = 5, 0.8


def instance(data, name="256"):
    """Return a noisy image of this width."""
    source, shape = np.random.default_rng(0), (int(name),) * 2
    field = ndimage.gaussian_filter(source.normal(size=shape), 10)
    clean = np.digitize(field, np.quantile(field, np.arange(1, LEVELS) / LEVELS))
    return (clean + NOISE * source.normal(size=shape),)


def model(noisy):
    noisy = torch.tensor(noisy).float()

    def energy(image):
        down, across = image[:, 1:] != image[:, :-1], image[..., 1:] != image[..., :-1]
        misfit = (image - noisy).square().sum((1, 2)) / (2 * NOISE**2)
        return misfit + down.sum((1, 2)) + across.sum((1, 2))

    return to.Energy(energy, Labels(noisy.shape, LEVELS))


def by_hand(noisy):
    return anneal, noisy


@compiled
def anneal(steps, temperature, cooling, penalty, noisy):
    """Sweep the pixels in order. A frame of -1 spares tests for the border."""
    width, precision = len(noisy), 1 / (2 * NOISE**2)
    framed = np.full((width + 2, width + 2), -1, np.int8)
    image = framed[1:-1, 1:-1]
    image[:] = labels(LEVELS, (width, width))
    for _ in range(max(steps // width**2, 1)):
        for y in range(1, width + 1):
            for x in range(1, width + 1):
                temperature *= cooling
                old, seen = framed[y, x], noisy[y - 1, x - 1]
                new = (old + 1 + randint(LEVELS - 1)) % LEVELS
                delta = precision * ((new - seen) ** 2 - (old - seen) ** 2)
                for other in framed[y - 1, x], framed[y + 1, x], framed[y, x - 1], framed[y, x + 1]:
                    delta += int(other == old) - int(other == new)
                if accepts(delta, temperature):
                    framed[y, x] = new
    edges = (image[1:] != image[:-1]).sum() + (image[:, 1:] != image[:, :-1]).sum()
    return precision * ((image - noisy) ** 2).sum() + edges
