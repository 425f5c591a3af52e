"""Eliminate the variables that one huge coefficient decides.

If one of a spin's terms outweighs all its others together, every optimum satisfies that term. A
bias then fixes the spin, and a coupling ties it to a neighbour. Single flips could never turn such
a tied pair over at the temperatures that the other variables need, but they can turn the one
variable that stands for both.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from torchopt.problems.binary.form import QuadraticForm, symmetrised
from torchopt.problems.binary.terms import row_blocks

# Times the median of the variables' largest terms. Annealing copes with smaller ones, and users
# may want the states that break them among their runners-up.
HUGE = 8
MOST_PASSES = 16  # each may uncover more, as at the ends of a path of huge couplings
MOST_ENTRIES = 2**23  # that all passes together rewrite, unless one alone has more


class Substitution(NamedTuple):
    """Variable i equals `inverted[i]` xor the bit `sources[i]` of a smaller form.

    The source of a fixed variable is -1, which stands for a clear bit. Bit k of the smaller form is
    the variable `kept[k]`.
    """

    sources: NDArray[np.int64]
    inverted: NDArray[np.bool_]
    kept: NDArray[np.int64]


def presolve(form: QuadraticForm) -> tuple[QuadraticForm, Substitution | None]:
    """Return a form without the decided variables, and the substitution that restores them."""
    total, entries = None, form.couplings.size + len(form.linear)
    for _ in range(min(MOST_ENTRIES // entries + 1, MOST_PASSES)):
        if (step := _decided_variables(form)) is None:
            break
        form = _substituted(form, step)
        total = step if total is None else _composed(total, step)
    return form, total


def _decided_variables(form: QuadraticForm) -> Substitution | None:
    """Find the variables that one term decides, and return the substitution that removes them."""
    size, biases = len(form.linear), form.biases()
    couplings = _largest_couplings(form) / 2  # what they add to a flip's cost, as the biases do
    largest = np.maximum(couplings, abs(biases))
    others = form.row_norms / 2 + abs(biases) - largest
    typical = np.median(largest[largest > 0]) if largest.any() else 0.0
    decided = np.flatnonzero(largest > np.maximum(others * (1 + 1e-9), HUGE * typical))
    if not len(decided):
        return None

    # Each follows a leader. The fixed ones follow an extra variable, which is always clear.
    rows = sparse.csr_array(form.couplings[decided])
    partners = np.ravel(abs(rows).argmax(1))
    is_fixed = abs(biases[decided]) > couplings[decided]
    leaders, inverted = np.arange(size + 1), np.zeros(size + 1, bool)
    leaders[decided] = np.where(is_fixed, size, partners)
    repels = rows[np.arange(len(decided)), partners] > 0
    inverted[decided] = np.where(is_fixed, biases[decided] < 0, repels)
    return _following(leaders, inverted)


def _following(leaders: NDArray[np.int64], inverted: NDArray[np.bool_]) -> Substitution:
    """Express each variable by the one that it finally follows. The last is a constant 0."""
    size, variables = len(leaders) - 1, np.arange(len(leaders))
    # Of two that follow each other, the first leads. There is no longer cycle.
    kept = np.flatnonzero((leaders[leaders] == variables) & (leaders >= variables))
    leaders[kept], inverted[kept] = kept, False
    while (leaders[leaders] != leaders).any():
        leaders, inverted = leaders[leaders], inverted ^ inverted[leaders]
    sources = np.where(leaders == size, -1, np.searchsorted(kept, leaders))
    return Substitution(sources[:-1], inverted[:-1], kept[:-1])


def _largest_couplings(form: QuadraticForm) -> NDArray[np.float64]:
    couplings = form.couplings
    if form.is_dense:
        return np.concatenate([abs(couplings[some]).max(1) for some in row_blocks(couplings)])
    return abs(couplings).max(1).toarray().ravel()


def _substituted(form: QuadraticForm, step: Substitution) -> QuadraticForm:
    """Apply a substitution to a form, and return the form in the variables that are left."""
    free, base = np.flatnonzero(step.sources >= 0), step.inverted.astype(np.float64)
    entries = 1 - 2 * base[free], (free, step.sources[free])
    spread = sparse.csr_array(entries, (len(base), len(step.kept)))
    pull, couplings = form.couplings @ base, spread.T @ form.couplings @ spread
    linear = spread.T @ (form.linear + pull) + couplings.diagonal() / 2
    offset = form.offset + float(base @ (form.linear + pull / 2))
    return QuadraticForm(symmetrised(couplings, 0.5), linear, offset)


def _composed(first: Substitution, then: Substitution) -> Substitution:
    sources, inverted = np.append(then.sources, -1), np.append(then.inverted, False)
    return Substitution(
        sources[first.sources], first.inverted ^ inverted[first.sources], first.kept[then.kept]
    )
