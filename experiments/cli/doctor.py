"""`descant doctor`, which checks a machine."""

from typing import Annotated

from typer import Exit, Option


def doctor(
    device: Annotated[str, Option(help="auto, cpu or cuda.")] = "auto",
    precision: Annotated[str, Option(help="auto, fp32, tf32 or bf16.")] = "tf32",
) -> None:
    """Check this machine. Each kernel is compared with its reference, and a training step is timed."""
    from components.doctor import examine

    if not examine(device, precision):
        raise Exit(1)
