"""`python -m torchopt`, which is also how `torchrun -m torchopt` starts the command."""

from torchopt.cli.main import main

main()
