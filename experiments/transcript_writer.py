"""What `descant transcribe` gives with --format or --out: a file's worth for each recording."""

import json
import os
from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import Any

from experiments.progress import Display
from runner.recognition.vosk_worker import Recognised
from storage.annotations.file_names import recording_stems, write_new
from storage.annotations.timed_text import Passage, TimedText, Word
from storage.annotations.writing import OutputFormat, render, suffix_of
from storage.corpus.annotation_files.pauses import split_at_pauses
from storage.corpus.corpus import Corpus
from storage.corpus.reading import CorpusSource
from storage.corpus.recording_length import measure
from storage.corpus.utterance import Utterance, as_key
from storage.errors import InputError, require
from storage.io.locations import open_folder
from storage.kaldi.specifiers import Place

TIMED_FORMATS = tuple(map(str, OutputFormat))
FORMATS = ("text", "json", *TIMED_FORMATS)

_Heard = list[tuple[Utterance, Recognised]]  # the utterances of one recording


def json_entry(key: str, text: str, transcript: str | None, words: Sequence[Word]) -> dict[str, Any]:
    entry: dict[str, Any] = {"key": key, "text": text}
    if transcript is not None:
        entry["transcript"] = transcript
    entry["words"] = [word._asdict() for word in words]
    return entry


def json_bytes(entries: list[dict[str, Any]]) -> bytes:
    return f"{json.dumps({'utterances': entries}, ensure_ascii=False)}\n".encode()


def timed_text_of(
    stem: str, utterances: Sequence[Utterance], last_heard: float, passages: list[Passage]
) -> TimedText:
    """The utterances are those of one recording, and their audio ends at the time `last_heard`."""
    audio = os.fspath(utterances[0].audio)
    seconds = last_heard
    if all(utterance.end < float("inf") for utterance in utterances) and (length := measure(audio)):
        seconds = length.seconds  # its end was not heard
    return TimedText(as_key(stem), audio, seconds, passages)


def _timed_text(stem: str, heard: _Heard) -> TimedText:
    passages = []
    for utterance, result in heard:
        speaker = utterance.speaker
        if speaker is None and utterance.channel is not None:
            speaker = f"ch{utterance.channel}"
        passages += [
            Passage(words, speaker, channel=utterance.channel) for words in split_at_pauses(result.words)
        ]
    last_heard = max(utterance.start + result.seconds for utterance, result in heard)
    return timed_text_of(stem, [utterance for utterance, _ in heard], last_heard, passages)


def _content(format: str, stem: str, heard: _Heard) -> bytes:
    if format in TIMED_FORMATS:
        return render(_timed_text(stem, heard), OutputFormat(format))
    if format == "json":
        entries = [
            json_entry(utterance.key, result.text, utterance.text, result.words)
            for utterance, result in heard
        ]
        return json_bytes(entries)
    in_order = sorted(heard, key=lambda pair: pair[0].start)
    return "".join(f"{result.text}\n" for _, result in in_order).encode()


def suffix_for(format: str) -> str:
    if format in TIMED_FORMATS:
        return suffix_of(OutputFormat(format))
    return ".txt" if format == "text" else ".json"


class TranscriptWriter:
    """Writes each recording's file as soon as all its utterances are in: in `out`, or else to stdout."""

    def __init__(
        self,
        format: str,
        out: str | None,
        sources: Sequence[CorpusSource],
        corpora: Sequence[Corpus],
        display: Display,
    ) -> None:
        self._format = format
        self._folder = open_folder(out) if out else None
        self._display = display
        self._stems = recording_stems(sources, corpora)
        self._awaited = Counter(utterance.span.recording for corpus in corpora for utterance in corpus)
        self._heard: dict[Place, _Heard] = defaultdict(list)
        self._faults: list[str] = []
        self._written_count = 0
        require(not (self._folder and self._folder.is_obstructed()), f"{out} is a file; expected a folder")
        require(
            out or format == OutputFormat.CTM or len(self._stems) == 1,
            f"--format {format} makes a file for each of {len(self._stems):,} recordings; add --out DIR",
        )

    def add(self, utterance: Utterance, result: Recognised) -> None:
        """A recording gets no file if one of its utterances never comes, since it would have a hole."""
        recording = utterance.span.recording
        self._heard[recording].append((utterance, result))
        if len(self._heard[recording]) < self._awaited[recording]:
            return
        stem = self._stems[recording]
        content = _content(self._format, stem, self._heard.pop(recording))
        if not self._folder:
            self._display.write_result(content.decode())
            return
        try:
            write_new(self._folder, stem + suffix_for(self._format), content)
            self._written_count += 1
        except InputError as error:  # it need not cost the other recordings their files
            self._display.say(f"descant: error: {error}")
            self._faults.append(str(error))

    def finish(self) -> None:
        if self._faults:
            count = f"{len(self._faults):,} of {len(self._stems):,}"
            raise InputError(f"{count} files were not written: {self._faults[0]}")
        if self._folder:
            self._display.say(f"{self._folder} has the files of {self._written_count:,} recordings")
