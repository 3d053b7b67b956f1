"""The phones of a new model: those that its transcripts have, and their rarer relatives."""

from collections import Counter, defaultdict
from collections.abc import Iterable
from typing import NamedTuple

from components.hmm.phone_set import SILENCE, PhoneSet
from components.language.dictionary import Dictionary, family
from components.language.lexicon import Lexicon
from runner.events import Listener, Notice
from storage.errors import require

MAX_SOUNDS = 400
NOISE = "SPN"  # the phone of a word that has no pronunciation

_ENOUGH_SAMPLES = 20  # of a sound, for pdfs of its own
_PHONES_TO_SHOW = 20


class Inventory(NamedTuple):
    phones: PhoneSet
    unheard: set[str]  # the other phones that words have
    stand_ins: dict[str, str]  # the sound whose pdfs each has
    lexicon: Lexicon  # of the transcripts' words


def _stand_ins(sounds: set[str], samples: Counter[str]) -> dict[str, str]:
    """A rare sound goes with the commonest of its family. One whose family is never spoken is not listed."""
    families = defaultdict(list)
    for sound, _ in samples.most_common():
        families[family(sound)].append(sound)
    heard = (sound for sound in sounds if family(sound) in families)
    return {own: own if samples[own] >= _ENOUGH_SAMPLES else families[family(own)][0] for own in heard}


def _tell_unheard(dictionary: Dictionary, unheard: set[str], listener: Listener) -> None:
    if not (lost := sorted(unheard.difference(dictionary.silences))):
        return
    if place := dictionary.phones.get(lost[0]):
        lost[0] += f" (first in {place})"
    names = ", ".join(lost[:_PHONES_TO_SHOW]) + ", ..." * (len(lost) > _PHONES_TO_SHOW)
    listener(
        Notice(f"no transcript has the phones {names}, so the pronunciations that have them are left out")
    )


def take_inventory(
    dictionary: Dictionary, counts: Counter[str], others: Iterable[str], listener: Listener
) -> Inventory:
    """`counts` has the transcripts' words, and `others` are those that only the graph may need."""
    noise = next((name for name in dictionary.silences if name.upper() == NOISE), NOISE)
    pause, *noises = silences = list(dict.fromkeys([*(dictionary.silences or ["SIL"]), noise]))
    said, samples = {word: list(dictionary.ways(word)) or [(noise,)] for word in counts}, Counter[str]()
    for word, ways in said.items():
        samples.update(dict.fromkeys((sound for way in ways for sound in way), counts[word]))
    sounds = {*samples, *(sound for word in others for way in dictionary.ways(word) for sound in way)}
    spoken = Counter({sound: count for sound, count in samples.items() if sound not in silences})
    require(spoken, "the transcripts' words have no phones but silences")
    stand_ins = _stand_ins(sounds.difference(silences), spoken)
    require(
        len(stand_ins) <= MAX_SOUNDS,
        f"the words have {len(stand_ins):,} {'letters' if dictionary.spells else 'phones'}, and the limit is"
        f" {MAX_SOUNDS}: give a --lexicon that has fewer phones",
    )
    phones = PhoneSet((pause, *(name for name in noises if samples[name])), tuple(sorted(stand_ins)))
    _tell_unheard(dictionary, unheard := sounds.difference(phones.numbers), listener)
    words = {word: list(map(phones.placed, ways)) for word, ways in said.items()}
    return Inventory(phones, unheard, stand_ins, Lexicon(words, phones.edges, SILENCE))
