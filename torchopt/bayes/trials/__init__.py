"""What has been tried: the trials, their storage, and the loop that runs them."""

from torchopt.bayes.trials.ledger import Trial as Trial
