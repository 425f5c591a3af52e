"""The loops that the generated kernel is made of.

A move is tried in `new`, while `old` keeps the cells as they were. `log[:count]` lists the cells
that it has changed, each once, and `marks` flags them. `bounds[place]` is where a stage's start.
"""

import re
from textwrap import indent


def filled(template: str, **parts: str) -> str:
    """Replace each `$name` that `parts` has. One on a line of its own keeps that indentation."""
    for name, part in parts.items():
        template = re.sub(
            rf"^( *)\${name}$",
            lambda found, part=part: indent(part.strip("\n"), found[1]),  # type: ignore[misc]
            template,
            flags=re.MULTILINE,
        )
        template = re.sub(rf"\${name}\b", lambda _, part=part: part, template)  # type: ignore[misc]
    return template.strip("\n")


EVALUATOR = """
class Incremental(NamedTuple):
    ints: Any
    reals: Any
    tables: Any
    recompute_links: int
    update_links: int
    end_of_links: int
    recompute_constraints: int  # the first link of each kind that the energy does not need
    update_constraints: int
    outputs: Any  # their cells
    output_tables: Any  # where their tables start
    is_tabled: bool  # all their terms are in those
    most_changes: int  # of sites; past these it is quicker to compute every term

    def recompute(self, work):
        links = self.recompute_links, self.recompute_constraints, self.update_links
        recompute_all(self.ints, self.reals, links, work[0], 0, math.inf)
        fill_table(self.tables, work[4], work[0])
        for output in range(len(self.outputs)):
            work[5][output] = work[0][u64(self.outputs[output])]

    def update(self, work, count):
        new, old, marks, log, table, trial, bounds, _ = work
        ints, reals, energy = self.ints, self.reals, self.outputs[0]
        is_sound = count <= self.most_changes
        bounds[1] = count
        for link in range(self.update_links, self.end_of_links if is_sound else 0):
            if len(self.outputs) > 1 and link == self.update_constraints:
                if is_sound and new[u64(energy)] > trial[0]:
                    break
            at = i64(ints[u64(link)])
            form = ints[u64(at)]
            place = 0
            $update
            bounds[u64(place + 1)] = count
        if not is_sound:
            links = self.recompute_links, self.recompute_constraints, self.update_links
            recompute_all(ints, reals, links, new, energy, trial[0])
            count = -1
        for output in range(len(self.outputs)):
            trial[output] = new[u64(self.outputs[output])]
        return count

    def prepare_next(self, work):
        if len(work[4]):
            site = i64(work[3][0])
            spread(self.tables, work[4], site, label(work[1][u64(site)]), -1)
            spread(self.tables, work[4], site, label(work[0][u64(site)]), 1)


@routine
def recompute_all(ints, reals, links, new, energy, ceiling):
    for link in range(links[0], links[2]):
        if link == links[1] and new[u64(energy)] > ceiling:
            break
        at = i64(ints[u64(link)])
        form = ints[u64(at)]
        $recompute
"""

_EACH_TERM = """
for term in range(terms):
    r = first_record + term * $width
    $compute
    $body
"""
_EACH_LINE = """
for first_term in range($first, $last, line):
    @running = $cast(0)
    for term in range(first_term, first_term + line):
        r = first_record + term * $width
        $compute
        @running = $combine if term > first_term else @new_value
        $body
"""
_ALL_LINES = filled(_EACH_LINE, first="0", last="terms")
_SCAN = filled(_ALL_LINES, body="new[u64(first_cell + term)] = @running")
# It starts from the order that the line had, which a move seldom disturbs much.
_SORT = """
for first_term in range($first, $last, line):
    for term in range(first_term, first_term + line):
        r = first_record + (first_term + i64(new[u64(first_cell + terms + term)])) * $width
        $compute
        new[u64(first_cell + term)] = @new_value
    sort_line(new, first_cell + first_term, line, terms)
"""
RECOMPUTE = {
    "assign": filled(_EACH_TERM, body="new[u64(new_target)] = @new_value"),
    "sum": "for cell in range(first_cell, first_cell + cleared):\n    new[u64(cell)] = 0\n"
    + filled(_EACH_TERM, body="new[u64(new_target)] += @new_value"),
    "total": "@running = $cast(0)\n"
    + filled(_EACH_TERM, body="@running += @new_value")
    + "\nnew[u64(first_cell)] = @running + (0 if cleared else new[u64(first_cell)])",
    "max": filled(_ALL_LINES, body="new[u64(new_target)] = @running"),
    "cumsum": _SCAN,
    "cummax": _SCAN,
    "sort": "for term in range(terms):\n    new[u64(first_cell + terms + term)] = term % line\n"
    + filled(_SORT, first="0", last="terms"),
}


def _logged(cell: str, differs: str) -> str:
    """Without a branch, which would be hard to predict."""
    return f"""
log[u64(count)] = {cell}
count += i64({differs}) > marks[u64({cell})]
marks[u64({cell})] |= i64({differs})
"""


# Which terms an update visits.
_RECORDS = """
while record < last_record:
    r = record
    record += width  # not a literal, or the compiler would unroll these short loops
    $compare
    is_sound &= $is_sound
    $body
"""
_CHANGED_CELLS = """
for entry in range(bounds[u64(source)], bounds[u64(source + 1)]):
    changed = u32(log[u64(entry)])
    if new[changed] != old[changed]:
        $visit
"""
_LISTED = "record, last_record = i64(ints[u64(index + key)]), i64(ints[u64(index + key + 1)])"
ALL_TERMS = "record, last_record = first_record, first_record + terms * $width" + _RECORDS
CHANGED_TERMS = filled(_CHANGED_CELLS, visit=f"key = i64(changed)\n{_LISTED}{_RECORDS}")
LABELLED_TERMS = filled(
    _CHANGED_CELLS,
    visit=f"""
for side in range(min(labels, 2)):
    key = i64((new[changed] if side else old[changed]) - lowest) if labels > 1 else 0
    if 0 <= key < labels:
        key += i64(changed) * labels
        {_LISTED}{indent(_RECORDS, " " * 8)}""",
)

# What it does with each.
_RESCAN = """
@running = @new_value
for term in range((new_target - first_cell) * line, (new_target - first_cell + 1) * line):
    r = first_record + term * $width
    $compute
    @running = $combine
"""
UPDATE = {
    "assign": "new[u64(new_target)] = @new_value"
    + _logged("new_target", "@new_value != @old_value"),
    "total": "@change += pick($counts, @new_value - @old_value, 0)",
    "sum": "@change = pick($counts, @new_value - @old_value, 0)\nnew[u64(new_target)] += @change"
    + _logged("new_target", "@change != 0"),
    "scatter": "moves = ($counts) & ((new_target != old_target) | (@new_value != @old_value))\n"
    "new[u64(old_target)] -= pick(moves, @old_value, 0)\n"
    "new[u64(new_target)] += pick(moves, @new_value, 0)"
    + _logged("old_target", "moves")
    + _logged("new_target", "moves"),
    "max": f"""
@running = larger(@new_value, $cast(new[u64(new_target)]))
if @new_value < @old_value and @old_value >= @running:  # the largest may be gone
{indent(_RESCAN, " " * 4)}
{_logged("new_target", "@running != new[u64(new_target)]")}
new[u64(new_target)] = @running
""",
}
# An infinity cannot be taken out of a sum again, nor NaN out of a maximum.
IS_SOUND = dict.fromkeys(("sum", "total"), "abs(@old_value) < math.inf") | {
    "max": "@old_value == @old_value"
}
_ADD_CHANGE = "new[u64(first_cell)] += @change" + _logged("first_cell", "True")
TOTAL = "@change = $cast(0)\n$loop\n" + _ADD_CHANGE
TABLE = (
    """
changed = u32(log[0])
@change = table[u64(start + label(new[changed]) * sites + changed)]
@change -= table[u64(start + label(old[changed]) * sites + changed)]
"""
    + _ADD_CHANGE
)
_FIND_LINES = filled(
    _CHANGED_CELLS,
    visit="from_line = min(from_line, i64(ints[u64(index + 2 * changed)]))\n"
    "to_line = max(to_line, i64(ints[u64(index + 2 * changed + 1)]))",
)
_SCAN_AGAIN = filled(
    _EACH_LINE,
    body=_logged("first_cell + term", "@running != new[u64(first_cell + term)]")
    + "new[u64(first_cell + term)] = @running",
)
_SORT_AGAIN = f"""{_SORT}
for half in range(2):
    for term in range(half * terms + $first, half * terms + $last):
        at_term = u64(first_cell + term)
{indent(_logged("at_term", "new[at_term] != old[at_term]"), " " * 8)}"""
LINES = {
    kind: _FIND_LINES + "\n" + filled(again, first="from_line * line", last="to_line * line")
    for kind, again in {"cumsum": _SCAN_AGAIN, "cummax": _SCAN_AGAIN, "sort": _SORT_AGAIN}.items()
}
