"""A text as the user typed it, word by word, with the ways in which each word may be spoken."""

from collections.abc import Iterable, Iterator
from itertools import islice, product
from typing import NamedTuple

import regex

from storage.text.boundaries import GLUE, UNSPACED_SCRIPTS
from storage.text.normaliser import Normaliser
from storage.text.spelling_out import Readings

_MAX_READINGS = 12
_UNSPACED = regex.compile(rf"[{UNSPACED_SCRIPTS}--\p{{Hangul}}]", regex.V1)
_WORD = regex.compile(r"[\p{L}\p{M}]+")
_BROKEN_WORD = regex.compile(r"(?<![\p{L}\p{M}])([\p{L}\p{M}]++)[-\u00ad\u2010]\s+(\p{Ll}[\p{L}\p{M}]*)")
_LAST_MARK = regex.compile(r"(?r)[\p{Terminal_Punctuation}\p{Dash}\u2026][^\p{L}\p{N}]*$")
_SENTENCE_END = regex.compile(r"(?r)\p{Sentence_Terminal}[^\p{L}\p{N}]*$")


class TypedWord(NamedTuple):
    typed: str  # with its punctuation, and any tag that follows it
    readings: Readings  # normalised, the likeliest first. Each has one word or more
    follows_space: bool = True

    @property
    def words(self) -> list[str]:
        return self.readings[0].split()

    @property
    def ends_in_mark(self) -> bool:
        return bool(_LAST_MARK.search(self.typed))

    @property
    def ends_sentence(self) -> bool:
        return bool(_SENTENCE_END.search(self.typed))


def as_typed(words: Iterable[TypedWord]) -> str:
    return "".join(f" {word.typed}" if word.follows_space else word.typed for word in words).lstrip()


def _unspaced_words(typed: str, words: list[str]) -> list[TypedWord] | None:
    """Cut text that has no spaces where its words begin. Returns None if they are not written so."""
    starts = []
    position = 0
    for word in words:
        found = regex.compile(regex.escape(word), regex.IGNORECASE).search(typed, position)
        starts.append(found.start() if found else -1)
        position = found.end() if found else position
    kept = [number for number, start in enumerate(starts) if start > 0 and number]
    if not kept:
        return None
    bounds = [0, *(starts[number] for number in kept), len(typed)]
    firsts = [0, *kept, len(words)]
    return [
        TypedWord(
            typed[bounds[part] : bounds[part + 1]],
            (" ".join(words[firsts[part] : firsts[part + 1]]),),
            not part,
        )
        for part in range(len(kept) + 1)
    ]


class WordSplitter:
    """Splits texts into typed words. Equal ones are shared, since a book has few that differ."""

    def __init__(self, normaliser: Normaliser) -> None:
        self._normaliser = normaliser
        self._known: dict[str, list[TypedWord]] = {}

    def _spoken(self, normalised: str) -> str:
        return " ".join(word for word in normalised.split() if not self._normaliser.is_noise(word))

    def _of_token(self, token: str, typed: str) -> list[TypedWord]:
        ways = islice(product(*self._normaliser.readings(token)), _MAX_READINGS)
        readings = tuple(filter(None, (self._spoken(" ".join(way)) for way in ways)))
        if readings and _UNSPACED.search(token) and (parts := _unspaced_words(typed, readings[0].split())):
            return parts
        return [TypedWord(typed, readings)] if readings else []

    def _tokens(self, text: str) -> Iterator[tuple[str, str]]:
        """Yield each token as the normaliser has it, and with the spaces that it was typed with."""
        unchanged = set(text.split())
        for token in self._normaliser.tokens(text):
            yield token, token if token in unchanged else token.replace(GLUE, " ").replace("_", " ")

    def mend_broken_words(self, text: str) -> str:
        """Join a word that a line's end broke, if the lexicon or the text has it whole."""
        whole_words = set(_WORD.findall(text.lower())) if _BROKEN_WORD.search(text) else set()

        def mended(broken: regex.Match) -> str:
            word = broken[1] + broken[2]
            return word if word.lower() in whole_words or self._normaliser.find(word) else broken[0]

        return _BROKEN_WORD.sub(mended, text)

    def split(self, text: str, *, keeps_tags: bool = True) -> list[TypedWord]:
        """What is not spoken, such as a dash or a tag, goes with the word before it, or else the first."""
        words: list[TypedWord] = []
        unspoken: list[str] = []

        def attach_unspoken() -> None:
            words[-1] = words[-1]._replace(typed=" ".join([words[-1].typed, *unspoken]))

        for token, typed in self._tokens(text):
            if typed not in self._known:
                self._known[typed] = self._of_token(token, typed)
            own = self._known[typed]
            if not own:
                if keeps_tags or not self._normaliser.normalise(token):
                    unspoken.append(typed)
                continue
            if unspoken and words:
                attach_unspoken()
            elif unspoken:
                own = [own[0]._replace(typed=" ".join([*unspoken, own[0].typed])), *own[1:]]
            unspoken.clear()
            words += own
        if unspoken and words:
            attach_unspoken()
        return words
