"""How large a population of tours is, and how deeply its starts descend.

Descents run on the CPU's cores. A GPU mates thousands of tours at once, but each about ten times
more slowly than a core. So with a GPU the cores make many more starts, less deeply, which at equal
work end closer to the optimum once they have been bred.

Work is counted in *turns*: the time in which a core descends one tour fully and breeds it.
"""

from dataclasses import dataclass

from torchopt.annealing.crossover import PopulationPlan

STIRRING_STEPS_A_NODE, MOST_STIRRING_STEPS = 16, 2**16  # a longer anneal gains a descent nothing
DESCENT_SHARE = 0.8  # of a turn
FULL_DESCENTS = 256  # more tours hold all the good edges anyway, and descend less deeply
LEAST_EFFORT = 0.01

CARD_FEWEST_NODES = 1000  # the cores find the optimum of fewer in a moment
CARD_TURNS = 5  # a GPU breeds any population that it holds at once in about so many
CARD_PAYS_FROM = 9  # turns
CARD_TOURS_A_TURN = 7  # that a core descends for a GPU
CARD_GAIN = 2  # the CPU alone needs about so many times the work to do as well
CARD_TOURS_A_CORE = 10  # fewer breed faster on the cores


@dataclass(frozen=True)
class Planner:
    """Plans populations whose starts descend.

    Attributes:
        nodes: The size of a tour.
        card_tours: How many tours a GPU breeds at once, or 0 to plan for cores alone.
    """

    nodes: int
    card_tours: int = 0

    def plan(self, size: int, cores: int) -> PopulationPlan:
        """Plan a population for the time in which `cores` would descend and breed `size` tours."""
        steps = min(STIRRING_STEPS_A_NODE * self.nodes, MOST_STIRRING_STEPS)
        turns = size / cores
        if not (self.card_tours and card_pays(self.nodes, turns)):
            effort = min(max((FULL_DESCENTS / size) ** 2, LEAST_EFFORT), 1.0)
            return PopulationPlan(size, size, steps, effort, DESCENT_SHARE)
        descending = turns - _card_turns(self.nodes)
        chains = min(int(CARD_TOURS_A_TURN * descending * cores), self.card_tours)
        # The time of a descent grows about as the square root of its effort.
        effort = min((descending * cores / DESCENT_SHARE / chains) ** 2, 1.0)
        return PopulationPlan(chains, chains, steps, effort, descending / turns)


def card_pays(nodes: int, turns: float) -> bool:
    """Return whether so many turns leave enough time for starts, after a GPU's breeding."""
    return turns >= CARD_PAYS_FROM / CARD_TURNS * _card_turns(nodes)


def _card_turns(nodes: int) -> float:
    """Return the time of a GPU's breeding. Rewriting long tours slows it more than a core."""
    return CARD_TURNS * (1 + nodes / 200_000)
