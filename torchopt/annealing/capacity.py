"""How many chains the ranks' devices suit, and how many they hold."""

from torch import Tensor

from torchopt.annealing.search import Search
from torchopt.runtime.devices import free_memory, require_memory
from torchopt.runtime.errors import InputError
from torchopt.runtime.ranks import Ranks


class Capacity:
    """Counts chains over all ranks. Each rank gets the same answers."""

    def __init__(self, search: Search, ranks: Ranks, example: Tensor) -> None:
        self._search, self._stepper, self._ranks = search, search.stepper, ranks
        self._bytes_per_chain = search.stepper.bytes_per_chain(example)

    def workers(self, mine: int | None = None) -> int:
        """Return how many work at once, given this rank's count; by default, the stepper's."""
        return self._over_ranks(mine or self._stepper.workers)

    def usual_chains(self) -> int:
        """Return the search's default number of chains, or as many as fit."""
        return min(self._over_ranks(self._search.chains), self.most_chains())

    def most_chains(self, extra_bytes: int = 0) -> int:
        """Return how many chains fit with room to spare, if each needs `extra_bytes` more."""
        room = free_memory(self._stepper.device) // 2
        return self._over_ranks(max(1, room // (self._bytes_per_chain + extra_bytes)))

    def share(self, chains: int) -> range:
        """Return this rank's part of `chains`, or refuse a number that does not fit."""
        ranks, device = self._ranks, self._stepper.device
        if chains < ranks.size:
            raise InputError(f"{chains} chains cannot be shared among {ranks.size} ranks")
        mine, fit = ranks.share(chains), free_memory(device) // self._bytes_per_chain * ranks.size
        job = f"a run of {chains:,} chains"
        require_memory(len(mine) * self._bytes_per_chain, device, job, f"{fit:,} chains would fit")
        return mine

    def _over_ranks(self, mine: int) -> int:
        return min(self._ranks.all_gather(mine)) * self._ranks.size
