"""The results in words: a table for the terminal, and one self-contained HTML page."""

from __future__ import annotations

import base64
import json
import math
from collections.abc import Iterator, Sequence
from html import escape
from importlib.resources import files
from pathlib import Path
from string import Template
from typing import TYPE_CHECKING, Any

import numpy as np

from torchopt.bayes.space.goal import SIGNS
from torchopt.formats.text import write_text
from torchopt.runtime.files import atomic_path
from torchopt.studies.results.comparison import Comparison
from torchopt.studies.results.statistics import CONFIDENCE

if TYPE_CHECKING:
    from matplotlib.figure import Figure

Rows = Sequence[Sequence[str]]


def comparison_as_text(results: Comparison) -> str:
    """Return the table of regrets at the budget, with a heading and any remarks."""
    rows = _comparison(results, "regret")
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    lines = [
        "  ".join([label.ljust(widths[0]), *map(str.rjust, cells, widths[1:])]).rstrip()
        for label, *cells in rows
    ]
    return "\n".join([_subject(results.settings), *lines, *_warnings(results)])


def write_report(folder: Path, results: Comparison, figures: dict[str, Figure]) -> None:
    """Write report.html, and the figures that it embeds."""
    (folder / "figures").mkdir(exist_ok=True)
    images = {}
    for name, figure in figures.items():
        with atomic_path(folder / "figures" / f"{name}.png") as scratch:
            figure.savefig(scratch, dpi=130)
            images[f"{name}_figure"] = base64.b64encode(scratch.read_bytes()).decode()
        with atomic_path(folder / "figures" / f"{name}.svg") as scratch:
            figure.savefig(scratch)
    page = Template(files(__package__).joinpath("report.html").read_text("utf-8")).substitute(
        images,
        subject=escape(_subject(results.settings)),
        verdicts="".join(f"<li>{escape(line)}</li>" for line in _verdicts(results)),
        warnings="".join(f'<p class="warning">{escape(line)}</p>' for line in _warnings(results)),
        regret=_table(_comparison(results, "regret")),
        distance=_table(_comparison(results, "distance")),
        costs=_table(_costs(results)),
        settings=_table([["setting", "value"], *_flattened(results.settings)]),
        origin=_table([["ran on", ""], *results.origin.items()]),
    )
    write_text(folder / "report.html", page)


def _subject(settings: dict[str, Any]) -> str:
    """Return a line that says what was run."""
    model, objective = settings["model"], settings.get("paths") or settings["function"]
    if "paths" in settings:
        scales = ", ".join(f"{scale:g}" for scale in dict.fromkeys(objective["lengthscale"]))
        name = f"{objective['dimensions']}-D {objective['kernel']} paths of length scale {scales}"
    else:
        name = f"{objective['name']} ({len(objective['bounds'])}-D)"
    name += f" with noise {objective['noise']:g}" if "noise" in objective else ""
    is_true = all(model[key] == objective.get(key) for key in ("kernel", "lengthscale"))
    kernel = "refitted" if model["refit"] else "known" if is_true else "misspecified"
    belief = f"model {model['name']}" if "name" in model else f"kernel {kernel}"
    size = f"{settings['replicates']:,} replicates of {settings['budget']} evaluations"
    size += f" in batches of {settings['batch']}" if "batch" in settings else ""
    return f"{size} on {name}, {belief}"


def _comparison(results: Comparison, measure: str) -> Rows:
    baseline = results.labels[0]
    header = ["criterion", f"mean {measure}", "median", f"less {baseline}"]
    rows = [[*header, f"{CONFIDENCE:.0%} interval", "wins", "ties", "losses"]]
    for label, row in results.compare(measure).iterrows():
        interval = [_number(row[end], "+.3g") for end in ("difference_low", "difference_high")]
        rows.append(
            [label, _number(row["mean"], "#.4g"), _number(row["median"], "#.4g")]
            + [_number(row["difference"], "+.3g"), " to ".join(filter(None, interval))]
            + [_number(row[share], ".1%") for share in ("wins", "ties", "losses")]
        )
    return rows


def _verdicts(results: Comparison) -> Iterator[str]:
    (baseline, base), *others = results.compare().iterrows()
    for label, row in others:
        if row["difference_low"] > 0 or row["difference_high"] < 0:
            way = "higher" if row["difference"] > 0 else "lower"
            share = f"{abs(row['difference']) / base['mean']:,.1%} " if base["mean"] > 0 else ""
            yield f"The mean regret of {label} is {share}{way} than that of {baseline}."
        else:
            yield f"This study cannot tell the mean regret of {label} from that of {baseline}."


def _warnings(results: Comparison) -> Iterator[str]:
    retries, values = results.record["retries"], results.record["value"]
    if retries.any():
        yield f"{np.count_nonzero(retries):,} fits were retried with a jitter."
    if results.settings["model"]["refit"] and "1" in results.origin["format"]:
        yield "Replicates stored in format 1 were fitted without the optimiser's warping."
    if failures := np.isnan(values).sum():
        yield f"{failures:,} evaluations gave no finite value, and counted as failures."
    if (function := results.settings.get("function")) is None:
        return
    found, stated = np.nanmax(values), results.record["maximum"][0]
    best = f"the best value found, {SIGNS[function['direction']] * found:.10g}"
    if function["optimum"] is None:
        yield f"No optimum is known, so regret is measured from {best}."
    elif found - stated > 1e-4 * max(abs(stated), np.nanmedian(np.abs(values - found))):
        yield f"The stated optimum was beaten, so regret is measured from {best}."
    if function["optimizers"] is None:
        yield "No optimiser is known, so distance is measured from the best point found."


def _costs(results: Comparison) -> Rows:
    header = ["criterion", "mean EI ratio", "ms a choice", "ms a model update", "failed fits"]
    rows, chosen = [header], slice(results.settings["initial_points"], None)
    for place, label in enumerate(results.labels):
        samples = [
            results.measures[name][:, place, chosen] * unit
            for name, unit in [("ei_ratio", 1), ("seconds", 1e3), ("model_seconds", 1e3)]
        ]
        means = [_number(sample.mean(), ".3g") if sample.size else "" for sample in samples]
        rows.append([label, *means, f"{np.count_nonzero(results.record['retries'][:, place]):,}"])
    return rows


def _flattened(settings: dict[str, Any]) -> Iterator[list[str]]:
    for key, value in settings.items():
        for part in value if key == "criteria" else [value]:
            items = part.items() if isinstance(part, dict) else [("", part)]
            pairs = [(k, json.dumps(v, ensure_ascii=False)) for k, v in items if v is not None]
            yield [key, ", ".join(f"{k} = {text}" if k else text for k, text in pairs)]


def _table(rows: Rows) -> str:
    lines = [
        "".join(f"<{tag}>{escape(cell)}</{tag}>" for cell in row)
        for tag, row in zip(["th"] + ["td"] * (len(rows) - 1), rows, strict=True)
    ]
    return "<table>\n" + "".join(f"<tr>{line}</tr>\n" for line in lines) + "</table>"


def _number(value: float, style: str) -> str:
    return "" if math.isnan(value) else format(value, style)
