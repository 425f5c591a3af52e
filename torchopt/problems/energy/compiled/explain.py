"""Say what was compiled for a user's problem, and where a move's time goes."""

from collections.abc import Callable

from torchopt.compiler.errors import NotCompilableError
from torchopt.problems.energy.compiled.chains import Recipe
from torchopt.problems.energy.compiled.search import compiled_stepper

LEAST_ADVISED_SHARE = 0.25  # of a move's cost, for a line to get advice
LEAST_ADVISED_SECONDS = 1e-6  # of a step; a quicker one needs none
MOST_LINES = 12


def explain(compile: Callable[[], Recipe]) -> str:
    """Compile and time what `compile` gives, and describe it. The shares are estimates."""
    try:
        stepper = compiled_stepper(compile)
    except NotCompilableError as error:
        return (
            f"Not compiled: {error}.\n"
            "It runs on the tensor engine, which computes the whole function at every step. To "
            "have it compiled, write that part with other operations, or in plain Python with "
            "batched=False."
        )
    compiled, seconds = stepper.recipe.compiled, stepper.step_seconds
    total = sum(expense.cost for expense in compiled.expenses) or 1.0
    lines = [
        f"Compiled, with {stepper.model.sweep:,} variables and {compiled.cells:,} stored values a "
        f"chain. A step of a descent takes about {seconds * 1e9:,.0f} ns."
    ]
    for origin, cost, method, advice in compiled.expenses[:MOST_LINES]:
        lines.append(f"{cost / total:5.0%}  {origin}: {method}")
        if advice and cost >= LEAST_ADVISED_SHARE * total and seconds >= LEAST_ADVISED_SECONDS:
            lines.append(f"       To speed it up: {advice}.")
    if len(compiled.expenses) > MOST_LINES:
        lines.append(f"and {len(compiled.expenses) - MOST_LINES} smaller parts")
    return "\n".join(lines)
