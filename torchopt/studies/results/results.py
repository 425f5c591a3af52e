"""A study's results, with the figures and the files that show them."""

from pathlib import Path
from typing import TYPE_CHECKING

from torchopt.runtime.errors import InputError
from torchopt.runtime.files import FilePath
from torchopt.studies.results.comparison import Comparison
from torchopt.studies.results.measures import MEASURES
from torchopt.studies.results.report import comparison_as_text, write_report
from torchopt.studies.storage.folder import Folder, count_replicates
from torchopt.studies.storage.tables import write_by_criterion, write_frame

if TYPE_CHECKING:
    from matplotlib.figure import Figure


class Results(Comparison):
    """What `run_study` returns. Printing it gives the comparison at the budget.

    Args:
        chunks: The replicates' records, in the groups in which `run_study` made them.

    Attributes:
        labels: The criteria's labels, in their order.
        measures: An array [replicates, criteria, budget] for each measure, such as "regret".
        settings: The study's settings, with the defaults filled in.
        origin: The devices and the versions that ran it.
    """

    @classmethod
    def read(cls, path: FilePath) -> "Results":
        """Read the results of a finished study.

        Args:
            path: The folder that `run_study` was given as `out`.

        Returns:
            The results.
        """
        folder = Folder(path)
        settings, chunks = folder.open(), folder.read()
        if (done := count_replicates(chunks)) < settings["replicates"]:
            cause = f"only {done:,} of {settings['replicates']:,} replicates are done"
            raise InputError(f"{cause}; run the study again to finish it", path)
        return cls(settings, chunks)

    def plot(self) -> dict[str, "Figure"]:
        """Draw the report's figures.

        Returns:
            The Matplotlib figures "comparison", "regret", "distance" and "choices".
        """
        from torchopt.plots.study import plot_study

        return plot_study(self)

    def save(self, path: FilePath) -> None:
        """Write results.csv, summary.csv, figures/ and report.html.

        Args:
            path: The folder to write them in.
        """
        import pandas as pd

        folder = Path(path)
        folder.mkdir(parents=True, exist_ok=True)
        write_by_criterion(folder / "results.csv", self.labels, self._columns())
        summaries = {name: self.summary(name) for name in MEASURES}
        write_frame(folder / "summary.csv", pd.concat(summaries, names=["measure"]).reset_index())
        write_report(folder, self, self.plot())

    def __repr__(self) -> str:
        return comparison_as_text(self)
