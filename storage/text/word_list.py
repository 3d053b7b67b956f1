"""A language's commonest words, from the `wordfreq` package, for a model that has no text to learn from."""

from collections import defaultdict
from collections.abc import Iterable
from itertools import islice
from operator import itemgetter
from typing import NamedTuple

from storage.text.characters import fold
from storage.text.normaliser import Normaliser

CREDIT = "the word list is from wordfreq, by Robyn Speer, whose data is licensed under CC BY-SA 4.0"

_MIN_WORDS = 100
_LIST_OF_LANGUAGE = {"bs": "sh", "hr": "sh", "sr": "sh", "no": "nb"}
_OPTIONAL_DOTS = str.maketrans("\N{CYRILLIC SMALL LETTER IO}", "\N{CYRILLIC SMALL LETTER IE}")


class WordList(NamedTuple):
    frequencies: dict[str, float]  # the commonest first. Each is a share of all running words
    why_empty: str | None = None


def _blurred(word: str) -> str:
    """Return a word without what the list does not record, such as German's sharp s, or does unevenly."""
    return fold(word).casefold().translate(_OPTIONAL_DOTS)


def read_word_list(normaliser: Normaliser, known_words: Iterable[str], size: int) -> WordList:
    """Return up to `size` words of the normaliser's language, as it spells them.

    `known_words` are the transcripts', and then any lexicon's. Their spelling is preferred to the list's,
    and a word is left out if it has a letter that none of them has.
    """
    if not normaliser.language:
        return WordList({}, "a word list needs --language")
    try:
        import wordfreq
    except ImportError:
        return WordList({}, "a word list needs the wordfreq package: pip install 'descant[words]'")
    code = normaliser.language.code
    name = _LIST_OF_LANGUAGE.get(code, code)
    if name not in wordfreq.available_languages():  # it would offer that of a neighbouring language
        return WordList({}, f"wordfreq has no word list for the language {code}")

    spelling_of_blurred: dict[str, str] = {}
    known = set()
    for word in known_words:
        if not normaliser.is_noise(word):
            known.add(word)
            spelling_of_blurred.setdefault(_blurred(word), word)
    letters = {letter for word in known for letter in fold(word) if not letter.isdigit()}
    # The list cannot tell Maße from Masse, so both get its frequency.
    sharp_s_words = {_blurred(word): word for word in sorted(known) if "ß" in word}

    def spellings(listed: str) -> list[str]:
        words = normaliser.words(fold(listed))  # which gives Greek its final sigma back
        if len(words) != 1:
            return []
        blurred = _blurred(listed)
        own = words[0] if words[0] in known else spelling_of_blurred.get(blurred)
        if own:
            return list(dict.fromkeys([own, sharp_s_words.get(blurred, own)]))
        candidates = (words[0], *normaliser.words(listed.translate(_OPTIONAL_DOTS)))
        return list(islice((word for word in candidates if letters.issuperset(fold(word))), 1))

    frequencies = defaultdict[str, float](float)
    for centibels, band in enumerate(wordfreq.get_frequency_list(name)):
        for listed in band:
            if not any(map(str.isdigit, listed)):  # a 0 there stands for any digit
                for word in spellings(listed):
                    frequencies[word] += wordfreq.cB_to_freq(-centibels)
        if len(frequencies) >= size:
            break
    if len(frequencies) < min(size, _MIN_WORDS):
        return WordList(
            {}, f"wordfreq's list for the language {code} is not in the letters of the transcripts"
        )
    return WordList(dict(sorted(frequencies.items(), key=itemgetter(1), reverse=True)[:size]))
