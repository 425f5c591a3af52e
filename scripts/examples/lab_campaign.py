"""Plan a reaction in batches of four: more yield, less cost, and purity of at least 95%."""

import math
import random

import torchopt as to
from torchopt.bayes import Ordinal, Real

scatter = random.Random(0)


def experiment(temperature, hours, catalyst):
    """A simulated reaction. Heat speeds it up, but also decomposes the product."""
    rate = 0.25 * catalyst**0.7 * math.exp((temperature - 70) / 25)
    decomposed = 1 - math.exp(-0.006 * hours * math.exp((temperature - 70) / 14))
    converted = 1 - math.exp(-rate * hours)
    return {
        "yield": 100 * converted * (1 - decomposed) + scatter.gauss(0, 0.5),
        "cost": 6 * catalyst + 2 * hours + temperature / 20,
        "purity": 99.5 * (1 - decomposed),
    }


campaign = to.BayesOptimizer(
    {
        "temperature": Real(40, 120, step=1),
        "hours": Real(0.5, 8, step=0.25),
        "catalyst": Ordinal([0.5, 1, 2, 3, 5]),
    },
    direction={"yield": "maximize", "cost": "minimize"},
    require={"purity": (95, None)},
    seed=0,
)
for _ in range(6):
    for recipe in campaign.ask(4):
        campaign.tell(recipe, experiment(**recipe))

print(campaign.pareto.round(2))
campaign.plot("pareto").savefig("lab_campaign.png")
