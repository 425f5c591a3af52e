"""Break a substitution cipher: find the key whose plain text has the likeliest quadgrams."""

import re

import numpy as np
import torch

import torchopt as to
from energies.annealers import (
    accepts,
    compiled,
    permutation,
    randint,
)
from torchopt.variables import Permutation

TUNED = (20, 3, 0)  # the hand-written annealer's first and last temperature, and its penalty


def instance(data, name="300"):
    """Return the log frequencies of quadgrams in Python's help, and a coded passage of it."""
    from pydoc_data.topics import topics

    text = re.sub("[^a-z]", "", "".join(topics.values()).lower())
    letters = np.frombuffer(text.encode(), np.uint8).astype(int) - ord("a")
    corpus, counts = letters[2000:], np.full((26,) * 4, 0.05)
    np.add.at(counts, (corpus[:-3], corpus[1:-2], corpus[2:-1], corpus[3:]), 1)
    coded = np.random.default_rng(0).permutation(26)[letters[1000 : 1000 + int(name)]]
    return np.log(counts / counts.sum()).astype(np.float32), coded


def model(quadgrams, coded):
    quadgrams, coded = torch.tensor(quadgrams), torch.tensor(coded)

    def likelihood(key):
        text = key[:, coded]
        return quadgrams[text[:, :-3], text[:, 1:-2], text[:, 2:-1], text[:, 3:]].sum(1)

    return to.Energy(likelihood, Permutation(26), maximize=True)


def by_hand(*instance):
    return anneal, *instance


@compiled
def anneal(steps, temperature, cooling, penalty, quadgrams, coded):
    key, value, best = permutation(26), -1e18, -1e18
    for _ in range(steps):
        temperature *= cooling
        i, j, total = randint(26), randint(26), 0.0
        key[i], key[j] = key[j], key[i]
        for k in range(len(coded) - 3):
            total += quadgrams[
                key[coded[k]], key[coded[k + 1]], key[coded[k + 2]], key[coded[k + 3]]
            ]
        if accepts(value - total, temperature):
            value, best = total, max(best, total)
        else:
            key[i], key[j] = key[j], key[i]
    return best
