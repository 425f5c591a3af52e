"""What a study found: its measures, its tidy table and its statistics."""

from __future__ import annotations

from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from torchopt.bayes.space.goal import SIGNS
from torchopt.runtime.errors import choose
from torchopt.studies.results import statistics
from torchopt.studies.results.measures import MEASURES, measure
from torchopt.studies.storage.folder import Chunk

if TYPE_CHECKING:
    import pandas as pd


class Comparison:
    """The measures of a study's chunks, and their statistics. `Results` adds the files."""

    def __init__(self, settings: dict[str, Any], chunks: list[Chunk]) -> None:
        chunks = sorted(chunks, key=lambda chunk: chunk.replicates.start)
        self.settings = settings
        self.labels: list[str] = [criterion["label"] for criterion in settings["criteria"]]
        self.record = {k: np.concatenate([c.record[k] for c in chunks]) for k in chunks[0].record}
        self.measures = measure(self.record, is_one_function="function" in settings)
        self._summaries: dict[tuple[str, int], pd.DataFrame] = {}
        origins = [{"format": "1"} | chunk.origin for chunk in chunks]
        self.origin = {
            key: ", ".join(dict.fromkeys(origin[key] for origin in origins))
            for key in sorted(origins[0])
        }

    @property
    def uses_budget(self) -> np.ndarray:
        """Which criteria choose differently for another budget, and so are compared only at it."""
        finishes = [criterion["last_step_ei"] for criterion in self.settings["criteria"]]
        return np.logical_or(self.record["reads_budget"].any(0), finishes)

    @cached_property
    def table(self) -> pd.DataFrame:
        """A table with one row for each criterion, replicate and evaluation."""
        import pandas as pd

        columns = {name: array.swapaxes(0, 1).ravel() for name, array in self._columns().items()}
        codes = np.arange(len(self.labels)).repeat(self.record["value"][:, 0].size)
        return pd.DataFrame({"criterion": pd.Categorical.from_codes(codes, self.labels)} | columns)

    def summary(self, measure: str = "regret", baseline: str | None = None) -> pd.DataFrame:
        """Return the statistics of a measure at every evaluation.

        Outcomes before the budget are not compared if either of the two criteria uses the budget.

        Args:
            measure: "regret", "regret_if_last", "distance", "ei_ratio", "seconds" or
                "model_seconds".
            baseline: The label of the criterion that the others are paired with; by default the
                first.

        Returns:
            A row for each criterion and evaluation, with the mean, the median, the paired
            difference, their 95% intervals, and the shares of wins, ties and losses.
        """
        choose("measure", measure, MEASURES)
        places = {label: place for place, label in enumerate(self.labels)}
        key = measure, 0 if baseline is None else choose("criterion", baseline, places)
        if key not in self._summaries:
            self._summaries[key] = self._summarize(*key)
        return self._summaries[key].copy()

    def compare(self, measure: str = "regret", baseline: str | None = None) -> pd.DataFrame:
        """Return the statistics of a measure at the budget.

        Args:
            measure: As for `summary`.
            baseline: As for `summary`.

        Returns:
            The rows of `summary` for the last evaluation, one for each criterion.
        """
        return self.summary(measure, baseline).xs(self.settings["budget"], level="evaluation")

    def _summarize(self, measure: str, base: int) -> pd.DataFrame:
        import pandas as pd

        _, better, is_outcome = MEASURES[measure]
        sample = self.measures[measure]
        paired = statistics.compare(sample, sample[:, [base]], better)
        for array in paired.values():
            array[base] = np.nan
            if is_outcome:
                array[self.uses_budget | self.uses_budget[base], :-1] = np.nan
        index = pd.MultiIndex.from_product(
            [self.labels, range(1, sample.shape[-1] + 1)], names=["criterion", "evaluation"]
        )
        columns = statistics.describe(sample) | paired
        return pd.DataFrame({name: array.ravel() for name, array in columns.items()}, index)

    def _columns(self) -> dict[str, np.ndarray]:
        """Return the columns of `table`, each as [replicates, criteria, budget]."""
        points, sign = self.record["point"], 1.0
        if function := self.settings.get("function"):
            low, high = np.array(function["bounds"]).T
            points, sign = low + points * (high - low), SIGNS[function["direction"]]
        values = sign * self.record["value"]
        counts = {
            "replicate": np.arange(len(values))[:, None, None],
            "evaluation": np.arange(values.shape[-1]) + 1,
        }
        return (
            {name: np.broadcast_to(count, values.shape) for name, count in counts.items()}
            | self.measures
            | {"fit_retries": self.record["retries"], "value": values}
            | ({"observed": sign * self.record["observed"]} if "observed" in self.record else {})
            | {f"x{axis + 1}": points[..., axis] for axis in range(points.shape[-1])}
        )
