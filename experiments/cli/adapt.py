"""`descant adapt`."""

from typing import Annotated, Any

from typer import Argument, Option

from experiments.cli.flags import add_flags, check_named, given_flags
from experiments.cli.transcribe import AUDIO_HELP, AllowCommands, VoskModel
from runner.sections import TrackingSettings, WorkerSettings
from storage.errors import require


def adapt(
    model: VoskModel,
    audio: Annotated[str, Argument(metavar="AUDIO", help=f"With transcripts. {AUDIO_HELP}")],
    out: Annotated[str, Option(metavar="DIR", help="The run folder. The new model is DIR/vosk.")],
    valid: Annotated[
        str | None, Option(metavar="AUDIO", help="To judge by. Default: a tenth of AUDIO.")
    ] = None,
    keep: Annotated[
        str | None, Option(metavar="AUDIO", help="General speech that it must still recognise.")
    ] = None,
    lexicon: Annotated[str | None, Option(metavar="FILE", help="Words to add, with their phones.")] = None,
    lm: Annotated[
        str | None, Option(metavar="TEXT", help="Sentences to move the language model toward.")
    ] = None,
    lm_weight: Annotated[float, Option(metavar="X", help="Their share of it.")] = 0.5,
    strength: Annotated[
        float, Option(metavar="X", help="Near 0 keeps the original, and 1 adapts at any cost.")
    ] = 0.5,
    allow_commands: AllowCommands = False,
    **flags: Any,
) -> None:
    """Adapt a Vosk model to your own audio. After an interruption, the same command resumes."""
    require(0 < strength <= 1, "--strength must be above 0, and at most 1")
    require(0 < lm_weight < 1, "--lm-weight must lie between 0 and 1")
    check_named(out=out, valid=valid, keep=keep, lexicon=lexicon, lm=lm)
    from experiments.recipes.adapt import adapt as run_recipe
    from runner.adaptation.request import Request

    given = given_flags(flags)
    request = Request(audio, out, valid, lexicon, lm, allow_commands, given, model, keep, lm_weight, strength)
    run = run_recipe(request)

    def change(name: str) -> str:
        before, after = (run["result"][f"valid_{name}{when}"] for when in ("_before", ""))
        return f"{before:.2f}% before, {after:.2f}% after"

    print(f"held-out WER: {change('wer')}, on {run['adaptation']['words']:,} words")
    if keep:
        print(f"WER on --keep: {change('keep_wer')}")
    print(f"model: {request.target}")


add_flags(
    adapt,
    {
        "Training": ("epochs", "initial_lr", "minibatch_size", "seed"),
        **{section.heading: section.model_fields for section in (WorkerSettings, TrackingSettings)},
    },
    epochs="Passes over the audio at each speed and frame shift. Default: 1 to 4, by its length.",
    initial_lr="Kaldi's effective rate, at the start. Default: by the size of the model's weights.",
)
