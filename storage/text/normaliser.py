"""The one way from text as people type it to words: for transcripts, language-model text and scoring."""

from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import chain

from storage.text.boundaries import WORD, split_sentences
from storage.text.letters import letters
from storage.text.orthography import Orthography
from storage.text.tags import is_markup, is_tag, join_tags, split_at_tags
from storage.text.vocabulary import Vocabulary

_QUOTES_AND_DASHES = '"\u201c\u201d\u201e\u00ab\u00bb()-_.'
_CLAUSE_ENDS = ",;!?"


class Normaliser:
    """Puts text in the words of a vocabulary, whatever its case, Unicode composition and punctuation."""

    def __init__(self, vocabulary: Iterable[str], *, is_open: bool = False) -> None:
        """A word that the vocabulary lacks takes the case that most of its words have.

        An open vocabulary is one whose new words are pronounced by their letters. They are put in lower case.
        """
        self._vocabulary = Vocabulary(vocabulary)
        self._is_open = is_open
        self._orthography = Orthography({})
        self._words_of_token: dict[str, str] = {}  # a corpus has few distinct tokens
        self._scoring_words_of_word: dict[str, list[str]] = {}

    def __contains__(self, word: str) -> bool:
        return word in self._vocabulary.words

    def study(self, texts: Iterable[str | None]) -> None:
        """Learn how a corpus writes the words that will join an open vocabulary, before normalising it."""
        if self._is_open:
            token_counts = Counter(chain.from_iterable(map(self.tokens, filter(None, texts))))
            self._orthography = Orthography(token_counts)
            self._words_of_token.clear()

    def find(self, word: str) -> str | None:
        """Return one word as the vocabulary spells it, or None if it lacks the word."""
        return self._vocabulary.find(word)

    def letters(self, word: str) -> tuple[str, ...]:
        """Return the letters by which a word is pronounced if it has no phones. It may have none."""
        return () if is_tag(word) else letters(word, turkic=self._orthography.is_turkic)

    def is_noise(self, word: str) -> bool:
        """Tell whether a word of normalised text needs no pronunciation."""
        return is_tag(word)

    def tokens(self, text: str) -> list[str]:
        """Split text at the spaces outside its tags. A token gives the same words wherever it stands."""
        return join_tags(text, self._vocabulary.words).split()

    def normalise(self, text: str) -> str:
        """Return the text's words, with a space between each two. A tag such as [noise] is one word."""
        tokens = self.tokens(text)
        known = self._words_of_token
        try:
            return " ".join(filter(None, map(known.__getitem__, tokens)))
        except KeyError:
            for token in tokens:
                if token not in known:
                    known[token] = " ".join(self._split(token))
            return " ".join(filter(None, map(known.__getitem__, tokens)))

    def words(self, text: str) -> list[str]:
        return self.normalise(text).split()

    def sentences(self, line: str) -> Iterator[list[str]]:
        """Yield the words of each sentence of a line of running text."""
        return map(self.words, split_sentences(join_tags(line, self._vocabulary.words)))

    def scoring_words(self, text: str) -> list[str]:
        """Return the words in the form in which two texts are compared: with no tags, case or punctuation."""
        known = self._scoring_words_of_word
        scoring_words = []
        for word in self.words(text):
            if word not in known:
                known[word] = self._scoring_form(word)
            scoring_words += known[word]
        return scoring_words

    def _scoring_form(self, word: str) -> list[str]:
        if is_tag(word):
            return []
        folding = self._vocabulary.fold(word)
        parts = WORD.findall(folding)
        if len(parts) == 1 and self.find(parts[0]):
            # The mark is all that tells `ten:` from `ten`, where both are words.
            return [folding.rstrip(_QUOTES_AND_DASHES + _CLAUSE_ENDS).lstrip(_QUOTES_AND_DASHES)]
        return parts

    def _split(self, token: str) -> list[str]:
        if not is_markup(token) and (word := self.find(token)):
            return [word]
        words = []
        for part in split_at_tags(token):
            if not is_tag(part):
                words += self._split_speech(part)
            elif part in self or not is_markup(part):
                words.append(self.find(part) or part)
        return words

    def _split_speech(self, text: str) -> list[str]:
        if not self._is_open:
            words = self._vocabulary.split(text)
            return [word if word in self else self._vocabulary.new_word(word) for word in words]
        if not self._vocabulary.words:
            return self._orthography.split(text)
        words = self._vocabulary.split(text)
        if all(word in self for word in words):
            return words
        return [self.find(word) or word for word in self._orthography.split(text)]
