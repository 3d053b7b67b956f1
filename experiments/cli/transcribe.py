"""`descant transcribe`."""

import json
from typing import Annotated, Any

from typer import Argument, Option

from storage.errors import InputError, require

AUDIO_HELP = "A Kaldi data folder, a folder of audio files, an audio file, or a CSV, TSV or JSONL manifest."
VoskModel = Annotated[str, Argument(metavar="VOSK_MODEL", help="A Vosk model's folder.")]
AllowCommands = Annotated[bool, Option("--allow-commands", help="Run the shell commands that wav.scp holds.")]


def transcribe(
    model: VoskModel,
    sources: Annotated[list[str], Argument(metavar="AUDIO...", help=AUDIO_HELP)],
    as_json: Annotated[bool, Option("--json", help="Print one JSON object, with word times.")] = False,
    workers: Annotated[
        int | None, Option(min=1, max=4096, help="Processes, or Ray tasks, at a time.")
    ] = None,
    address: Annotated[str | None, Option(help="Run on this Ray cluster. Default: RAY_ADDRESS.")] = None,
    allow_commands: AllowCommands = False,
) -> None:
    """Recognise speech with a Vosk model. Where there are transcripts, it gives the WER and CER too."""
    from components.formats.vosk_folder import VoskFolder
    from experiments.progress import Display
    from experiments.transcript_printer import TranscriptPrinter
    from runner.cluster.connection import cluster_address
    from runner.data.transcribed import read_clips
    from runner.recognition.errors import Errors
    from runner.recognition.model_files import files_in
    from runner.recognition.transcription import recognise

    files = files_in(VoskFolder(model).folder)
    errors, scored, unread = Errors(), 0, 0
    utterances: list[dict[str, Any]] = []
    with Display() as display:
        clips = read_clips(sources, allow_commands, display)
        printer = TranscriptPrinter(display, len(clips), prints_text=not as_json)
        for _, clip, result in recognise({model: files}, clips, cluster_address(address), workers, printer):
            printer.finish(clip, was_read=not isinstance(result, InputError))
            if isinstance(result, InputError):  # one bad file need not cost the others' text
                display.say(f"descant: error: {result}")
                unread += 1
                continue
            if clip.text is not None:
                errors.add(clip.text, result.text)
                scored += 1
            if as_json:
                known = {} if clip.text is None else {"transcript": clip.text}
                words = [word._asdict() for word in result.words]
                utterances.append({"key": clip.key, "text": result.text, **known, "words": words})
    rates = {"wer": errors.wer, "cer": errors.cer, **vars(errors)} if errors.words and not unread else {}
    if as_json:
        print(json.dumps({"utterances": utterances} | rates, ensure_ascii=False))
    elif rates:
        some = f" of the {scored:,} utterances that have transcripts" * (scored < len(clips))
        print(f"WER {errors.wer:.2f}%, CER {errors.cer:.2f}%, on {errors.words:,} words{some}")
    require(not unread, f"{unread:,} of {len(clips):,} utterances could not be read")
