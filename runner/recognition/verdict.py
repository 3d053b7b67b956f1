"""The verdict on a model: its error rates, on whom they were measured, and what would help most.

It holds counts and paths, and none of the user's words or speakers, so it may be sent to MLflow.
"""

from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
from typing import Any, NamedTuple

from runner.recognition.intervals import Rate
from runner.recognition.model_files import megabytes
from storage.corpus.splitting import HeldOutUnit

TRAINED_ON = "trained on"  # among the hours that a teacher was given

_USELESS_WER = 70
_USELESS_CER = 50
# Against model-labelled text, the same figures have other names: in run.json's `result`, and in its verdict.
_SCORE_NAMES = {"wer": "agreement", "cer": "character_agreement"}
_RECORD_NAMES = {
    "wer": "disagreement",
    "cer": "character_disagreement",
    "wer_before": "disagreement_before",
    "cer_before": "character_disagreement_before",
}
_RATE_FIELDS = tuple(_RECORD_NAMES)


def _counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}" + ("" if count == 1 else "s")


def agreement(error_rate: float) -> float:
    """Return how far a model agrees with a teacher, in per cent, given its errors against that one's text."""
    return max(100 - error_rate, 0.0)


def _as_agreement(errors: Rate) -> Rate:
    return Rate(agreement(errors.value), low=agreement(errors.high), high=agreement(errors.low))


def is_score(name: str) -> bool:
    """Tell whether a name in the `result` of run.json is that of a figure which Vosk gave."""
    rate = name.removeprefix("valid_").removeprefix("keep_")
    return name.startswith("valid_") and rate.startswith((*_SCORE_NAMES, *_SCORE_NAMES.values()))


def describe_hours(hours: Mapping[str, float]) -> str:
    """Say what became of some audio. The first entry is what was kept, and the others are reasons."""
    (fate, kept), *lost = hours.items()
    total = sum(hours.values())
    unit, scale = ("hours", 1) if total >= 1 else ("minutes", 60)
    text = f"{scale * kept:,.2f} of {scale * total:,.2f} {unit} are {fate}"
    by_size = sorted(lost, key=lambda entry: -entry[1])
    reasons = "; ".join(
        f"{scale * amount:,.2f}, {reason}" for reason, amount in by_size if scale * amount >= 0.005
    )
    return f"{text}. Of the rest: {reasons}" if reasons else text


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
    wer: Rate  # or if `is_agreement`, the same sum against a teacher's text, like the next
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
    labelled_utterances: int = 0  # held-out ones whose text is model-labelled
    teacher: str | None = None  # of any such text, held out or not
    label_hours: dict[str, float] = field(default_factory=dict)  # TRAINED_ON, and the rest by the reason
    # With --teacher self, the leading rate of the model that learnt from transcripts alone, and of the next.
    first_model_rate: float | None = None
    second_model_rate: float | None = None
    is_first_model: bool = False  # that is delivered, and that all else here describes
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
        if self.is_agreement:
            values = {_RECORD_NAMES.get(name, name): value for name, value in values.items()}
        return values | {"measured_on": self.measured_on}

    @classmethod
    def of_record(cls, record: dict[str, Any]) -> "Verdict":
        field_names = {recorded: name for name, recorded in _RECORD_NAMES.items()}
        values = {field_names.get(name, name): value for name, value in record.items()}
        values |= {name: Rate(**values[name]) for name in _RATE_FIELDS if values.get(name)}
        del values["measured_on"]
        return cls(**values)

    @property
    def is_agreement(self) -> bool:
        """Whether the rates are against a teacher's text. They then lack the errors that both models make."""
        return self.labelled_utterances > 0

    @property
    def leading_error_rate(self) -> float:
        return (self.cer if self.leads_with_cer else self.wer).value

    def _shown(self, errors: Rate) -> Rate:
        return _as_agreement(errors) if self.is_agreement else errors

    def scores(self) -> dict[str, float]:
        """Return the rates by their names in the `result` of run.json."""
        scores = {}
        for kind, errors, before in ("wer", self.wer, self.wer_before), ("cer", self.cer, self.cer_before):
            name = f"valid_{_SCORE_NAMES[kind] if self.is_agreement else kind}"
            rate = self._shown(errors)
            scores[name] = rate.value
            scores[f"{name}_low"] = rate.low
            scores[f"{name}_high"] = rate.high
            if before:
                scores[f"{name}_before"] = self._shown(before).value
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
        """Return the rates of words and of characters, the leading one first."""
        word_name = "WER"
        character_name = "CER"
        if self.is_agreement:
            word_name = "agreement by words" if self.leads_with_cer else "agreement with the teacher"
            character_name = (
                "agreement with the teacher" if self.leads_with_cer else "agreement by characters"
            )

        def named(name: str, errors: Rate, before: Rate | None, size: str) -> NamedRate:
            return NamedRate(name, self._shown(errors), self._shown(before) if before else None, size)

        words = named(word_name, self.wer, self.wer_before, f"{self.words:,} words")
        characters = named(character_name, self.cer, self.cer_before, f"{self.characters:,} characters")
        return [characters, words] if self.leads_with_cer else [words, characters]

    def _headline(self) -> str:
        first, second = self.rates()
        return f"held-out {first.name}: {first.figures}, on {first.size} ({second.name} {second.figures})"

    def _teacher_findings(self) -> list[tuple[str, str]]:
        findings = []
        if self.is_agreement:
            bias = (
                f"the text of {self.labelled_utterances:,} of them is model-labelled, so the teacher's own"
                " errors, and the speech that it could not label, are not counted"
            )
            findings.append(("not true transcripts", bias))
        if self.label_hours:
            by = f"by {self.teacher}; " if self.teacher else ""
            findings.append(("model-labelled", by + describe_hours(self.label_hours)))
        if self.first_model_rate is not None and self.second_model_rate is not None:
            figures = [self.first_model_rate, self.second_model_rate]
            first, second = map(agreement, figures) if self.is_agreement else figures
            rates = f"{first:.2f}% from the transcripts alone, and {second:.2f}% with that model's labels too"
            if self.is_first_model:
                rates += ". The labels do not help, so the first model is delivered"
            findings.append(("self-training", rates))
        return findings

    def findings(self) -> list[tuple[str, str]]:
        """Return what goes with the rates, each after its label."""
        findings = [("measured on", self.measured_on), *self._teacher_findings()]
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
