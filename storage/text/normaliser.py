"""The one way from text as people type it to words: for transcripts, language-model text and scoring."""

from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import chain

from storage.text.boundaries import WORD, sentence_end
from storage.text.language import Language
from storage.text.letters import letters
from storage.text.orthography import Orthography
from storage.text.spelling_out import Readings, SpellingOut, has_unread_digits
from storage.text.tags import is_markup, is_tag, join_tags, split_at_tags
from storage.text.vocabulary import Vocabulary

_QUOTES_AND_DASHES = '"\u201c\u201d\u201e\u00ab\u00bb()-_.'
_CLAUSE_ENDS = ",;!?"


class Normaliser:
    """Puts text in the words of a vocabulary, whatever its case, Unicode composition and punctuation."""

    def __init__(
        self, vocabulary: Iterable[str], *, is_open: bool = False, language: str | None = None
    ) -> None:
        """A word that the vocabulary lacks takes the case that most of its words have.

        An open vocabulary is one whose new words are pronounced by their letters. They are put in lower case.
        With the code of a `language`, numbers and abbreviations are spelt out, if there are rules for it.
        """
        self.language = None if language is None else Language.parse(language)
        self._vocabulary = Vocabulary(vocabulary)
        self._is_open = is_open
        self._orthography = Orthography({})
        self._spelling_out = SpellingOut.of(self.language, self._vocabulary, self._split, is_open=is_open)
        self._sentence_end = self._spelling_out.sentence_end if self._spelling_out else sentence_end()
        self._words_of_token: dict[str, str] = {}  # a corpus has few distinct tokens
        self._scoring_words_of_word: dict[str, list[str]] = {}

    @property
    def spells_numbers(self) -> bool:
        return self._spelling_out is not None

    @property
    def language_code(self) -> str | None:
        return str(self.language) if self.language else None

    @property
    def language_warning(self) -> str | None:
        """What to tell the user if numbers are not spelt out though a language was given."""
        if self.language and not self.spells_numbers:
            return f"there are no rules for numbers in the language {self.language.code}, so they stay digits"
        return None

    def __contains__(self, word: str) -> bool:
        return word in self._vocabulary.words

    def study(self, texts: Iterable[str | None]) -> None:
        """Learn how a corpus writes the words that will join an open vocabulary, before normalising it."""
        if self._is_open:
            tokens = (self._join_tags(text).split() for text in texts if text)
            token_counts = Counter(chain.from_iterable(tokens))
            self._orthography = Orthography(token_counts)
            self._words_of_token.clear()
            if self._spelling_out:
                self._spelling_out.forget()

    def find(self, word: str) -> str | None:
        """Return one word as the vocabulary spells it, or None if it lacks the word."""
        return self._vocabulary.find(word)

    def letters(self, word: str) -> tuple[str, ...]:
        """Return the letters by which a word is pronounced if it has no phones. It may have none."""
        return () if is_tag(word) else letters(word, turkic=self._orthography.is_turkic)

    def is_noise(self, word: str) -> bool:
        """Tell whether a word of normalised text needs no pronunciation."""
        return is_tag(word)

    def is_unread_number(self, word: str) -> bool:
        """Tell whether a word of normalised text still has digits, so that nobody knows how it was said."""
        return has_unread_digits(word, self._vocabulary)

    def _join_tags(self, text: str) -> str:
        return join_tags(text, self._vocabulary.words)

    def tokens(self, text: str) -> list[str]:
        """Split text at the spaces outside its tags and numerals. A token gives the same words anywhere."""
        text = self._join_tags(text)
        return (self._spelling_out.glue(text) if self._spelling_out else text).split()

    def normalise(self, text: str) -> str:
        """Return the text's words, with a space between each two. A tag such as [noise] is one word.

        What has several readings gets the likeliest.
        """
        known = self._words_of_token
        try:
            # No numeral is ever known here, so text that has none is spared the search for them.
            return " ".join(filter(None, map(known.__getitem__, self._join_tags(text).split())))
        except KeyError:
            words = [known[token] if token in known else self._learn(token) for token in self.tokens(text)]
            return " ".join(filter(None, words))

    def _learn(self, token: str) -> str:
        spelling_out = self._spelling_out
        words = spelling_out.likeliest(token) if spelling_out else " ".join(self._split(token))
        if not (spelling_out and spelling_out.has_digits(token)):
            self._words_of_token[token] = words
        return words

    def words(self, text: str) -> list[str]:
        return self.normalise(text).split()

    def readings(self, text: str) -> list[Readings]:
        """Return the ways to read each stretch of a text in turn, as normalised text. Most have only one."""
        if not self._spelling_out:
            return [(word,) for word in self.words(text)]
        return list(chain.from_iterable(map(self._spelling_out.readings, self.tokens(text))))

    def sentences(self, line: str) -> Iterator[list[str]]:
        """Yield the words of each sentence of a line of running text."""
        return map(self.words, self._sentence_end.split(self._join_tags(line)))

    def scoring_words(self, text: str) -> list[str]:
        """Return the words in the form in which two texts are compared: with no tags, case or punctuation."""
        return self.as_scored(self.normalise(text))

    def as_scored(self, normalised: str) -> list[str]:
        """Return the `scoring_words` of text that is already normalised."""
        known = self._scoring_words_of_word
        scoring_words = []
        for word in normalised.split():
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
