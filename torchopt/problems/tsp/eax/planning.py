"""Decide how many tours a population has, and how much local search each gets.

Descents run on the CPU's cores. A GPU mates a thousand tours at once, but each about ten times
more slowly than a core. So with a GPU the cores make many more starts, less deeply, which at equal
work end closer to the optimum once they have been bred.

Work is counted in *turns*: the time in which a core descends one tour fully and breeds it.
"""

from typing import NamedTuple

from torchopt.annealing.crossover import PopulationPlan

STIRRING_STEPS_A_NODE, MOST_STIRRING_STEPS = 16, 2**16  # a longer anneal gains a descent nothing
DESCENT_SHARE = 0.8  # of a turn
FULL_DESCENTS = 256  # if the user asks for more tours, they descend less deeply
LEAST_EFFORT = 0.01

CARD_FEWEST_NODES = 1000  # the cores find the optimum of fewer in a moment
CARD_MATINGS_A_NODE = 0.07  # for a tour from a shallow descent to converge
CARD_CROWDING = 1.5  # a mating on a half-full GPU, over one on an empty GPU
CARD_MOST_SHARE = 0.55  # of the time; if its breeding needs more, the cores do better alone
CARD_TOURS_A_TURN = 7  # that a core descends for a GPU
CARD_GAIN = 2  # the cores alone need about so many times the work to do as well
CARD_TOURS_A_CORE = 10  # fewer breed faster on the cores


class Card(NamedTuple):
    """Describes a GPU, which breeds any number of tours up to `tours` in the same `turns`."""

    tours: int
    turns: float

    def pays(self, turns: float) -> bool:
        """Return whether the GPU should do the breeding, if the population has `turns` in all."""
        return self.turns <= CARD_MOST_SHARE * turns


def plan_for_cores(nodes: int, tours: int) -> PopulationPlan:
    steps = min(STIRRING_STEPS_A_NODE * nodes, MOST_STIRRING_STEPS)
    return PopulationPlan(tours, tours, steps, 1.0, DESCENT_SHARE)


def plan_for_given(nodes: int, tours: int) -> PopulationPlan:
    """Plan a population of the size that the user chose, in the same way for any device."""
    effort = min(max((FULL_DESCENTS / tours) ** 2, LEAST_EFFORT), 1.0)
    return plan_for_cores(nodes, tours)._replace(effort=effort)


def plan_for_card(nodes: int, turns: float, cores: int, card: Card) -> PopulationPlan:
    """Plan a population that the cores descend and the GPU breeds, in `turns` of time."""
    work = (turns - card.turns) * cores
    full_descents = work / DESCENT_SHARE
    tours = int(max(min(CARD_TOURS_A_TURN * work, card.tours), full_descents))
    # The time of a descent grows about as the square root of its effort.
    effort = min((full_descents / tours) ** 2, 1.0)
    return plan_for_cores(nodes, tours)._replace(effort=effort, share=1 - card.turns / turns)
