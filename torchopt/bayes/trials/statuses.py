"""The words that a table may use for the status of a run."""

import re

from torchopt.formats.text import fold

_WORDS = {
    "done": r"|done|ok|okay|good|valid|completed?|finished|success(ful)?|pass(ed)?",
    "failed": r"fail(ed|ure)?|error|crashed|aborted|invalid|excluded?|reject(ed)?|discard(ed)?",
    "lost": r"lost",
    "pending": r"pending|planned|queued|running|in progress|ongoing|to ?do|tbd",
}
_PATTERNS = {status: re.compile(words) for status, words in _WORDS.items()}


def status_of(cell: str) -> str | None:
    """Return the status that a cell's text stands for, if any. An empty cell means "done"."""
    word = fold(cell)
    return next((status for status, words in _PATTERNS.items() if words.fullmatch(word)), None)
