"""`descant vocabulary`."""

from typing import Annotated

from typer import Option

from experiments.cli.transcribe import Address, AllowCommands, Tiers, VoskModel
from experiments.cli.word_flags import Add, Language, Lm, LmWeight, MaxSize, NewLexicon, WholeGraph


def vocabulary(
    model: VoskModel,
    out: Annotated[str, Option(metavar="DIR", help="The new model is DIR/vosk.")],
    add: Add = None,
    lexicon: NewLexicon = None,
    lm: Lm = None,
    lm_weight: LmWeight = None,
    language: Language = None,
    max_size: MaxSize = None,
    whole_graph: WholeGraph = False,
    valid: Annotated[
        str | None, Option(metavar="AUDIO", help="With transcripts, to score the model before and after.")
    ] = None,
    allow_worse: Annotated[
        bool, Option("--allow-worse", help="Write the model even if it is clearly worse on --valid.")
    ] = False,
    address: Address = None,
    tier: Tiers = None,
    allow_commands: AllowCommands = False,
) -> None:
    """Give a Vosk model new words and text, with no audio. It then takes run-time grammars too."""
    from experiments.recipes.vocabulary import vocabulary as run_recipe
    from runner.recognition.model_files import megabytes

    result = run_recipe(
        model,
        out=out,
        add=add,
        lexicon=lexicon,
        lm=lm,
        lm_weight=lm_weight,
        language=language,
        max_size=max_size,
        whole_graph=whole_graph,
        valid=valid,
        allow_worse=allow_worse,
        address=address,
        tier=tier or (),
        allow_commands=allow_commands,
        verbose=True,
    )
    print(f"model: {result.model}")
    print(f"words: {result.word_count:,}, of which {result.new_word_count:,} are new")
    print("\n".join(result.verdict.lines()) if result.verdict else f"size: {megabytes(result.model_bytes)}")
