"""What has been tried: the trials, their storage, their tables, and the loop that runs them."""

from torchopt.bayes.trials.trial import Trial as Trial
