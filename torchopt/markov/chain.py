"""A finite Markov chain, and all that can be computed exactly about it."""

import math
from collections.abc import Sequence
from functools import cached_property
from numbers import Real
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from scipy import sparse
from torch import Tensor

from torchopt.formats.tables import read_table
from torchopt.formats.tables.matrices import find_square, not_square
from torchopt.markov.analysis import balance, hitting, mixing
from torchopt.markov.analysis.doeblin import Doeblin, best_minorant, smallest_length
from torchopt.markov.analysis.paths import draw_states, log_transitions, walk
from torchopt.markov.analysis.spectrum import spectral_gap
from torchopt.markov.analysis.stationary import stationary_laws
from torchopt.markov.analysis.structure import CommunicatingClass, Structure
from torchopt.markov.linalg import matrices, powers
from torchopt.markov.linalg.elimination import eliminate_in_blocks
from torchopt.markov.linalg.laws import as_law, common_batch, state_number
from torchopt.markov.linalg.powers import step_count
from torchopt.markov.summary import Summary
from torchopt.runtime.arrays import aligned, as_doubles, as_square, square_labels
from torchopt.runtime.devices import Device, require_memory
from torchopt.runtime.errors import InputError, whole_number
from torchopt.runtime.files import FilePath
from torchopt.runtime.seeds import generator, resolve_seed

if TYPE_CHECKING:
    from matplotlib.figure import Figure


class MarkovChain:
    """The chain whose row x of `P` is the law of the state after x.

    `P` is `[n, n]`, dense or sparse, or a dense batch `[..., n, n]`. Work is on `device`, by
    default the one that `P` is on. What is a Python number for one chain is a tensor for a batch.
    Rows that miss 1 only by the rounding of two or more decimals are rescaled.
    """

    def __init__(
        self, P: Any, *, names: Sequence[Any] | None = None, device: Device | None = None
    ) -> None:
        labels = square_labels(P)
        if names is not None and labels and set(map(str, names)) == set(map(str, labels)):
            P = as_square("P", P, labels=names)[0]
        self.device = matrices.home_device(P, device)
        self.matrix = matrices.transition_matrix(P, self.device)
        self.states: int = self.matrix.shape[-1]
        self.batch_shape = torch.Size(self.matrix.shape[:-2])
        self.names = (labels or range(self.states)) if names is None else list(names)
        if len(self.names) != self.states:
            raise InputError(f"expected {self.states} names, one a state, not {len(self.names)}")

    @classmethod
    def read(cls, path: FilePath, *, device: Device | None = None) -> "MarkovChain":
        """The chain in a CSV file. States take the file's labels, or else numbers from 1."""
        table = read_table(path)
        if (square := find_square(table)) is None:
            raise not_square(table, "a square transition matrix")
        try:
            names = square.labels or range(1, len(square.columns) + 1)
            return cls(square.numbers(), names=names, device=device)
        except matrices.RowError as error:
            column = None if error.column is None else square.columns[error.column]
            cause = f"row {error.row + 1} {error.fault}"
            raise square.table.error(cause, error.row, column) from None

    def __repr__(self) -> str:
        layout = "dense" if isinstance(self.matrix, Tensor) else "sparse"
        batch = f", batch {list(self.batch_shape)}" if self.batch_shape else ""
        return f"MarkovChain({self.states:,} states, {layout}{batch}, on {self.device})"

    def __getitem__(self, index: Any) -> "MarkovChain":
        """One chain, or some, of a batch."""
        if not self.batch_shape:
            raise InputError("only a batch of chains can be indexed; the entries are in .matrix")
        members = self._offsets[index].squeeze(-1) // self.states
        return MarkovChain(
            self.matrix.reshape(-1, self.states, self.states)[members], names=self.names
        )

    def law(self, initial: Any, n: int) -> Tensor:
        """The law after `n` steps from `initial`: a state, a law or a batch of laws.

        Where a dense matrix fits, a large `n` costs only its logarithm.
        """
        return powers.law_after(self.matrix, self._law(initial).clone(), step_count("n", n))

    def stationary(self) -> Tensor:
        """The law π = πP. A chain with k > 1 closed classes has one for each, as `[k, n]`."""
        return self._stationary.clone()

    def classes(self) -> list[CommunicatingClass]:
        """The communicating classes, in order of their first state."""
        if self.batch_shape:
            raise InputError("the chains of a batch have classes of their own: chain[i].classes()")
        return self._structure.classes()

    def period(self) -> Any:
        """The period of the closed class, or the least common multiple if there are several."""
        return self._plain(self._by_chain(self._structure.chain_periods(self.states)))

    def is_irreducible(self) -> Any:
        return self._plain(self._irreducible)

    def is_ergodic(self) -> Any:
        """Whether there is one closed class and it is aperiodic, so that every start converges."""
        return self._plain(self._ergodic)

    def is_reversible(self, law: Any = None, *, rtol: float = 1e-6) -> Any:
        """Whether μ(x) P(x, y) = μ(y) P(y, x), for μ = `law` or else every stationary law."""
        if law is None:
            return self._plain(self._reversible(rtol))
        weights = self._law(law, "law")
        if weights.shape[:-1] != self.batch_shape:
            raise InputError(f"expected one law a chain, but law's shape is {list(weights.shape)}")
        unbalanced = balance.unbalanced_states(self._graph, weights.cpu().numpy().ravel(), rtol)
        return self._plain(self._by_chain(~unbalanced.reshape(-1, self.states).any(1)))

    def spectral_gap(self) -> Any:
        """1 − |λ₂|, the absolute gap; 0 unless the chain is ergodic."""
        return self._plain(self._gap.clone())

    @cached_property
    def _gap(self) -> Tensor:
        symmetric = self._irreducible & self._reversible(1e-10)
        return spectral_gap(self.matrix, symmetric, self._ergodic)

    def doeblin(self, l: int | None = None) -> Doeblin | None:  # noqa: E741
        """The best α and c for `l`, by default the smallest that has any.

        None if the chain is not ergodic; in a batch, such members have α = 0.
        """
        matrix = self._dense(4, "finding Doeblin's constants for")
        if not self.batch_shape and not self._ergodic:
            return None
        if l is None:
            lengths = smallest_length(matrix, self._ergodic)
        else:
            lengths = torch.full(self.batch_shape, whole_number("l", l, 1), device=self.device)
        alpha, c = best_minorant(matrix, lengths)
        return Doeblin(self._plain(lengths), self._plain(alpha), c)

    def distance_curve(self, steps: int, every: int = 1) -> Tensor:
        """max over x of ‖Pⁿ(x, ·) − π‖, for n = 0, `every`, 2 `every`, ... up to `steps`."""
        steps, every = step_count("steps", steps), step_count("every", every, 1)
        if steps // every > mixing.MOST_POINTS:
            raise InputError(f"a curve has at most {mixing.MOST_POINTS:,} points; raise every=")
        matrix = self._dense(5, "the distance curve of")
        if self._stationary.ndim == matrix.ndim:
            raise InputError(
                f"the chain has {len(self._stationary)} closed classes, "
                "so there is no one stationary law to measure a distance from"
            )
        power = stride = powers.matrix_power(matrix, every)
        if every == 1 and not isinstance(self.matrix, Tensor):
            stride = matrices.sparse_tensor(self.matrix, self.device)
        return mixing.distance_curve(power, stride, self._stationary, steps // every)

    def mixing_time(self, epsilon: float = 0.25) -> Any:
        """The fewest steps that bring every start within `epsilon` of π; inf if none do.

        Past about 1e12 steps only the leading digits are right, and past 1e307 it is inf.
        """
        if not mixing.FINEST <= epsilon < 1:
            raise InputError(f"epsilon must be from {mixing.FINEST} to below 1, not {epsilon}")
        steps = torch.full(self.batch_shape, math.inf, dtype=torch.float64, device=self.device)
        ergodic = self._dense(6, "the mixing time of")[self._ergodic]
        if len(ergodic):
            laws = (self if self._ergodic.all() else self[self._ergodic])._stationary
            steps[self._ergodic] = mixing.mixing_times(
                ergodic, laws.reshape(-1, self.states), epsilon
            )
        return steps if self.batch_shape else int(steps) if steps.isfinite() else math.inf

    def hitting_times(self, targets: Any) -> Tensor:
        """The mean steps from each state to the first of `targets`; inf if it may never get there.

        `targets` is a state, several, or a boolean for each state.
        """
        if self.batch_shape:
            times = [self[index].hitting_times(targets) for index in np.ndindex(self.batch_shape)]
            return torch.stack(times).view(*self.batch_shape, -1)
        if getattr(targets, "dtype", None) == np.dtype(bool):
            targets = aligned("targets", targets, self.names)
        listed = targets.tolist() if hasattr(targets, "tolist") else targets
        listed = [listed] if isinstance(listed, str | Real) else list(listed)
        if len(listed) == self.states and all(isinstance(x, bool | np.bool_) for x in listed):
            listed = np.flatnonzero(listed).tolist()
        marked = np.zeros(self.states, bool)
        marked[[state_number("a target", state, self.names) for state in listed]] = True
        return hitting.hitting_times(self._graph, marked, self.device)

    def absorption_probabilities(self) -> Tensor:
        """`[n, k]`: from each state, the chance of ending in each of the k closed classes."""
        if self.batch_shape:
            raise InputError("the chains of a batch have classes of their own: use chain[i]")
        return hitting.absorption_probabilities(self._structure, self.device)

    def path_probability(self, path: Any, initial: Any = None, *, log: bool = False) -> Tensor:
        """The probability of the states `path`, given its first, or else from the law `initial`.

        `path` may be `[..., paths, length]`, as `simulate` returns it.
        """
        given = as_doubles("path", path, self.device)
        valid = (given >= 0) & (given < self.states) & (given == given.round())
        if given.ndim == 0 or given.numel() == 0 or not valid.all():
            raise InputError(f"a path must list states from 0 to {self.states - 1}")
        paths = torch.atleast_2d(given.long())
        common_batch(paths.shape[:-2], self.batch_shape)
        total = log_transitions(self._graph, paths + self._offsets[..., None])
        if initial is not None:
            law = self._law(initial)
            batch = common_batch(law.shape[:-1], total.shape[:-1])
            total = (
                total + law.expand(*batch, -1).gather(-1, paths[..., 0].expand(*batch, -1)).log()
            )
        total = total[..., 0] if given.ndim == 1 else total
        return total if log else total.exp()

    def simulate(
        self, initial: Any, steps: int, *, paths: int = 1, seed: int | None = None
    ) -> Tensor:
        """`[..., paths, steps + 1]` states, the first drawn from `initial`: a state or a law."""
        steps, paths = whole_number("steps", steps, 0), whole_number("paths", paths, 1)
        law = self._law(initial)
        states = math.prod(law.shape[:-1]) * paths * (steps + 1)
        require_memory(16.0 * states, self.device, f"simulating {states:,} states", "ask for fewer")
        stream = generator(resolve_seed(seed), device=self.device)
        starts = draw_states(law, paths, stream) + self._offsets
        walked = walk(self._graph, starts.flatten(), steps, stream).view(*starts.shape, -1)
        return walked.sub_(self._offsets[..., None]) if self.batch_shape else walked

    def summary(self, epsilon: float = 0.25) -> Summary:
        """The classes, period, gap, Doeblin's constants, mixing time and laws; fit to print."""
        return Summary.of(self, epsilon)

    def plot(self, steps: int | None = None) -> "Figure":
        """The worst-start distance beside Doeblin's bound, and the stationary law."""
        from torchopt.plots.markov import plot_chain

        return plot_chain(self, self.summary(), steps)

    @cached_property
    def _graph(self) -> sparse.csr_array:
        return matrices.as_graph(self.matrix)

    @cached_property
    def _structure(self) -> Structure:
        return Structure(self._graph)

    @cached_property
    def _offsets(self) -> Tensor:
        """`[..., 1]`: where each chain's states begin in the graph of the batch."""
        members = torch.arange(self.batch_shape.numel(), device=self.device)
        return members.view(*self.batch_shape, 1) * self.states

    @cached_property
    def _irreducible(self) -> Tensor:
        return self._by_chain(np.bincount(self._structure.firsts // self.states) == 1)

    @cached_property
    def _ergodic(self) -> Tensor:
        single = self._structure.closed_counts(self.states) == 1
        return self._by_chain(single & (self._structure.chain_periods(self.states) == 1))

    @cached_property
    def _stationary(self) -> Tensor:
        if isinstance(self.matrix, Tensor):
            laws, trusted = eliminate_in_blocks(self._dense(2, "the stationary law of"))
            if self.batch_shape or trusted:
                for index in map(tuple, (~trusted).nonzero().tolist()):
                    if (law := self[index]._stationary).ndim > 1:
                        raise InputError(
                            f"chain {list(index)} of the batch has {len(law)} closed classes; "
                            f"chain{list(index)}.stationary() gives a law for each"
                        )
                    laws[index] = law
                return laws
        return stationary_laws(self._structure, self.device).squeeze(0)

    def _reversible(self, rtol: float) -> Tensor:
        structure = self._structure
        _, unbalanced = balance.balancing_weights(self._graph, structure.firsts, rtol)
        unbalanced &= structure.closed[structure.labels]
        return self._by_chain(~unbalanced.reshape(-1, self.states).any(1))

    def _law(self, law: Any, name: str = "initial") -> Tensor:
        checked = as_law(law, self.names, self.device, name)
        return checked.expand(*common_batch(checked.shape[:-1], self.batch_shape), -1)

    def _dense(self, copies: int, job: str) -> Tensor:
        return matrices.dense(self.matrix, self.device, copies, job)

    def _by_chain(self, values: Any) -> Tensor:
        return torch.from_numpy(values).to(self.device).reshape(self.batch_shape)

    def _plain(self, values: Tensor) -> Any:
        return values.clone() if self.batch_shape else values.item()
