"""Finding the words that are to join a trained model, and their pronunciations."""

import math
from collections import Counter
from collections.abc import Container, Mapping, Sequence
from dataclasses import replace
from itertools import chain, islice
from typing import NamedTuple

from components.language.guessing.model import Guesses
from components.language.lexicon import MAX_WORD_PHONES, Lexicon
from components.language.lexicon_file import LexiconLine
from components.language.mixture import Source
from components.language.phone_names import extend_lexicon
from runner.events import Listener, Notice
from runner.pipeline.added_phrases import Phrase, read_added_phrases
from runner.pipeline.texts import read_source
from runner.pipeline.words import commonest, guess_pronunciations
from runner.recognition.base_model import BaseModel
from runner.recognition.seen_sentences import SeenSentences
from storage.errors import require
from storage.io.folder import Folder
from storage.text.normaliser import Normaliser

_WORDS_TO_TRY = 1000  # to tell whether a model's phones are letters
_MIN_SPELT_SHARE = 0.9


class NewWords(NamedTuple):
    lexicon: Lexicon  # the model's, with the new words
    normaliser: Normaliser  # for that
    from_lexicon: list[str]  # the new words of --lexicon
    boosts: Mapping[Phrase, float]  # from --add
    sources: Sequence[Source] = ()  # from --lm

    def word_counts(self) -> Counter[str]:
        """Count the words of --lm."""
        word_counts = Counter[str]()
        for source in self.sources:
            word_counts.update(source.word_counts)
        return word_counts

    def spoken_lexicon(self, original: Lexicon, spoken_words: Container[str]) -> Lexicon:
        """Return the lexicon to train with, which lacks the words that only --lm has."""
        listed = {*original.pronunciations, *self.from_lexicon}.union(*self.boosts)
        pronunciations = self.lexicon.pronunciations.items()
        kept = {word: choices for word, choices in pronunciations if word in listed or word in spoken_words}
        return replace(self.lexicon, pronunciations=kept)


def _spelt_by_letters(
    words: Sequence[str], lexicon: Lexicon, names: Mapping[int, str], normaliser: Normaliser
) -> dict[str, Guesses] | None:
    """Pronounce words by their letters, or return None unless that is how the model's own words are."""
    base_of_name = {name: base for base, name in names.items()}

    def spelt(word: str) -> tuple[int, ...]:
        return tuple(base_of_name.get(letter, 0) for letter in normaliser.letters(word))

    tried = list(islice(lexicon.pronunciations.items(), _WORDS_TO_TRY))
    matches = sum(spelt(word) == tuple(map(lexicon.positions.base_phone, own[0])) for word, own in tried)
    if matches < _MIN_SPELT_SHARE * len(tried):
        return None
    return {word: {bases: 1.0} for word in words if (bases := spelt(word)) and all(bases)}


def _with_guesses(lexicon: Lexicon, guesses: Mapping[str, Guesses]) -> Lexicon:
    pronunciations = dict(lexicon.pronunciations)
    costs = dict(lexicon.costs)
    usual = lexicon.usual_costs
    for word, probabilities in guesses.items():
        for bases, probability in probabilities.items():
            if len(bases) <= MAX_WORD_PHONES:
                phones = lexicon.positions.word_phones(bases)
                pronunciations.setdefault(word, []).append(phones)
                cost = math.log(max(probabilities.values()) / probability)
                costs[word, phones] = usual._replace(cost=usual.cost + cost)
    return replace(lexicon, pronunciations=pronunciations, costs=costs)


def pronounce(
    lacking: Counter[str],
    lexicon: Lexicon,
    base: BaseModel,
    normaliser: Normaliser,
    folder: Folder,
    inputs: Sequence[str],
    listener: Listener,
) -> tuple[Lexicon, str]:
    """Add words to a model's lexicon, by their letters or by guesses. Also returns why any is not added."""
    names = base.graph.phone_names()
    guesses = _spelt_by_letters(list(lacking), lexicon, names, normaliser)
    why_not = "they have letters or signs that the model's words lack"
    if guesses is None:
        base_phones = [
            lexicon.positions.base_phone(phone) for phone in range(len(lexicon.positions.of_phone))
        ]
        known = (
            (word, [tuple(map(base_phones.__getitem__, phones)) for phones in choices])
            for word, choices in lexicon.pronunciations.items()
        )
        guesses, why_not = guess_pronunciations(lacking, known, folder, inputs, listener, names)
    return _with_guesses(lexicon, guesses), why_not


def read_listed_words(
    base: BaseModel,
    lexicon_lines: Sequence[LexiconLine],
    add: Sequence[str],
    language: str | None,
    listener: Listener,
) -> NewWords:
    """Read --lexicon and --add. The words of --add are in the normaliser, and not yet in the lexicon."""
    lexicon = base.graph.lexicon
    old_words = lexicon.pronunciations
    if lexicon_lines:
        lexicon = extend_lexicon(lexicon, lexicon_lines, base.graph.phone_names())
    from_lexicon = [word for word in lexicon.pronunciations if word not in old_words]
    if lexicon_lines:
        listener(Notice(f"new words in --lexicon: {len(from_lexicon):,}"))
    normaliser = Normaliser(lexicon.pronunciations, language=language)
    if warning := normaliser.language_warning:
        listener(Notice(warning))
    boosts = read_added_phrases(add, normaliser)
    if lacking := [word for word in chain(*boosts) if word not in normaliser]:
        normaliser = Normaliser(chain(lexicon.pronunciations, lacking), language=language)
    return NewWords(lexicon, normaliser, from_lexicon, boosts)


def with_texts_and_guesses(
    listed: NewWords,
    base: BaseModel,
    lm: Sequence[str],
    seen: SeenSentences | None,
    folder: Folder,
    inputs: Sequence[str],
    listener: Listener,
) -> NewWords:
    """Read --lm, and pronounce the words that the lexicon lacks. No list replaces one of the `inputs`."""
    lexicon = replace(base.graph.weighted_lexicon(), pronunciations=listed.lexicon.pronunciations)
    sources = [read_source(path, listed.normaliser, seen, listener, lexicon.pronunciations) for path in lm]
    listed = listed._replace(sources=sources)
    added_words = list(dict.fromkeys(chain(*listed.boosts)))
    word_counts = listed.word_counts()
    word_counts.update(dict.fromkeys(added_words, 1 + max(word_counts.values(), default=0)))
    lacking = Counter({word: n for word, n in word_counts.items() if word not in lexicon.pronunciations})

    lexicon, why_not = pronounce(lacking, lexicon, base, listed.normaliser, folder, inputs, listener)

    unspoken = Counter({word: 0 for word in added_words if word not in lexicon.pronunciations})
    require(
        not unspoken,
        f"--add has words whose pronunciation cannot be guessed, since {why_not}: {commonest(unspoken)}."
        " Give it by --lexicon, perhaps as `WORD = WORDS IT SOUNDS LIKE`",
    )
    for source in sources:
        has_words = any(word in lexicon.pronunciations for word in source.model.words)
        require(has_words, f"no word of {source.name} has a pronunciation")
    normaliser = listed.normaliser
    if any(word not in normaliser for word in lacking if word in lexicon.pronunciations):
        normaliser = Normaliser(lexicon.pronunciations, language=normaliser.language_code)
    return listed._replace(lexicon=lexicon, normaliser=normaliser)
