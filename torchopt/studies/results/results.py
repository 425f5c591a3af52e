"""What a study found: its tidy table, its statistics, and the files that hold them."""

from __future__ import annotations

from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from torchopt.runtime.errors import InputError, choose
from torchopt.runtime.files import FilePath
from torchopt.studies.objectives.functions import SIGNS
from torchopt.studies.results import statistics
from torchopt.studies.results.measures import MEASURES, measure
from torchopt.studies.results.report import comparison_as_text, write_report
from torchopt.studies.storage.folder import Chunk, Folder
from torchopt.studies.storage.tables import write_by_criterion, write_frame

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.figure import Figure


class Results:
    """`measures[name]` is an array [replicates, criteria, budget], in the order of `labels`."""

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

    @classmethod
    def read(cls, path: FilePath) -> Results:
        """The results in the folder of a finished study."""
        folder = Folder(path)
        settings, chunks = folder.open(), folder.read()
        if (done := sum(len(chunk.replicates) for chunk in chunks)) < settings["replicates"]:
            cause = f"only {done:,} of {settings['replicates']:,} replicates are done"
            raise InputError(f"{cause}; run the study again to finish it", path)
        return cls(settings, chunks)

    @property
    def uses_budget(self) -> np.ndarray:
        """Which criteria act on the budget, so that their earlier regrets are not results."""
        finishes = [criterion["last_step_ei"] for criterion in self.settings["criteria"]]
        return np.logical_or(self.record["reads_budget"].any(0), finishes)

    @cached_property
    def table(self) -> pd.DataFrame:
        """One row for each criterion, replicate and evaluation."""
        import pandas as pd

        columns = {name: array.swapaxes(0, 1).ravel() for name, array in self._columns().items()}
        codes = np.arange(len(self.labels)).repeat(self.record["value"][:, 0].size)
        return pd.DataFrame({"criterion": pd.Categorical.from_codes(codes, self.labels)} | columns)

    def summary(self, measure: str = "regret", baseline: str | None = None) -> pd.DataFrame:
        """Statistics for each criterion and evaluation, paired with `baseline` or else the first.

        Outcomes before the budget are not compared if either of the two criteria uses the budget.
        """
        choose("measure", measure, MEASURES)
        places = {label: place for place, label in enumerate(self.labels)}
        key = measure, 0 if baseline is None else choose("criterion", baseline, places)
        if key not in self._summaries:
            self._summaries[key] = self._summarize(*key)
        return self._summaries[key].copy()

    def compare(self, measure: str = "regret", baseline: str | None = None) -> pd.DataFrame:
        """`summary` at the budget: one row for each criterion."""
        return self.summary(measure, baseline).xs(self.settings["budget"], level="evaluation")

    def plot(self) -> dict[str, Figure]:
        from torchopt.plots.study import plot_study

        return plot_study(self)

    def save(self, path: FilePath) -> None:
        """Write results.csv, summary.csv, figures/ and report.html into the folder `path`."""
        import pandas as pd

        folder = Path(path)
        folder.mkdir(parents=True, exist_ok=True)
        write_by_criterion(folder / "results.csv", self.labels, self._columns())
        summaries = {name: self.summary(name) for name in MEASURES}
        write_frame(folder / "summary.csv", pd.concat(summaries, names=["measure"]).reset_index())
        write_report(folder, self)

    def __repr__(self) -> str:
        return comparison_as_text(self)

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
        points, values = self.record["point"], self.record["value"]
        if function := self.settings.get("function"):
            low, high = np.array(function["bounds"]).T
            points, values = low + points * (high - low), values * SIGNS[function["direction"]]
        counts = {
            "replicate": np.arange(len(values))[:, None, None],
            "evaluation": np.arange(values.shape[-1]) + 1,
        }
        return (
            {name: np.broadcast_to(count, values.shape) for name, count in counts.items()}
            | self.measures
            | {"fit_retries": self.record["retries"], "value": values}
            | ({"observed": self.record["observed"]} if "observed" in self.record else {})
            | {f"x{axis + 1}": points[..., axis] for axis in range(points.shape[-1])}
        )
