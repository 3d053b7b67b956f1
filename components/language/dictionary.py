"""How the words of a new model are pronounced, in named phones: what Kaldi keeps in a `dict` folder."""

import copy
import re
from collections.abc import Iterable, Sequence
from functools import cached_property

from components.language.lexicon import MAX_WORD_PHONES
from components.language.lexicon_file import LexiconLine, read_lexicon_lines
from storage.errors import error_context, require
from storage.io.folder import Folder
from storage.io.locations import open_folder
from storage.io.text import text_lines
from storage.text.characters import as_spelt
from storage.text.first_rules import FirstRulesNormaliser
from storage.text.normaliser import Normaliser

NOISE_PHONE = "SPN"  # stands for a word that has no pronunciation
FIRST_TEXT_RULES = 1
TEXT_RULES = 2  # a run records this, and keeps to it

PhoneNames = tuple[str, ...]

_LEXICON_FILES = ("lexiconp.txt", "lexicon.txt")
_USUAL_SILENCE_PHONES = ("sil", "spn", "nsn")
_RESERVED_PHONE = re.compile(r"#[0-9]+|<eps>|.*_[BEIS]")


def _listed_phones(folder: Folder, name: str) -> list[str]:
    lines = text_lines(folder.url_of(name)) if folder.exists(name) else ()
    return [phone for line in lines for phone in as_spelt(line).split()]


def _usual_silence_phones(phones: Iterable[str]) -> list[str]:
    present = [name for usual in _USUAL_SILENCE_PHONES for name in sorted(phones) if name.lower() == usual]
    return present if "sil" in map(str.lower, present) else ["SIL", *present]


def _locate(path: str) -> tuple[str, Folder]:
    """Return the lexicon file and its folder, given either."""
    folder = open_folder(path)
    if not folder.is_folder():
        return path, open_folder(folder.url.rpartition("/")[0] or "/")
    names = [name for name in _LEXICON_FILES if folder.exists(name)]
    require(names, f"{path} has no {' or '.join(_LEXICON_FILES)}")
    return folder.url_of(names[0]), folder


class Dictionary:
    def __init__(
        self,
        lines: Sequence[LexiconLine] = (),
        *,
        spells_by_letters: bool,
        text_rules: int = TEXT_RULES,
        language: str | None = None,
    ) -> None:
        """With `spells_by_letters`, a word that has no line is pronounced by its letters."""
        self.spells_by_letters = spells_by_letters
        self.silence_phones: list[str] = []  # and noises. The first is the optional silence
        self.text_rules = text_rules
        normaliser_type = FirstRulesNormaliser if text_rules == FIRST_TEXT_RULES else Normaliser
        self.normaliser = normaliser_type(
            (line.word for line in lines), is_open=spells_by_letters, language=language
        )
        self.words: dict[str, dict[PhoneNames, float]] = {}  # the probability of each pronunciation of each
        self.guesses: dict[str, dict[PhoneNames, float]] = {}  # the same for other words
        self._lines = lines
        for line in sorted(lines, key=lambda line: line.sounds_like):  # those lines refer to the others
            with error_context(line.place):
                phones = self._phones_of(line)
                require(len(phones) <= MAX_WORD_PHONES, f"a word may have up to {MAX_WORD_PHONES} phones")
            probabilities = self.words.setdefault(line.word, {})
            probabilities[phones] = max(probabilities.get(phones, 0), line.probability)

    def _phones_of(self, line: LexiconLine) -> PhoneNames:
        if not line.sounds_like:
            return tuple(line.symbols)
        phones: list[str] = []
        for word in line.symbols:
            pronunciations = list(self.pronunciations(word))
            require(pronunciations, f"{word} has no pronunciation")
            phones += pronunciations[0]
        return tuple(phones)

    @classmethod
    def read(
        cls, path: str, *, spells_by_letters: bool, text_rules: int = TEXT_RULES, language: str | None = None
    ) -> "Dictionary":
        """Read a lexicon, or Kaldi's dict folder. Lists of phones that lie beside the lexicon are obeyed."""
        path, folder = _locate(path)
        nonsilence_phones = _listed_phones(folder, "nonsilence_phones.txt")
        lines = read_lexicon_lines(path, nonsilence_phones)
        dictionary = cls(lines, spells_by_letters=spells_by_letters, text_rules=text_rules, language=language)
        listed_silences = _listed_phones(folder, "optional_silence.txt")
        listed_silences += _listed_phones(folder, "silence_phones.txt")
        dictionary.silence_phones = listed_silences or _usual_silence_phones(dictionary.phone_places)
        for phone, place in dictionary.phone_places.items():
            is_reserved = _RESERVED_PHONE.fullmatch(phone)
            require(not is_reserved, f"{place}: Kaldi's tools keep the name {phone} for themselves")
        if nonsilence_phones:
            complaint = f"{folder.url_of('nonsilence_phones.txt')} does not define"
            dictionary.check_phones({*nonsilence_phones, *dictionary.silence_phones}, complaint)
        return dictionary

    @cached_property
    def phone_places(self) -> dict[str, str]:
        """Each phone of the lexicon, with the file and line that first name it."""
        places: dict[str, str] = {}
        for line in self._lines:
            if not line.sounds_like:
                for phone in line.symbols:
                    places.setdefault(phone, line.place)
        return places

    def without_guesses(self) -> "Dictionary":
        bare = copy.copy(self)
        bare.guesses = {}
        return bare

    def check_phones(self, allowed: set[str], complaint: str) -> None:
        """Refuse any other phone, with a message that ends `COMPLAINT the phone NAME`."""
        for phone, place in self.phone_places.items():
            require(phone in allowed, f"{place}: {complaint} the phone {phone}")

    def find(self, word: str) -> str | None:
        """Return a word as the lexicon spells it, whatever its case, or None if the lexicon lacks it."""
        return word if word in self.words else self.normaliser.find(word)

    def pronunciations(self, word: str) -> dict[PhoneNames, float]:
        """Return the probability of each of a word's pronunciations. It may have none."""
        spelling = self.find(word)
        if spelling in self.words:
            return self.words[spelling]
        if word in self.guesses:
            return self.guesses[word]
        phones = self.normaliser.letters(word) if self.spells_by_letters else ()
        return {phones: 1.0} if 0 < len(phones) <= MAX_WORD_PHONES else {}

    def lacks(self, word: str) -> bool:
        """Tell whether a word needs a pronunciation and has none. A tag needs none, since it is noise."""
        return not self.pronunciations(word) and not self.normaliser.is_noise(word)
