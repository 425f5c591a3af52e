"""Reading a sheet's runs and their space, which a space file gives or the values imply."""

import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from torchopt.bayes.space import Categorical, Parameter, Point, Real, Space, spanning
from torchopt.bayes.trials.file_rows import only_runs, read_choice, read_points
from torchopt.formats.tables import Table
from torchopt.formats.tables.cells import is_percent, read_choices, read_numbers
from torchopt.formats.tables.layout import summary_row
from torchopt.formats.text import fold
from torchopt.runtime.errors import InputError
from torchopt.runtime.files import FilePath
from torchopt.sheets.aims import Aims, number_like
from torchopt.sheets.inference import infer_space
from torchopt.sheets.mixtures import find_parts_of_a_whole, percentages
from torchopt.sheets.space_file import read_space
from torchopt.sheets.tables import Tables, has_column

_STATISTIC = re.compile(r"(mean|median|min(imum)?|max(imum)?|best|sum|sd|std|stdev|count)\.?:?")
_DESCRIBE = "describe the parameters with --space, or list --candidates"


@dataclass(frozen=True)
class Roles:
    """What the command's options say about the columns, as they were typed."""

    parameters: Sequence[str] = ()
    choices: Sequence[str] = ()
    fix: Sequence[str] = ()
    shared: Sequence[str] = ()
    ignore: Sequence[str] = ()
    space: FilePath | None = None


@dataclass
class Sheet:
    """The runs, and what may be tried next.

    Attributes:
        tables: The rows that are runs, and any candidates.
        space: The parameters, under the names of their columns.
        fixed: The values that the new rows must have.
        shared: The parameters that the new rows must share.
        remarks: What was inferred, and what the user should look at.
    """

    tables: Tables
    space: Space
    fixed: Point = field(default_factory=dict)
    shared: list[str] = field(default_factory=list)
    remarks: list[str] = field(default_factory=list)


def read_sheet(tables: Tables, aims: Aims, roles: Roles) -> Sheet:
    """Give each column the role that the options name, and find the space of the parameters."""
    fixed = dict(_assignment(tables.runs, text) for text in roles.fix)
    shared = tables.columns(roles.shared)
    if roles.space is None:
        sheet = _with_inferred_space(tables, aims, roles, fixed, shared)
    else:
        sheet = _with_space_file(tables, aims, roles, roles.space)
    for column, text in fixed.items():
        name = _parameter_in(sheet, column)
        if (parameter := sheet.space.parameters[name]).is_numeric:
            sheet.fixed[name] = number_like(*sheet.tables.locate(name), text)
        else:
            sheet.fixed[name] = read_choice(parameter, text)
    sheet.shared += [_parameter_in(sheet, column) for column in shared]
    return sheet


def _with_inferred_space(
    tables: Tables, aims: Aims, roles: Roles, fixed: dict[int, str], shared: list[int]
) -> Sheet:
    choices = tables.columns(roles.choices)
    columns = list(dict.fromkeys([*tables.columns(roles.parameters), *choices, *fixed, *shared]))
    tables = _keep_runs(tables, aims, roles, columns)
    _refuse_gaps(tables.runs, columns)
    if tables.pool is None:
        space, warnings = _space_of_runs(tables.runs, columns, choices, fixed)
    else:
        space, warnings = _space_of_pool(tables.runs, tables.pool, columns, choices)
    remarks = [f"inferred {name!r}: {parameter}" for name, parameter in space.parameters.items()]
    remarks += [f"inferred a mixture: {c}" for c in space.constraints if c.low == c.high]
    return Sheet(tables, space, remarks=remarks + warnings)


def _with_space_file(tables: Tables, aims: Aims, roles: Roles, path: FilePath) -> Sheet:
    space, fixed, shared = read_space(path)
    tables = _keep_runs(tables, aims, roles, [*map(tables.runs.find, space.parameters)])
    runs = tables.runs
    usual = {name: p for name, p in space.parameters.items() if name not in space.conditions}
    remarks = _compare_ranges(runs, usual, f"in {path}")
    constrained = {name for constraint in space.constraints for name in constraint.coefficients}
    free = [runs.find(n) for n, p in usual.items() if p.is_numeric and n not in constrained]
    percents = percentages(runs, free) if len(runs) and tables.pool is None else {}
    if parts := find_parts_of_a_whole(percents):
        terms = " + ".join(map(runs.name, parts))
        remarks.append(
            f"warning: {terms} is within 100% in every run, but new rows may pass that; "
            f"if these are parts of one whole, add a constraint to {path}"
        )
    return Sheet(tables, space, fixed, shared, remarks)


def _space_of_runs(
    runs: Table, columns: Sequence[int], choices: Collection[int], fixed: dict[int, str]
) -> tuple[Space, list[str]]:
    if not len(runs):
        raise runs.error(f"there are no runs to infer a space from; {_DESCRIBE}")
    space, remarks = infer_space(runs, columns, choices, fixed)
    if not space.width:
        raise runs.error(f"no parameter takes two values; {_DESCRIBE}")
    return space, remarks


def _space_of_pool(
    runs: Table, pool: Table, columns: Sequence[int], choices: Collection[int]
) -> tuple[Space, list[str]]:
    """Return the narrowest space that holds the candidates and the runs, with any warnings."""
    if not len(pool):
        raise pool.error("there are no candidates")
    kinds = {
        runs.name(j): Real(0, 1)
        if pool.is_numeric(pool.find(runs.name(j))) and j not in choices
        else Categorical(read_choices([pool, runs], runs.name(j)))
        for j in columns
    }
    listed, done = (read_points(table, Space(kinds)) for table in (pool, runs))
    remarks = _compare_ranges(runs, spanning(listed), f"in {pool.path}")
    return Space(spanning(listed + done)), remarks


def _keep_runs(tables: Tables, aims: Aims, roles: Roles, parameters: Sequence[int]) -> Tables:
    """Check that no column has two roles, and drop the rows that are not runs or candidates."""
    runs, pool = tables.runs, tables.pool

    def found(names: Sequence[str]) -> list[int]:
        """Return the places of these columns among the runs, unless only the pool has them."""
        return [runs.find(n) for n in names if has_column(runs, n) or not has_column(pool, n)]

    objectives, ignored = found([name for name, _ in aims.directions]), found(roles.ignore)
    for column in parameters:
        runs.find(runs.name(column))  # refuses a name that is used twice
        if column in objectives or column in ignored:
            role = "an outcome" if column in objectives else "ignored"
            raise runs.error(f"this is {role}, so it cannot be a parameter too", column=column)
    read = list(dict.fromkeys([*parameters, *found(aims.columns)]))
    runs = only_runs(runs, read)
    _refuse_units_and_summaries(runs, parameters, read)
    header = list(runs.header or [])
    for column in ignored:
        if fold(header[column]) == "status":  # the one column that is read without being named
            header[column] = ""
    if pool is not None:
        pool = only_runs(pool, [pool.find(runs.name(j)) for j in parameters])
    return Tables(replace(runs, header=header), pool)


def _refuse_units_and_summaries(
    runs: Table, parameters: Sequence[int], read: Sequence[int]
) -> None:
    numeric = [j for j in parameters if runs.is_numeric(j)]
    if len(numeric) > 1 and all(runs.number(0, j) is None for j in read):
        raise runs.error("this row has no numbers; if it gives units, delete it", 0)
    for row, cells in enumerate(runs.cells):
        first = next(j for j, cell in enumerate(cells) if cell)
        if first not in read and _STATISTIC.fullmatch(fold(cells[first])):
            raise runs.error(summary_row(cells[first]), row)


def _refuse_gaps(runs: Table, columns: Sequence[int]) -> None:
    for column in columns:
        if "" in (cells := runs.column(column)):
            value = "0" if runs.is_numeric(column) else "none"
            remedy = f"type its value, even if {value}, or take the column out of --parameters"
            raise runs.error(f"this cell is empty; {remedy}", cells.index(""), column)


def _compare_ranges(runs: Table, parameters: dict[str, Parameter], where: str) -> list[str]:
    """Warn if all the runs lie outside a parameter's range, and refuse them if far outside.

    Runs that far from the range must be in other units. `where` says where the range is from.
    """
    remarks = []
    for name, p in parameters.items():
        if not (isinstance(p, Real) and p.is_numeric) or p.size == 1 or not len(runs):
            continue
        values = read_numbers(runs, column := runs.find(name))
        gap = max(p.low - values.max(), values.min() - p.high)
        is_fraction = is_percent(runs, column) and p.high > max(1, 10 * values.max())
        ranges = (
            f"the runs go from {values.min():g} to {values.max():g}, "
            f"but the range {where} is {p.low:g} to {p.high:g}"
        )
        if is_fraction or gap > min(p.high - p.low, np.ptp(values) or np.inf):
            hint = "5% is 0.05, so drop the % signs" if is_fraction else "use the same units"
            raise runs.error(f"{ranges}; {hint}, or change the range", column=column)
        if gap > 0:
            remarks.append(f"warning: in {name!r}, {ranges}")
    return remarks


def _assignment(runs: Table, text: str) -> tuple[int, str]:
    """Split COLUMN=VALUE. Both may hold an equals sign, as a SMILES string does."""
    splits = [(text[:i].strip(), text[i + 1 :].strip()) for i, c in enumerate(text) if c == "="]
    named = [split for split in splits if has_column(runs, split[0])]
    name, value = (named or splits or [("", "")])[0]
    if not (name and value):
        raise InputError(f"expected --fix COLUMN=VALUE, not {text!r}")
    return runs.find(name), value


def _parameter_in(sheet: Sheet, column: int) -> str:
    runs = sheet.tables.runs
    for name in sheet.space.parameters:
        if runs.find(name) == column:
            return name
    raise runs.error("to fix or share it, add it to the --space file", column=column)
