"""`descant align`."""

from typing import Annotated

from typer import Argument, Option

from experiments.cli.transcribe import AUDIO_HELP, Address, AllowCommands, Tiers, VoskModel
from experiments.cli.word_flags import Language, NewLexicon


def align(
    model: VoskModel,
    sources: Annotated[list[str], Argument(metavar="AUDIO...", help=f"With its text. {AUDIO_HELP}")],
    out: Annotated[
        str, Option(metavar="DIR", help="For each recording's file, the manifest and the suspects.")
    ],
    format: Annotated[
        str, Option("--format", metavar="FORMAT", help="textgrid, srt, vtt, eaf, ctm or json.")
    ] = "textgrid",
    tier: Tiers = None,
    lexicon: NewLexicon = None,
    language: Language = None,
    address: Address = None,
    allow_commands: AllowCommands = False,
) -> None:
    """Find rough text in long recordings, and time its words."""
    from experiments.recipes.align import align as run_recipe

    result = run_recipe(
        model,
        sources,
        out=out,
        format=format.lower(),
        tier=tier or (),
        lexicon=lexicon,
        language=language,
        address=address,
        allow_commands=allow_commands,
        verbose=True,
    )
    print(
        f"kept: {result.kept_seconds / 60:,.1f} of {result.seconds / 60:,.1f} minutes,"
        f" as {len(result.utterances):,} utterances in {result.manifest}"
    )
    print(f"times: {len(result.files):,} files, such as {result.files[0]}")
    print(f"suspects: {len(result.suspects):,}, in {result.suspects_page}")
