"""`descant transcribe`."""

import json
import sys
from typing import TYPE_CHECKING, Annotated, TextIO

from typer import Argument, Option

from storage.errors import InputError, require

if TYPE_CHECKING:
    from experiments.recipes.transcribe import TranscribeResult

AUDIO_HELP = "An audio file or a folder of them, a Kaldi data folder, a published corpus, or a manifest."
VoskModel = Annotated[str, Argument(metavar="VOSK_MODEL", help="A Vosk model's folder.")]
Address = Annotated[str | None, Option(help="Run on this Ray cluster. Default: RAY_ADDRESS.")]
AllowCommands = Annotated[bool, Option("--allow-commands", help="Run the shell commands that wav.scp holds.")]
Tiers = Annotated[
    list[str] | None,
    Option("--tier", metavar="NAME", help="Read this tier of TextGrid and ELAN files. It may be repeated."),
]


def _print_json(result: "TranscribeResult") -> None:
    from experiments.transcript_writer import json_entry
    from runner.recognition.verdict import agreement

    utterances = [
        json_entry(utterance.key, utterance.text, utterance.transcript, utterance.words)
        for utterance in result.utterances
    ]
    errors = result.errors
    rates = {}
    if errors and result.is_agreement:
        rates = {
            "agreement": agreement(errors.wer),
            "character_agreement": agreement(errors.cer),
            **vars(errors),
        }
    elif errors:
        rates = {"wer": errors.wer, "cer": errors.cer, **vars(errors)}
    print(json.dumps({"utterances": utterances} | rates, ensure_ascii=False))


def _print_rates(result: "TranscribeResult", stream: TextIO) -> None:
    from runner.recognition.verdict import agreement

    if errors := result.errors:
        line = f"WER {errors.wer:.2f}%, CER {errors.cer:.2f}%, on {errors.words:,} words"
        if result.is_agreement:
            line = (
                f"agreement with the teacher {agreement(errors.wer):.2f}%, or by characters"
                f" {agreement(errors.cer):.2f}%, on {errors.words:,} model-labelled words"
            )
        elif result.leads_with_cer:
            line = f"CER {errors.cer:.2f}%, WER {errors.wer:.2f}%, on {errors.characters:,} characters"
        if result.scored_count < result.total_count:
            line += f" of the {result.scored_count:,} utterances that have transcripts"
        print(line, file=stream)


def transcribe(
    model: VoskModel,
    sources: Annotated[list[str], Argument(metavar="AUDIO...", help=AUDIO_HELP)],
    as_json: Annotated[bool, Option("--json", help="Print one JSON object, with word times.")] = False,
    format: Annotated[
        str | None,
        Option(
            "--format", metavar="FORMAT", help="text (the default), json, srt, vtt, textgrid, eaf or ctm."
        ),
    ] = None,
    out: Annotated[
        str | None, Option(metavar="DIR", help="Write a file for each recording here, and print no text.")
    ] = None,
    tier: Tiers = None,
    grammar: Annotated[
        str | None, Option(metavar="FILE", help="Phrases to listen for, a line each. All else is [unk].")
    ] = None,
    language: Annotated[
        str | None, Option(metavar="CODE", help="Such as en: spell out numbers in transcripts and phrases.")
    ] = None,
    workers: Annotated[int | None, Option(help="Processes, or Ray tasks, at a time.")] = None,
    address: Address = None,
    allow_commands: AllowCommands = False,
) -> None:
    """Recognise speech with a Vosk model. Where there are transcripts, it gives the WER and CER too."""
    from experiments.progress import Display
    from experiments.recipes.transcribe import UnreadableAudioError, recognise_audio

    chosen_format = ("json" if as_json else "text") if format is None else format.lower()
    require(chosen_format == "json" or not as_json, f"--json and --format {format} contradict each other")
    prints_json = chosen_format == "json" and not out

    def print_result(result: "TranscribeResult") -> None:
        if prints_json:
            _print_json(result)
        else:
            is_stdout_a_file = chosen_format != "text" and not out  # in which the rates would be text
            _print_rates(result, sys.stderr if is_stdout_a_file else sys.stdout)

    try:
        with Display() as display:
            result = recognise_audio(
                model,
                sources,
                display,
                grammar=grammar,
                language=language,
                workers=workers,
                address=address,
                allow_commands=allow_commands,
                tiers=tier or (),
                format=chosen_format,
                out=out,
                keeps_text=prints_json,
            )
    except UnreadableAudioError as error:  # each fault has been shown
        print_result(error.result)
        raise InputError(
            f"{len(error.faults):,} of {error.result.total_count:,} utterances could not be read"
        ) from None
    print_result(result)
