"""The verdict on a model: its error rates, on whom they were measured, and what would help most.

It holds counts and paths, and none of the user's words or speakers, so it may be sent to MLflow.
"""

from dataclasses import asdict, dataclass, field
from typing import Any, NamedTuple

from runner.recognition.intervals import Rate
from runner.recognition.model_files import megabytes
from storage.corpus.splitting import HeldOutUnit

_USELESS_WER = 70
_USELESS_CER = 50


def _counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}" + ("" if count == 1 else "s")


class NamedRate(NamedTuple):
    name: str
    rate: Rate
    before: Rate | None
    size: str  # of what it was measured on

    @property
    def figures(self) -> str:
        if self.before:
            return f"{self.before.value:.2f}% before, {self.rate.value:.2f}% after"
        return f"{self.rate.value:.2f}%"


@dataclass(frozen=True, kw_only=True)
class Verdict:
    wer: Rate
    cer: Rate
    leads_with_cer: bool  # since the model's words are parts of written ones
    words: int  # in the held-out speech, like the next two
    characters: int
    utterances: int
    held_out: str  # a `HeldOutUnit`
    speakers: int | None  # in the held-out speech, if they are known
    heard_speakers: int | None  # those of them that were trained on
    word_errors: int
    unknown_words: int  # of the held-out words, those that the model lacks
    unknown_word_errors: int  # at those words, with the insertions next to them
    sentences_in_lm: int  # held-out ones that the language model was made from
    lm_source: str  # how to speak of that text
    cut_utterances: int = 0  # held-out ones that were cut from long recordings, by a first model
    wer_before: Rate | None = None  # of the model that was adapted, like the next
    cer_before: Rate | None = None
    model_bytes: int | None = None  # of its folder
    # Vosk's CPU seconds for each second of the held-out audio
    real_time_factor: float | None = field(default=None, compare=False)
    perplexity: float | None = None  # on the held-out words that the language model has
    advice: str = ""

    def as_record(self) -> dict[str, Any]:
        """Return it as run.json holds it."""
        values = asdict(self)
        values |= {name: value._asdict() for name, value in values.items() if isinstance(value, Rate)}
        return values | {"measured_on": self.measured_on}

    @classmethod
    def of_record(cls, record: dict[str, Any]) -> "Verdict":
        values = dict(record)
        values |= {name: Rate(**value) for name, value in record.items() if isinstance(value, dict)}
        del values["measured_on"]
        return cls(**values)

    def scores(self) -> dict[str, float]:
        """Return the rates by their names in the `result` of run.json."""
        scores = {}
        for name, rate in ("wer", self.wer), ("cer", self.cer):
            scores[f"valid_{name}"] = rate.value
            scores[f"valid_{name}_low"] = rate.low
            scores[f"valid_{name}_high"] = rate.high
        if self.wer_before and self.cer_before:
            scores["valid_wer_before"] = self.wer_before.value
            scores["valid_cer_before"] = self.cer_before.value
        return scores

    @property
    def is_useless(self) -> bool:
        if self.cer.value >= _USELESS_CER:
            return True
        return self.wer.value >= _USELESS_WER and not self.leads_with_cer

    @property
    def unknown_share(self) -> float:
        """In per cent of the held-out words."""
        return 100 * self.unknown_words / max(1, self.words)

    @property
    def is_on_new_speakers(self) -> bool:
        return self.heard_speakers == 0

    @property
    def measured_on(self) -> str:
        utterances = _counted(self.utterances, "utterance")
        if self.held_out == HeldOutUnit.GIVEN:
            utterances += " of --valid"
        elif self.held_out == HeldOutUnit.RECORDINGS:
            utterances += " in whole held-out recordings"
        elif self.held_out == HeldOutUnit.UTTERANCES:
            utterances += " held out one by one, not as whole recordings"
        if self.speakers is None or self.heard_speakers is None:
            return f"{utterances}. The speakers are unknown: if it has heard them, new ones will fare worse"
        speakers = _counted(self.speakers, "speaker")
        if self.is_on_new_speakers:
            return f"{utterances}, by {speakers} that it was not trained on"
        if self.heard_speakers == self.speakers:
            return f"{utterances}, by {speakers} that it was also trained on, so new ones will fare worse"
        return f"{utterances}, by {speakers}. It was also trained on {self.heard_speakers:,} of them"

    def rates(self) -> list[NamedRate]:
        """Return the WER and the CER, the leading one first."""
        wer = NamedRate("WER", self.wer, self.wer_before, f"{self.words:,} words")
        cer = NamedRate("CER", self.cer, self.cer_before, f"{self.characters:,} characters")
        return [cer, wer] if self.leads_with_cer else [wer, cer]

    def _headline(self) -> str:
        first, second = self.rates()
        return f"held-out {first.name}: {first.figures}, on {first.size} ({second.name} {second.figures})"

    def findings(self) -> list[tuple[str, str]]:
        """Return what goes with the rates, each after its label."""
        findings = [("measured on", self.measured_on)]
        if self.cut_utterances:
            bias = (
                f"{self.cut_utterances:,} of them were cut from long recordings, where a model could follow"
                " the text. Harder speech is missing, so score on exact transcripts, as --valid"
            )
            findings.append(("not a fair sample", bias))
        lacking = f"{self.unknown_words:,} of the {self.words:,} held-out words ({self.unknown_share:.1f}%)"
        if self.unknown_words:
            lacking += f", which make {self.unknown_word_errors:,} of the {self.word_errors:,} errors"
        findings.append(("the model lacks", lacking))
        if self.sentences_in_lm:
            seen = f"{self.sentences_in_lm:,} of the {self.utterances:,} held-out sentences"
            findings.append(("not new", f"{seen} are in {self.lm_source}, so others will fare worse"))
        if self.perplexity:
            findings.append(("perplexity", f"{self.perplexity:,.1f}, on the held-out words that it has"))
        if self.model_bytes:
            findings.append(("size", megabytes(self.model_bytes)))
        if self.real_time_factor:
            findings.append(
                ("speed", f"{1 / self.real_time_factor:,.1f} times real time, in Vosk on one core")
            )
        findings.append(("next step", self.advice))
        return findings

    def lines(self) -> list[str]:
        """Return it as the terminal shows it."""
        intervals = [
            f"{score.name} {score.rate.low:.1f}% to {score.rate.high:.1f}%" for score in self.rates()
        ]
        findings = (f"{label}: {text}" for label, text in self.findings())
        return [self._headline(), f"95% intervals: {', '.join(intervals)}", *findings]
