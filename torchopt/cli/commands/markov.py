"""`torchopt markov` analyses a transition matrix exactly."""

import json
from pathlib import Path
from typing import Annotated

from typer import Argument, Option


def markov(
    file: Annotated[
        Path, Argument(help="A square CSV table whose rows sum to 1, with or without labels.")
    ],
    epsilon: Annotated[float, Option(help="The distance that counts as mixed.")] = 0.25,
    plot: Annotated[
        Path | None, Option(help="Draw the distance beside Doeblin's bound in this file.")
    ] = None,
    steps: Annotated[
        int | None, Option(min=1, help="Steps to draw; by default, four mixing times.")
    ] = None,
    device: Annotated[str, Option(help="auto, cpu, cuda or cuda:N.")] = "auto",
    as_json: Annotated[bool, Option("--json", help="Print everything as one object.")] = False,
) -> None:
    """Analyse a Markov chain: stationary law, Doeblin's constants and mixing time.

    \b
    Example:
      torchopt markov weather.csv --epsilon 0.01 --plot mixing.png
    """
    from torchopt.cli.outputs import check_outputs
    from torchopt.markov.chain import MarkovChain

    check_outputs({"--plot": plot}, inputs=[file])
    chain = MarkovChain.read(file, device=device)
    summary = chain.summary(epsilon)
    print(json.dumps(summary.as_dict()) if as_json else summary)
    if plot is not None:
        from torchopt.plots.markov import plot_chain
        from torchopt.plots.saving import save_figure

        save_figure(plot_chain(chain, summary, steps), plot)
