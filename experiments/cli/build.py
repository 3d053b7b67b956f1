"""`descant build`."""

from typing import Annotated, Any

from typer import Argument, Option

from experiments.cli.flags import add_flags
from experiments.cli.label import OptionalTeacher
from experiments.cli.transcribe import AUDIO_HELP, AllowCommands, Tiers
from experiments.cli.word_flags import Language, Lexicon, Lm, LmWeight, MaxSize, WholeGraph
from experiments.recipes.options import RECIPE_FLAGS
from runner.pipeline.presets import PRESETS


def build(
    audio: Annotated[
        list[str], Argument(metavar="AUDIO...", help=f"With transcripts, or for --teacher. {AUDIO_HELP}")
    ],
    out: Annotated[str, Option(metavar="DIR", help="The run folder. The model is DIR/vosk.")],
    valid: Annotated[
        str | None,
        Option(metavar="AUDIO", help="To score. Default: some speakers of AUDIO, or some recordings."),
    ] = None,
    teacher: OptionalTeacher = None,
    lexicon: Lexicon = None,
    lm: Lm = None,
    lm_weight: LmWeight = None,
    language: Language = None,
    max_size: MaxSize = None,
    whole_graph: WholeGraph = False,
    noise: Annotated[str | None, Option(metavar="DIR", help="Recordings of noise to mix in.")] = None,
    negatives: Annotated[
        str | None, Option(metavar="AUDIO", help="Other speech and noise, to be recognised as [unk].")
    ] = None,
    preset: Annotated[
        str | None,
        Option(metavar="|".join(PRESETS), help="The network. Default: by the hours and the device."),
    ] = None,
    network: Annotated[str | None, Option(metavar="FILE", help="An xconfig, in place of a preset.")] = None,
    tier: Tiers = None,
    allow_commands: AllowCommands = False,
    **flags: Any,
) -> None:
    """Build a Vosk model from audio and transcripts. After an interruption, the same command resumes.

    On a finished run, another --lexicon or --lm makes only the graph again.
    """
    from experiments.recipes.build import build as run_recipe

    result = run_recipe(
        audio,
        out=out,
        valid=valid,
        teacher=teacher,
        lexicon=lexicon,
        lm=lm,
        lm_weight=lm_weight,
        language=language,
        max_size=max_size,
        whole_graph=whole_graph,
        noise=noise,
        negatives=negatives,
        preset=preset,
        network=network,
        tier=tier or (),
        allow_commands=allow_commands,
        verbose=True,
        **flags,
    )
    print(f"model: {result.model}")
    if result.report:
        print(f"report: {result.report}")
    print("\n".join(result.verdict.lines()))


add_flags(
    build,
    RECIPE_FLAGS,
    epochs="Passes over the audio at each speed and frame shift. Default: the preset's.",
    allow_worse="Write the model even if it recognises next to nothing.",
)
