"""A `Summary` gathers the main facts about one chain, for the text and the plot."""

import math
from dataclasses import dataclass
from typing import Any

from torch import Tensor

from torchopt.markov.analysis.doeblin import Doeblin
from torchopt.markov.analysis.structure import CommunicatingClass

LISTED = 12  # states or classes named in the text; `as_dict` has them all


@dataclass(frozen=True)
class Summary:
    """These are the main facts about a chain. `stationary` has a row for each closed class."""

    names: list[str]
    classes: list[CommunicatingClass]
    period: int
    reversible: bool
    spectral_gap: float
    doeblin: Doeblin | None
    epsilon: float
    mixing_time: float
    stationary: Tensor

    @property
    def closed(self) -> list[CommunicatingClass]:
        return [each for each in self.classes if each.closed]

    @property
    def obstacle(self) -> str | None:
        """Say why the chain does not forget its start, or return None if it does."""
        causes = [f"has {len(self.closed)} closed classes"] if len(self.closed) > 1 else []
        causes += [f"is periodic, with period {self.period}"] if self.period > 1 else []
        return "the chain " + " and ".join(causes) if causes else None

    def as_dict(self) -> dict[str, Any]:
        """Return all the facts in the types of JSON."""
        return {
            "states": self.names,
            "classes": [dict(vars(each)) for each in self.classes],
            "period": self.period,
            "reversible": self.reversible,
            "spectral_gap": self.spectral_gap,
            "doeblin": self.doeblin and self.doeblin._asdict() | {"c": self.doeblin.c.tolist()},
            "epsilon": self.epsilon,
            "mixing_time": None if self.mixing_time == math.inf else self.mixing_time,
            "stationary": self.stationary.tolist(),
        }

    def __str__(self) -> str:
        transient = len(self.names) - sum(len(each.states) for each in self.closed)
        plural = "s" * (transient != 1)
        classes = f"{len(self.closed):,} closed, {transient:,} transient state{plural}"
        rows = {
            "States": f"{len(self.names):,}",
            "Classes": "1 (irreducible)" if len(self.classes) == 1 else classes,
            "Period": "1 (aperiodic)" if self.period == 1 else f"{self.period}",
            "Reversible": "yes" if self.reversible else "no",
            "Spectral gap": f"{self.spectral_gap:.6g}",
            "Doeblin": self._doeblin_text(),
            "Mixing time": self._mixing_text(),
        }
        lines = [f"{label:<14}{text}" for label, text in rows.items()]
        for number, each in enumerate(self.closed[:LISTED]):
            title = f" of closed class {number + 1}" if len(self.closed) > 1 else ""
            lines += ["", f"Stationary law{title}", *self._law_lines(number, each.states)]
        if len(self.closed) > LISTED:
            lines += ["", f"and {len(self.closed) - LISTED:,} more closed classes"]
        return "\n".join(lines)

    def _doeblin_text(self) -> str:
        if self.doeblin is None:
            return f"none: {self.obstacle}"
        return f"l = {self.doeblin.l:,}, alpha = {self.doeblin.alpha:.6g}"

    def _mixing_text(self) -> str:
        if self.mixing_time == math.inf:
            return "never mixes" if self.obstacle else "beyond 1e307 steps"
        steps = f"{self.mixing_time:,}" if self.mixing_time < 1e12 else f"{self.mixing_time:.9g}"
        unit = "step" if self.mixing_time == 1 else "steps"
        return f"{steps} {unit} to within {self.epsilon:g}, from the worst start"

    def _law_lines(self, number: int, states: list[int]) -> list[str]:
        law = self.stationary[number].tolist()
        shown = states if len(states) <= LISTED else sorted(states, key=lambda s: -law[s])[:LISTED]
        width = max(len(self.names[state]) for state in shown)
        lines = [f"  {self.names[state]:<{width}}  {law[state]:.6g}" for state in shown]
        if len(states) > LISTED:
            lines.append(f"  and {len(states) - LISTED:,} states that are no likelier")
        return lines
