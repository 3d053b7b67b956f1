"""A user's lexicon, for a model whose phones may have no names."""

import re
import sys
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from components.decoding.graph_walks import MAX_WORD_PHONES
from components.hmm.word_positions import NONWORD, SUFFIXES, WordEdges
from components.language.lexicon import Lexicon
from storage.errors import InputError, error_context, require
from storage.io.text import text_lines
from storage.text.normaliser import Speller, folded

NOT_WORDS = ("<eps>", "#0", "<s>", "</s>")
SOUNDS_LIKE = "="

_PROBABILITY = re.compile(r"1|[01]?\.[0-9]+(e-[0-9]+)?|[1-9](\.[0-9]+)?e-[0-9]+")
_SILENCE_FIGURES = re.compile(r"([0-9]+\.[0-9]+ ){3}")  # as lexiconp_silprob.txt has them
_STRESS = re.compile("(?<=[A-Z])[012]$")  # CMUdict's marks
_VOTE = 1000  # of a word with one pronunciation of that length. Those with several say much less.
_ADVICE = (
    "Use the names that `descant model lexicon` prints, or add lines for a few of the model's own words"
    f" that have this phone, or write `WORD {SOUNDS_LIKE} WORDS IT SOUNDS LIKE`"
)


class Entry(NamedTuple):
    place: str
    word: str
    phones: list[str]
    probability: float


def read_entries(path: str) -> list[Entry]:
    """Kaldi's form, with or without probabilities, or CMUdict's."""
    entries = []
    for number, line in enumerate(text_lines(path, "a lexicon"), 1):
        words = unicodedata.normalize("NFC", line).partition(" # ")[0].split()
        if words and not words[0].startswith(";;;") and words[0] != "#":
            word, phones = re.sub(r"(?<=.)\([0-9]+\)$", "", words[0]), words[1:]
            probability = float(phones.pop(0)) if phones and _PROBABILITY.fullmatch(phones[0]) else 1.0
            phones = phones[3:] if _SILENCE_FIGURES.match(" ".join(phones)) else phones
            with error_context(place := f"{path} line {number}"):
                require(phones and phones != [SOUNDS_LIKE], f"{word} has no phones")
                require(word not in NOT_WORDS, f"{word} cannot be a word")
                require(0 < probability <= 1, f"{word} cannot have the probability {probability:g}")
            entries.append(Entry(place, word, list(map(sys.intern, phones)), probability))
    require(entries, f"{path} holds no words")
    return entries


def sound_names(edges: WordEdges, phones: Mapping[int, str]) -> dict[int, str]:
    """From phones.txt, or p1, p2 and so on if that does not fit the model, as a released one may not."""
    placed = {phone: SUFFIXES[kind] for phone, kind in enumerate(edges.kinds.tolist()) if kind != NONWORD}
    fits = all(phones.get(phone, "").endswith(suffix) for phone, suffix in placed.items())
    fits &= phones.get(len(edges.kinds), "#").startswith("#")
    sounds = sorted({edges.sound(phone) for phone in placed})
    return {sound: phones[sound][:-2] if fits else f"p{number}" for number, sound in enumerate(sounds, 1)}


def lexicon_lines(lexicon: Lexicon, names: Mapping[int, str]) -> Iterator[str]:
    by_phone = [names.get(lexicon.edges.sound(phone), "") for phone in range(len(lexicon.edges.kinds))]
    for word in sorted(lexicon.words):
        for phones in sorted(lexicon.words[word]):
            yield f"{word} {' '.join(by_phone[phone] for phone in phones)}\n"


def _learnt_names(entries: Sequence[Entry], lexicon: Lexicon, speller: Speller) -> dict[str, int]:
    """Where a line is for one of the model's words, its names line up with that word's sounds."""
    votes: dict[str, Counter[int]] = defaultdict(Counter)
    for _, word, names, _ in (entry for entry in entries if entry.phones[0] != SOUNDS_LIKE):
        choices = [own for own in lexicon.words.get(speller.find(word) or "", ()) if len(own) == len(names)]
        for phones in choices:
            for name, phone in zip(names, phones, strict=True):
                votes[name][lexicon.edges.sound(phone)] += _VOTE // len(choices) ** 3
    leaders = {name: own.most_common(1)[0] for name, own in votes.items()}
    return {name: sound for name, (sound, count) in leaders.items() if 2 * count > votes[name].total()}


def with_entries(lexicon: Lexicon, entries: Sequence[Entry], names: Mapping[int, str]) -> Lexicon:
    """A word that the model has gains a pronunciation. `names` are those of `sound_names`."""
    speller, words, edges, new = Speller(lexicon.words), dict(lexicon.words), lexicon.edges, dict[str, str]()
    known = {name: sound for sound, name in names.items()}
    if all(re.fullmatch("p[0-9]+", name) for name in known):
        known = _learnt_names(entries, lexicon, speller) | known

    def sounds_of(name: str, is_word: bool) -> list[int]:
        if is_word and (word := speller.find(name)):
            return [edges.sound(phone) for phone in lexicon.words[word][0]]
        if not is_word and (sound := known.get(name) or known.get(_STRESS.sub("", name))):
            return [sound]
        raise InputError(
            f"the model has no word {name}" if is_word else f"the model has no phone named {name}. {_ADVICE}"
        )

    for place, typed, given, _ in entries:
        with error_context(place):
            is_like = given[0] == SOUNDS_LIKE
            sounds = [sound for name in given[is_like:] for sound in sounds_of(name, is_like)]
            require(len(sounds) <= MAX_WORD_PHONES, f"a word may have up to {MAX_WORD_PHONES} phones")
            word = speller.find(typed) or new.setdefault(folded(typed), typed)
            words[word] = list(dict.fromkeys([*words.get(word, ()), edges.placed(sounds)]))
    return replace(lexicon, words=words)
