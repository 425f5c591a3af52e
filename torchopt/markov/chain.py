"""A `MarkovChain` holds a transition matrix, and answers exact questions about it."""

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
from torchopt.markov.linalg.laws import as_law, common_batch, state_numbers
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
    """A Markov chain on finitely many states, which can be analysed exactly.

    Row x of `P` is the law of the state that follows x. A method that returns a Python number for
    one chain returns a tensor for a batch. A state is given by its name, or by its position from 0
    where the names are not numbers. A tensor always holds positions.

    Args:
        P: The transition matrix `[n, n]`, dense or sparse, or a dense batch `[..., n, n]`. Rows
            that miss 1 only by the rounding of two or more decimals are rescaled.
        names: A name for each state. By default they are a DataFrame's labels.
        device: Where the work is done. By default it is where `P` is.

    Attributes:
        matrix: The checked matrix, as a float64 tensor or a SciPy sparse array.
        states: The number of states.
        names: The name of each state.
        batch_shape: The leading dimensions of `P`.

    Example:
        >>> chain = to.MarkovChain([[0.9, 0.1], [0.3, 0.7]], names=["dry", "wet"])
        >>> chain.stationary()
        tensor([0.7500, 0.2500], dtype=torch.float64)
        >>> chain.mixing_time(0.01)
        9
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
        if names is None:
            names = labels or range(self.states)
        self.names = names if isinstance(names, range) else list(names)
        if len(self.names) != self.states:
            raise InputError(f"expected {self.states} names, one a state, not {len(self.names)}")

    @classmethod
    def read(cls, path: FilePath, *, device: Device | None = None) -> "MarkovChain":
        """Read a chain from a CSV file.

        Args:
            path: A square table. The states take its labels, or are shown by numbers from 1.
            device: Where the work is done.
        """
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
        """Return one chain of a batch, or a smaller batch."""
        if not self.batch_shape:
            raise InputError("only a batch of chains can be indexed; the entries are in .matrix")
        members = self._offsets[index].squeeze(-1) // self.states
        return MarkovChain(
            self.matrix.reshape(-1, self.states, self.states)[members], names=self.names
        )

    def law(self, initial: Any, n: int) -> Tensor:
        """Return the law of the state after `n` steps.

        Args:
            initial: A state, a law or a batch of laws.
            n: The number of steps. Where a dense matrix fits, the cost grows as its logarithm.
        """
        return powers.law_after(self.matrix, self._law(initial).clone(), step_count("n", n))

    def stationary(self) -> Tensor:
        """Return the law π = πP, or `[k, n]` laws if the chain has k > 1 closed classes."""
        return self._stationary.clone()

    def classes(self) -> list[CommunicatingClass]:
        """Return the communicating classes, in the order of their first states."""
        if self.batch_shape:
            raise InputError("the chains of a batch have classes of their own: chain[i].classes()")
        return self._structure.classes()

    def period(self) -> Any:
        """Return the closed class's period, or the least common multiple if there are several."""
        return self._plain(self._by_chain(self._structure.chain_periods(self.states)))

    def is_irreducible(self) -> Any:
        """Return whether every state can reach every other."""
        return self._plain(self._irreducible)

    def is_ergodic(self) -> Any:
        """Return whether every start converges: there is one closed class, and it is aperiodic."""
        return self._plain(self._ergodic)

    def is_reversible(self, law: Any = None, *, rtol: float = 1e-6) -> Any:
        """Return whether detailed balance holds: μ(x) P(x, y) = μ(y) P(y, x).

        Args:
            law: The law μ. By default every stationary law is tested.
            rtol: The relative difference that is allowed between the two sides.
        """
        if law is None:
            return self._plain(self._reversible(rtol))
        weights = self._law(law, "law")
        if weights.shape[:-1] != self.batch_shape:
            raise InputError(f"expected one law a chain, but law's shape is {list(weights.shape)}")
        unbalanced = balance.unbalanced_states(self._graph, weights.cpu().numpy().ravel(), rtol)
        return self._plain(self._by_chain(~unbalanced.reshape(-1, self.states).any(1)))

    def spectral_gap(self) -> Any:
        """Return the absolute spectral gap 1 − abs(λ₂), which is 0 unless the chain is ergodic."""
        return self._plain(self._gap.clone())

    @cached_property
    def _gap(self) -> Tensor:
        symmetric = self._irreducible & self._reversible(1e-10)
        return spectral_gap(self.matrix, symmetric, self._ergodic)

    def doeblin(self, l: int | None = None) -> Doeblin | None:  # noqa: E741
        """Find the best constants in Doeblin's condition, Pˡ(x, y) ≥ α c(y).

        Args:
            l: The number of steps. By default it is the smallest for which the condition holds.

        Returns:
            The constants, or None if the chain is not ergodic. In a batch, such a chain has α = 0.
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
        """Return the total variation distance to the stationary law, from the worst start.

        Args:
            steps: The last step of the curve, which begins at step 0.
            every: The number of steps between its points.
        """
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
        """Return the fewest steps that bring every start close to the stationary law.

        The result is inf if no number of steps does, or if it is past 1e307. Past about 1e12 only
        the leading digits are right.

        Args:
            epsilon: The total variation distance that counts as close.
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
        if self.batch_shape:
            return steps
        return int(steps) if steps.isfinite() else math.inf

    def hitting_times(self, targets: Any) -> Tensor:
        """Return the mean number of steps from each state to the first target that it reaches.

        The result is inf for a state from which the chain may never reach one.

        Args:
            targets: A state, several states, or a boolean for each state.
        """
        if self.batch_shape:
            times = [self[index].hitting_times(targets) for index in np.ndindex(self.batch_shape)]
            return torch.stack(times).view(*self.batch_shape, -1)
        if getattr(targets, "dtype", None) == np.dtype(bool):
            targets = aligned("targets", targets, self.names)
        names = range(self.states) if isinstance(targets, Tensor) else self.names
        listed = targets.tolist() if hasattr(targets, "tolist") else targets
        listed = [listed] if isinstance(listed, str | Real) else list(listed)
        if len(listed) == self.states and all(isinstance(x, bool | np.bool_) for x in listed):
            listed, names = np.flatnonzero(listed).tolist(), range(self.states)
        marked = np.zeros(self.states, bool)
        marked[state_numbers("a target", listed, names)] = True
        return hitting.hitting_times(self._graph, marked, self.device)

    def absorption_probabilities(self) -> Tensor:
        """Return each state's chance of ending in each of the k closed classes, as `[n, k]`."""
        if self.batch_shape:
            raise InputError("the chains of a batch have classes of their own: use chain[i]")
        return hitting.absorption_probabilities(self._structure, self.device)

    def path_probability(self, path: Any, initial: Any = None, *, log: bool = False) -> Tensor:
        """Return the probability that the chain follows a path.

        Args:
            path: A list of states, or a tensor `[..., paths, length]` such as `simulate` returns.
            initial: The state or law that the chain starts from. By default the probability is
                conditional on the path's first state.
            log: Whether to return the logarithm.
        """
        if not isinstance(path, Tensor) and not isinstance(self.names, range):
            states = np.asarray(path, dtype=object)
            path = np.reshape(state_numbers("path", states.ravel(), self.names), states.shape)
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
            firsts = paths[..., 0].expand(*batch, -1)
            total = total + law.expand(*batch, -1).gather(-1, firsts).log()
        total = total[..., 0] if given.ndim == 1 else total
        return total if log else total.exp()

    def simulate(
        self, initial: Any, steps: int, *, paths: int = 1, seed: int | None = None
    ) -> Tensor:
        """Draw random paths of the chain.

        Args:
            initial: The first state, or the law that it is drawn from.
            steps: The number of steps in a path.
            paths: The number of paths.
            seed: A number that makes the paths repeatable.

        Returns:
            The positions of the states, as `[..., paths, steps + 1]`.
        """
        steps, paths = whole_number("steps", steps, 0), whole_number("paths", paths, 1)
        law = self._law(initial)
        states = math.prod(law.shape[:-1]) * paths * (steps + 1)
        require_memory(16.0 * states, self.device, f"simulating {states:,} states", "ask for fewer")
        stream = generator(resolve_seed(seed), device=self.device)
        starts = draw_states(law, paths, stream) + self._offsets
        walked = walk(self._graph, starts.flatten(), steps, stream).view(*starts.shape, -1)
        return walked.sub_(self._offsets[..., None]) if self.batch_shape else walked

    def summary(self, epsilon: float = 0.25) -> Summary:
        """Gather the classes, period, gap, Doeblin's constants, mixing time and laws, to print.

        Args:
            epsilon: The total variation distance at which the chain counts as mixed.
        """
        return Summary(
            names=[str(name) for name in self.names],
            classes=self.classes(),
            epsilon=epsilon,
            mixing_time=self.mixing_time(epsilon),
            period=self.period(),
            reversible=self.is_reversible(),
            spectral_gap=self.spectral_gap(),
            doeblin=self.doeblin(),
            stationary=self.stationary().reshape(-1, self.states).cpu(),
        )

    def plot(self, steps: int | None = None) -> "Figure":
        """Draw the distance to the stationary law beside Doeblin's bound, and the law itself.

        Args:
            steps: The last step to draw. By default it is four mixing times.
        """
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
        """Return where each chain's states begin in the graph of the batch, as `[..., 1]`."""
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
