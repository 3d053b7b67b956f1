"""`descant build`."""

from typing import Annotated, Any

from typer import Argument, Option

from experiments.cli.flags import add_flags, check_named, given_flags
from experiments.cli.transcribe import AUDIO_HELP, AllowCommands
from runner.building.networks import PRESETS
from runner.sections import TrackingSettings, WorkerSettings
from storage.errors import require


def build(
    audio: Annotated[str, Argument(metavar="AUDIO", help=f"With transcripts. {AUDIO_HELP}")],
    out: Annotated[str, Option(metavar="DIR", help="The run folder. The model is DIR/vosk.")],
    valid: Annotated[
        str | None, Option(metavar="AUDIO", help="To score. Default: a twentieth of AUDIO.")
    ] = None,
    lexicon: Annotated[
        str | None, Option(metavar="FILE", help="Words with their phones. Default: their letters.")
    ] = None,
    lm: Annotated[
        str | None, Option(metavar="FILE", help="An ARPA file, or text. Default: the transcripts.")
    ] = None,
    noise: Annotated[str | None, Option(metavar="DIR", help="Recordings of noise to mix in.")] = None,
    preset: Annotated[
        str | None,
        Option(metavar="|".join(PRESETS), help="The network. Default: by the hours and the device."),
    ] = None,
    network: Annotated[str | None, Option(metavar="FILE", help="An xconfig, in place of a preset.")] = None,
    allow_commands: AllowCommands = False,
    **flags: Any,
) -> None:
    """Build a Vosk model from audio and transcripts. After an interruption, the same command resumes.

    On a finished run, another --lexicon or --lm makes only the graph again.
    """
    check_named(out=out, valid=valid, lexicon=lexicon, lm=lm, noise=noise, network=network)
    require(preset is None or preset in PRESETS, f"--preset takes {', '.join(PRESETS)}")
    require(not (preset and network), "give either --preset or --network")
    from experiments.pages import may_replace
    from experiments.recipes.build import build as run_recipe
    from runner.building.request import Request

    request = Request(
        audio, out, valid, lexicon, lm, allow_commands, given_flags(flags), noise, preset, network
    )
    run = run_recipe(request)
    result, words = run["result"], run["build"]["words"]
    print(f"model: {request.target}")
    if may_replace(request.folder, "report.html"):
        print(f"report: {request.folder.url_of('report.html')}")
    print(f"held-out WER: {result['valid_wer']:.2f}%, on {words:,} words (CER {result['valid_cer']:.2f}%)")


add_flags(
    build,
    {
        "Training": ("epochs", "initial_lr", "minibatch_size", "seed", "allow_worse"),
        **{section.heading: section.model_fields for section in (WorkerSettings, TrackingSettings)},
    },
    epochs="Passes over the audio at each speed and frame shift. Default: by its length.",
    allow_worse="Write the model even if it recognises next to nothing.",
)
