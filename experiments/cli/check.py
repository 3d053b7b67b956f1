"""`descant check`."""

from typing import Annotated

from typer import Argument, Option

from experiments.cli.transcribe import AUDIO_HELP, Address, AllowCommands, Tiers
from experiments.cli.word_flags import Language, Lexicon


def check(
    sources: Annotated[list[str], Argument(metavar="AUDIO...", help=AUDIO_HELP)],
    lexicon: Lexicon = None,
    language: Language = None,
    as_json: Annotated[bool, Option("--json", help="Print one JSON object, with every case.")] = False,
    address: Address = None,
    tier: Tiers = None,
    allow_commands: AllowCommands = False,
) -> None:
    """Survey a corpus: its hours, its faults, and what it lacks."""
    from experiments import check_report
    from experiments.recipes.check import check as run_recipe

    result = run_recipe(
        sources,
        lexicon=lexicon,
        language=language,
        address=address,
        tier=tier or (),
        allow_commands=allow_commands,
        verbose=True,
    )
    print(check_report.as_json(result) if as_json else check_report.as_text(result))
