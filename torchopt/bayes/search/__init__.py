"""Finding the point that an acquisition scores highest, for every member of a batch at once."""

from torchopt.bayes.search.proposal import design_size, next_point
from torchopt.bayes.search.reports import acquisition_values, recommend

__all__ = ["acquisition_values", "design_size", "next_point", "recommend"]
