"""The simulated cards are one multiprocessor of an H100, and one of a T4."""

from typing import NamedTuple


class Card(NamedTuple):
    name: str
    major: int
    minor: int
    most_blocks: int
    shared_memory_per_multiprocessor: int
    multi_processor_count: int = 1
    total_memory: int = 4 << 30

    def resident_warps(self, registers, shared_bytes):
        """Count the one-warp blocks that fit. Each quarter multiprocessor has 16,384 registers."""
        by_registers = 4 * (16_384 // (32 * -(-registers // 8) * 8))
        by_memory = self.shared_memory_per_multiprocessor // max(shared_bytes, 1)
        return min(self.most_blocks, by_registers, by_memory)


CARDS = Card("a simulated H100", 9, 0, 32, 228 << 10), Card("a simulated T4", 7, 5, 16, 64 << 10)
