"""What `descant transcribe` shows while it works: the text on stdout, and progress on stderr."""

import sys
import time

from experiments.progress import Display, clock
from runner.recognition.transcription import Follower
from storage.corpus.utterance import Utterance

_QUIET_SECONDS = 2.0  # a short job shows no progress


class TranscriptPrinter(Follower):
    """A file or a pipe gets one line an utterance, as Kaldi's `text` has, which grows sentence by sentence.

    On a terminal, progress would break into such a line, so each sentence has its own.
    """

    def __init__(self, display: Display, total: int, prints_text: bool) -> None:
        self._display = display
        self._total = total
        self._prints_text = prints_text
        self._is_by_sentence = prints_text and sys.stdout.isatty()
        self._began = time.monotonic()
        self._finished = 0
        self._has_printed = False  # of the utterance that is under way

    def progress(self, utterance: Utterance, seconds: float, likely_seconds: float | None) -> None:
        if time.monotonic() - self._began < _QUIET_SECONDS:
            return
        share = min(seconds / likely_seconds, 1.0) if likely_seconds else 0.0
        text = f"recognising {utterance.key}: {clock(seconds)}"
        if likely_seconds:
            text += f" of {clock(max(seconds, likely_seconds))}"
        if self._total > 1:
            text += f"; {self._finished:,} of {self._total:,} utterances are done"
        self._display.advance(text, (self._finished + share) / self._total)

    def sentence(self, utterance: Utterance, text: str) -> None:
        if not self._prints_text:
            return
        if self._is_by_sentence:
            self._display.write_result(f"{utterance.key} {text}\n")
        else:
            self._display.write_result(f" {text}" if self._has_printed else f"{utterance.key} {text}")
        self._has_printed = True

    def finish(self, utterance: Utterance, was_read: bool) -> None:
        if self._has_printed and not self._is_by_sentence:
            self._display.write_result("\n")
        elif self._prints_text and was_read and not self._has_printed:
            self._display.write_result(f"{utterance.key}\n")
        self._has_printed = False
        self._finished += 1
