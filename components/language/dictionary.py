"""How the words of a new model are said: as a lexicon has it, or by their letters."""

import re
import unicodedata
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from functools import cached_property

from components.decoding.graph_walks import MAX_WORD_PHONES
from components.language.lexicon_file import NOT_WORDS, SOUNDS_LIKE, Entry, read_entries
from storage.errors import error_context, require
from storage.io.folder import Folder
from storage.io.locations import open_folder
from storage.io.text import text_lines
from storage.text.normaliser import Speller, letters, written_words

Sounds = tuple[str, ...]
UNKNOWN_WORDS = ("<unk>", "[unk]")

_LEXICONS = ("lexiconp.txt", "lexicon.txt")
_USUAL_SILENCES = ("sil", "spn", "nsn")
_TAG = re.compile(r"(<[^\s<>]+>|\[[^\s\[\]]+\])")  # such as <unk> or [noise]
_RESERVED = re.compile(r"#[0-9]+|<eps>|.*_[BEIS]")


def family(sound: str) -> str:
    """The same for a sound with any stress, tone or accent."""
    base = re.sub(r"_?[0-9]+$|[\u0300-\u036f]", "", unicodedata.normalize("NFD", sound))
    return base or sound


def _listed(folder: Folder, name: str) -> list[str]:
    lines = text_lines(folder.url_of(name)) if folder.exists(name) else ()
    return [phone for line in lines for phone in unicodedata.normalize("NFC", line).split()]


def _usual_silences(phones: Iterable[str]) -> list[str]:
    found = [name for usual in _USUAL_SILENCES for name in sorted(phones) if name.lower() == usual]
    return found if "sil" in map(str.lower, found) else ["SIL", *found]


@dataclass
class Dictionary:
    entries: Sequence[Entry]
    spells: bool  # whether the words that it lacks are said by their letters
    silences: Sequence[str] = ()  # and noises. The first may stand between words
    words: dict[str, dict[Sounds, float]] = field(init=False)  # the probability of each way to say each

    def __post_init__(self) -> None:
        self.words, self._speller = {}, Speller(entry.word for entry in self.entries)
        for entry in sorted(self.entries, key=lambda entry: entry.phones[0] == SOUNDS_LIKE):
            with error_context(entry.place):
                sounds = self._sounds_of(entry)
                require(len(sounds) <= MAX_WORD_PHONES, f"a word may have up to {MAX_WORD_PHONES} phones")
            ways = self.words.setdefault(entry.word, {})
            ways[sounds] = max(ways.get(sounds, 0), entry.probability)

    def _sounds_of(self, entry: Entry) -> Sounds:
        if entry.phones[0] != SOUNDS_LIKE:
            return tuple(entry.phones)
        for word in entry.phones[1:]:
            require(self.ways(word), f"{word} has no pronunciation")
        return tuple(sound for word in entry.phones[1:] for sound in next(iter(self.ways(word))))

    @classmethod
    def read(cls, path: str | None, spells: bool) -> "Dictionary":
        """`path` is a lexicon or Kaldi's dict folder. Lists of phones that lie beside it are obeyed."""
        if not path:
            return cls([], spells)
        if (folder := open_folder(path)).is_folder():
            name = next(filter(folder.exists, _LEXICONS), None)
            require(name, f"{path} has no {' or '.join(_LEXICONS)}")
            path = folder.url_of(str(name))
        else:
            folder = open_folder(folder.url.rpartition("/")[0] or "/")
        entries = read_entries(path)
        silences = [*_listed(folder, "optional_silence.txt"), *_listed(folder, "silence_phones.txt")]
        own, sounds = cls(entries, spells), _listed(folder, "nonsilence_phones.txt")
        own.silences = silences or _usual_silences(own.phones)
        for phone, place in own.phones.items():
            require(
                not _RESERVED.fullmatch(phone), f"{place}: Kaldi's tools keep the name {phone} for themselves"
            )
        if sounds:
            own.check_phones(
                {*sounds, *own.silences}, f"{folder.url_of('nonsilence_phones.txt')} does not define"
            )
        return own

    @cached_property
    def phones(self) -> dict[str, str]:
        """Each that it has, with the first line that names it."""
        places: dict[str, str] = {}
        for entry in self.entries:
            for phone in entry.phones * (entry.phones[0] != SOUNDS_LIKE):
                places.setdefault(phone, entry.place)
        return places

    def check_phones(self, known: set[str], lack: str) -> None:
        for phone, place in self.phones.items():
            require(phone in known, f"{place}: {lack} the phone {phone}")

    def spelling(self, word: str) -> str | None:
        """The lexicon's, if it has the word in any case."""
        return word if word in self.words else self._speller.find(word)

    def ways(self, word: str) -> dict[Sounds, float]:
        if (known := self.spelling(word)) in self.words:
            return self.words[known]
        spelt = letters(word) if self.spells and not _TAG.fullmatch(word) else ()
        return {spelt: 1.0} if 0 < len(spelt) <= MAX_WORD_PHONES else {}

    def words_of(self, text: str) -> list[str]:
        """As the lexicon writes them."""
        words = []
        for number, part in enumerate(_TAG.split(text)):
            if number % 2:
                words += [self._speller.find(part) or part] * (part not in NOT_WORDS)
            elif self.spells:
                words += [self._speller.find(word) or word for word in written_words(part)]
            else:
                words += self._speller.spell(part)
        return words
