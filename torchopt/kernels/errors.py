"""The error of a GPU kernel that cannot be relied on."""

from torchopt.runtime.errors import InputError


class KernelError(InputError):
    """A kernel does not compile for a card, cannot be launched on it, or disagrees with the CPU."""


class NotCachedError(KernelError):
    """A kernel is not on disk, and there is no time to compile it."""
