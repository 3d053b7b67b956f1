"""Other speech and noise, which a new model learns to call [unk]."""

import math
from collections.abc import Iterator
from itertools import accumulate, takewhile

from components.language.symbols import UNKNOWN_WORD
from runner.pipeline.survey import Surveyed
from storage.corpus.corpus import Corpus
from storage.corpus.splitting import random_rank
from storage.corpus.utterance import Utterance
from storage.errors import require

_PIECE_SECONDS = 3.0
_MIN_SECONDS = 0.3
_SECONDS_PER_WORD = 1.0  # silences may come between the words
_MAX_SHARE = 1.0  # of the speech's length


def _pieces(utterance: Utterance, seconds: float) -> Iterator[Utterance]:
    count = math.ceil(seconds / _PIECE_SECONDS)
    length = math.floor(100 * seconds / count) / 100
    text = " ".join([UNKNOWN_WORD] * math.ceil(length / _SECONDS_PER_WORD))
    for number in range(count):
        start = utterance.start + number * length
        key = f"negative-{utterance.key}-{number}"
        yield utterance._replace(key=key, text=text, speaker=None, start=start, end=start + length)


def negative_utterances(negatives: Surveyed, speech_hours: float) -> Corpus:
    """Cut the audio into short utterances of [unk], and take no more of them than there is speech."""
    pieces: list[Utterance] = []
    for utterance in negatives.corpus:
        facts = negatives.facts[utterance.key]
        if facts.seconds >= _MIN_SECONDS and not facts.is_silent:
            pieces += _pieces(utterance, facts.seconds)
    require(pieces, f"--negatives {negatives.corpus.name}: all its audio is silent or too short")
    pieces.sort(key=lambda piece: random_rank(piece.key))
    seconds_before = accumulate((piece.end - piece.start for piece in pieces), initial=0.0)
    count = sum(
        1 for _ in takewhile(lambda seconds: seconds < _MAX_SHARE * 3600 * speech_hours, seconds_before)
    )
    return Corpus(pieces[:count], negatives.corpus.name).by_recording()
