"""`descant label`."""

from typing import Annotated, Any

from typer import Argument, Option

from experiments.cli.flags import add_flags
from experiments.cli.transcribe import AUDIO_HELP, AllowCommands

_TEACHERS = "Whisper or a CTC model, by its name on the Hugging Face hub or its folder, or a Vosk folder."

OptionalTeacher = Annotated[
    str | None,
    Option(metavar="MODEL", help=f"To label audio that lacks text: {_TEACHERS} Or self: a first model."),
]


def label(
    sources: Annotated[list[str], Argument(metavar="AUDIO...", help=AUDIO_HELP)],
    teacher: Annotated[str, Option(metavar="MODEL", help=_TEACHERS)],
    out: Annotated[str, Option(metavar="DIR", help="For DIR/manifest.tsv, and the work that is resumed.")],
    language: Annotated[
        str | None, Option(metavar="CODE", help="That is spoken, such as en. Default: Whisper tells it.")
    ] = None,
    allow_commands: AllowCommands = False,
    **flags: Any,
) -> None:
    """Have a large model write the text of recordings."""
    from experiments.recipes.label import label as run_recipe

    result = run_recipe(
        sources,
        teacher=teacher,
        out=out,
        language=language,
        allow_commands=allow_commands,
        verbose=True,
        **flags,
    )
    print(f"model-labelled: {len(result.utterances):,} utterances, in {result.manifest}")
    print(result.summary)


add_flags(label, {"Workers": ("workers", "device", "threads", "gpus_per_worker", "address")})
