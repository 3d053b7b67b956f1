"""A tier of a TextGrid or an ELAN file, and what its name tells of it."""

import re
from enum import StrEnum
from statistics import median
from typing import NamedTuple

# How aligners label the gaps between words.
SILENCE_LABELS = frozenset(["<eps>", "<sil>", "<p:>", "!SIL", "sil", "sp", "{SL}"])

_MIN_INTERVALS_TO_JUDGE = 10
_MAX_PHONE_SECONDS = 0.13  # the median of a tier, like the next
_MAX_WORD_SECONDS = 0.6


class TierKind(StrEnum):
    UTTERANCES = "utterances"
    WORDS = "words"
    PHONES = "phones"
    NOTES = "notes"  # or anything else that is not what was said
    UNKNOWN = "unknown"


# The first that fits wins, so that word-gloss is no tier of words. Toolbox, FLEx and MAUS use the short ones.
_KINDS_BY_NAME = {
    TierKind.NOTES: "translation translations transl traduction traducción übersetzung ft gloss glosses ge"
    " gls note notes comment comments ref segnum pos morph morphemes gesture gestures noise events silences"
    " tones title kan",
    TierKind.WORDS: "word words wrd ort",
    TierKind.PHONES: "phone phones phoneme phonemes phn mau syllable syllables",
    TierKind.UTTERANCES: "utterance utterances transcription transcript orthography text tx txt",
}
_ALIGNER_NAME = re.compile(
    r"(?:(?P<speaker>.+) - )?(?P<kind>utterances|words?|phones?)(?: \(overlap (?P<lane>\d+)\))?"
)


class Interval(NamedTuple):
    start: float  # seconds into the recording
    end: float
    text: str


class Tier(NamedTuple):
    name: str
    intervals: list[Interval]  # those that have text, by their starts
    participant: str | None = None
    parent: str | None = None  # the name of the tier on which it depends

    @property
    def aligner_voice(self) -> tuple[str | None, str | None] | None:
        """The speaker and the lane in a name such as `ann - words`, or None for any other name."""
        match = _ALIGNER_NAME.fullmatch(self.name)
        return (match["speaker"], match["lane"]) if match else None

    @property
    def speaker(self) -> str | None:
        voice = self.aligner_voice
        return self.participant or (voice[0] if voice else None)

    @property
    def plain_name(self) -> str:
        """Its name without the speaker's: `words` for `ann - words`, and `tx` for `tx@ann`."""
        match = _ALIGNER_NAME.fullmatch(self.name)
        return match["kind"] if match else self.name.partition("@")[0]

    @property
    def kind(self) -> TierKind:
        """What it holds, by its name, or else by the lengths of its intervals."""
        name_parts = set(re.findall(r"[^\W\d_]+", self.plain_name.lower()))
        for kind, names in _KINDS_BY_NAME.items():
            if name_parts.intersection(names.split()):
                return kind
        has_phrases = any(" " in interval.text for interval in self.intervals)
        if has_phrases or len(self.intervals) < _MIN_INTERVALS_TO_JUDGE:
            return TierKind.UNKNOWN
        usual_seconds = median(interval.end - interval.start for interval in self.intervals)
        if usual_seconds <= _MAX_PHONE_SECONDS:
            return TierKind.PHONES
        return TierKind.WORDS if usual_seconds <= _MAX_WORD_SECONDS else TierKind.UNKNOWN


def aligner_name(kind: TierKind, speaker: str | None, lane: int) -> str:
    """Name a tier as Montreal Forced Aligner does. Lanes, from 0, hold one speaker's overlapping passages."""
    name = f"{speaker} - {kind}" if speaker else str(kind)
    return f"{name} (overlap {lane})" if lane else name


def labelled(intervals: list[Interval]) -> list[Interval]:
    """Return the intervals that have text, by their starts."""
    with_text = [interval for interval in intervals if interval.text and interval.text not in SILENCE_LABELS]
    return sorted(with_text, key=lambda interval: interval.start)
