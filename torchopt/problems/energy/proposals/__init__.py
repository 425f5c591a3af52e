"""The ready-made moves and starts that `torchopt.problems.proposals` offers."""
