"""`torchopt doctor` checks that this machine's installation and GPUs work, and how fast."""

import typer


def doctor() -> None:
    """Check the installation and each GPU, measure their speed, and say how to mend any fault.

    \b
    Example:
      CUDA_VISIBLE_DEVICES=1 torchopt doctor
    """
    from torchopt.cli.diagnosis import findings

    faults = 0
    for finding in findings():
        print(finding, flush=True)
        faults += finding.remedy is not None
    print(f"\n{faults} to mend." if faults else "\nAll is well.")
    raise typer.Exit(1 if faults else 0)
