"""`descant adapt`."""

from typing import Annotated, Any

from typer import Argument, Option

from experiments.cli.flags import add_flags
from experiments.cli.label import OptionalTeacher
from experiments.cli.transcribe import AUDIO_HELP, AllowCommands, Tiers, VoskModel
from experiments.cli.word_flags import Add, Language, Lm, LmWeight, MaxSize, NewLexicon, WholeGraph
from experiments.recipes.options import DEFAULT_STRENGTH, RECIPE_FLAGS


def adapt(
    model: VoskModel,
    audio: Annotated[
        list[str], Argument(metavar="AUDIO...", help=f"With transcripts, or for --teacher. {AUDIO_HELP}")
    ],
    out: Annotated[str, Option(metavar="DIR", help="The run folder. The new model is DIR/vosk.")],
    valid: Annotated[
        str | None,
        Option(metavar="AUDIO", help="To judge by. Default: some speakers of AUDIO, or some recordings."),
    ] = None,
    keep: Annotated[
        str | None, Option(metavar="AUDIO", help="General speech that it must still recognise.")
    ] = None,
    teacher: OptionalTeacher = None,
    add: Add = None,
    lexicon: NewLexicon = None,
    lm: Lm = None,
    lm_weight: LmWeight = None,
    language: Language = None,
    max_size: MaxSize = None,
    whole_graph: WholeGraph = False,
    strength: Annotated[
        float, Option(metavar="X", help="Near 0 keeps the original, and 1 adapts at any cost.")
    ] = DEFAULT_STRENGTH,
    tier: Tiers = None,
    allow_commands: AllowCommands = False,
    **flags: Any,
) -> None:
    """Adapt a Vosk model to your own audio. After an interruption, the same command resumes."""
    from experiments.recipes.adapt import adapt as run_recipe

    result = run_recipe(
        model,
        audio,
        out=out,
        valid=valid,
        teacher=teacher,
        keep=keep,
        add=add,
        lexicon=lexicon,
        lm=lm,
        lm_weight=lm_weight,
        language=language,
        max_size=max_size,
        whole_graph=whole_graph,
        strength=strength,
        tier=tier or (),
        allow_commands=allow_commands,
        verbose=True,
        **flags,
    )
    print("\n".join(result.verdict.lines()))
    if keep and result.keep_wer is not None:
        print(f"WER on --keep: {result.keep_wer_before:.2f}% before, {result.keep_wer:.2f}% after")
    if keep and result.keep_agreement is not None:
        figures = f"{result.keep_agreement_before:.2f}% before, {result.keep_agreement:.2f}% after"
        print(f"agreement with the teacher on --keep: {figures}")
    print(f"model: {result.model}")
    if result.report:
        print(f"report: {result.report}")


add_flags(
    adapt,
    RECIPE_FLAGS,
    epochs="Passes over the audio at each speed and frame shift. Default: 1 to 4, by its length.",
    initial_lr="Kaldi's effective rate, at the start. Default: by the size of the model's weights.",
    allow_worse="Write the model even if its training looks spoilt, or it recognises next to nothing.",
)
