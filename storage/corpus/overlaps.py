"""Finding where a corpus has two speakers talk at once, on one channel."""

from collections.abc import Iterator
from typing import NamedTuple

from storage.corpus.corpus import Corpus
from storage.corpus.utterance import Utterance

_MIN_SECONDS = 0.25  # annotations often reach a little into the next


class Overlap(NamedTuple):
    first: Utterance
    second: Utterance  # which starts no earlier

    @property
    def start(self) -> float:
        return self.second.start

    @property
    def end(self) -> float:
        return min(self.first.end, self.second.end)


def _is_other_voice(first: Utterance, second: Utterance) -> bool:
    # In Kaldi, an unknown speaker has its utterance's key.
    are_known = all(own.speaker not in (None, own.key) for own in (first, second))
    are_apart = None not in (first.channel, second.channel) and first.channel != second.channel
    return are_known and first.speaker != second.speaker and not are_apart


def find_overlaps(corpus: Corpus) -> Iterator[Overlap]:
    """The corpus must be sorted by recording. Of each voice, the utterance that ends last is compared."""
    going_on: dict[tuple[str | None, int | None], Utterance] = {}
    for utterance in corpus:
        going_on = {
            voice: earlier
            for voice, earlier in going_on.items()
            if (earlier.audio, earlier.offset) == (utterance.audio, utterance.offset)
            and earlier.end - utterance.start >= _MIN_SECONDS
        }
        yield from (
            Overlap(other, utterance) for other in going_on.values() if _is_other_voice(other, utterance)
        )
        voice = utterance.speaker, utterance.channel
        if utterance.speaker and (voice not in going_on or going_on[voice].end < utterance.end):
            going_on[voice] = utterance
