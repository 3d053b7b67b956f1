"""`descant transcribe`: from a Vosk model and audio to text, and error rates if there are transcripts."""

import os
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import chain

from components.formats.model_folder import ModelFolder
from experiments.progress import Display
from experiments.recipes.options import PathName, check_not_empty, optional_path
from experiments.transcript_printer import TranscriptPrinter
from experiments.transcript_writer import FORMATS, TIMED_FORMATS, TranscriptWriter
from runner.cluster.connection import cluster_address
from runner.events import Notice
from runner.pipeline.read import CorpusReader, as_sources
from runner.recognition.grammar import read_grammar
from runner.recognition.model_files import ModelFiles, files_in, gives_word_times
from runner.recognition.scoring import ErrorCounts, Scorer, scoring_normaliser
from runner.recognition.transcription import recognise
from storage.annotations.timed_text import Word
from storage.corpus.corpus import NO_TEXT, Corpus
from storage.corpus.reading import CorpusSource
from storage.errors import InputError, require

MAX_WORKERS = 4096


@dataclass(frozen=True)
class Transcription:
    key: str
    text: str  # as it was recognised
    words: list[Word]  # with their times. A model with no word_boundary.int gives none
    transcript: str | None  # as it was given


@dataclass(frozen=True)
class TranscribeResult:
    utterances: list[Transcription]  # in the order of the audio's list
    errors: ErrorCounts | None  # with `wer` and `cer`. None if no transcript has words
    scored_count: int  # of the utterances that have a transcript
    total_count: int
    leads_with_cer: bool = False  # since the model's words are parts of written ones
    is_agreement: bool = (
        False  # since some transcripts are model-labelled: `errors` are then only differences
    )


class UnreadableAudioError(InputError):
    """Some audio could not be read. `faults` names each, and `result` has the rest, with no error rates."""

    def __init__(self, faults: list[str], result: TranscribeResult) -> None:
        super().__init__(
            f"{len(faults):,} of {result.total_count:,} utterances could not be read: {faults[0]}"
        )
        self.faults = faults
        self.result = result

    def __reduce__(self) -> tuple:
        return type(self), (self.faults, self.result)


def recognise_audio(
    model: str,
    audio: CorpusSource | Iterable[PathName],
    display: Display,
    *,
    grammar: str | None,
    language: str | None,
    workers: int | None,
    address: str | None,
    allow_commands: bool,
    tiers: Sequence[str],
    format: str,
    out: str | None,
    keeps_text: bool,
) -> TranscribeResult:
    """Files go to `out`. With none, any `format` but json goes to stdout as it is recognised.

    The result has the utterances only with `keeps_text`.
    """
    require(workers is None or 1 <= workers <= MAX_WORKERS, f"--workers must be 1 to {MAX_WORKERS}")
    check_not_empty(grammar=grammar, out=out)
    require(format in FORMATS, f"--format must be one of {', '.join(FORMATS)}, not {format!r}")
    layout = ModelFolder.for_vosk(model).vosk_layout

    # 1. Read the lists.
    files: ModelFiles = files_in(layout.folder)
    require(
        gives_word_times(files) or format not in TIMED_FORMATS,
        f"--format {format} needs the times of words, and {model} has no word_boundary.int to give them",
    )
    phrases = None
    if grammar:
        phrases, files = read_grammar(grammar, layout, files, language, display)
    reader = CorpusReader(allow_commands, display, tiers)
    sources = as_sources(audio)
    corpora = [reader.read(source) for source in sources]
    writer = None
    if out or format in TIMED_FORMATS:
        writer = TranscriptWriter(format, out, sources, corpora, display)
    corpus = corpora[0] if len(corpora) == 1 else Corpus(chain.from_iterable(corpora))
    scored_count = int((corpus.text_lengths() != NO_TEXT).sum())
    scorer = Scorer(scoring_normaliser(layout.word_symbols().values() if scored_count else (), language))
    if warning := scorer.normaliser.language_warning:
        display(Notice(warning))

    # 2. Recognise and score each utterance. One bad file need not cost the others' text.
    printer = TranscriptPrinter(display, len(corpus), prints_text=format == "text" and not out)
    transcriptions = []
    faults = []
    results = recognise({model: files}, corpus, cluster_address(address), workers, printer, phrases)
    for _, utterance, result in results:
        printer.finish(utterance, was_read=not isinstance(result, InputError))
        if isinstance(result, InputError):
            display.say(f"descant: error: {result}")
            faults.append(str(result))
            continue
        if utterance.text is not None:
            scorer.add(utterance.key, utterance.text, result.text)
        if writer:
            writer.add(utterance, result)
        if keeps_text:
            transcriptions.append(Transcription(utterance.key, result.text, result.words, utterance.text))

    errors = scorer.counts if scorer.counts.words and not faults else None
    is_agreement = bool(corpus.is_model_labelled().any())
    outcome = TranscribeResult(
        transcriptions, errors, scored_count, len(corpus), scorer.leads_with_cer, is_agreement
    )
    if faults:
        raise UnreadableAudioError(faults, outcome)
    if writer:
        writer.finish()
    return outcome


def transcribe(
    model: PathName,
    audio: CorpusSource | Iterable[PathName],
    *,
    format: str | None = None,
    out: PathName | None = None,
    tier: str | Sequence[str] = (),
    grammar: PathName | None = None,
    language: str | None = None,
    workers: int | None = None,
    address: str | None = None,
    allow_commands: bool = False,
    verbose: bool = False,
) -> TranscribeResult:
    """Do what `descant transcribe --json` does. The keywords are its flags, with _ for -.

    `audio` is a path, a list of paths, or a list of `Utterance`. With `verbose`, progress goes to stderr.
    If some audio cannot be read, the rest is recognised, and then UnreadableAudioError is raised.
    With `out`, each recording also gets a file there, in `format`, which is text by default.
    """
    require(
        out is not None or format in (None, "json"), f"format={format!r} needs out, a folder for the files"
    )
    with Display(verbose) as display:
        return recognise_audio(
            os.fspath(model),
            audio,
            display,
            grammar=optional_path(grammar),
            language=language,
            workers=workers,
            address=address,
            allow_commands=allow_commands,
            tiers=tier,
            format=format or ("json" if out is None else "text"),
            out=optional_path(out),
            keeps_text=True,
        )
