"""Symbol tables, such as words.txt and phones.txt."""

from collections.abc import Iterable

from storage.kaldi.tables import read_numbered

RESERVED_WORDS = ("<eps>", "#0", "<s>", "</s>")
UNKNOWN_WORD = "[unk]"  # Vosk's spelling
UNKNOWN_WORDS = ("<unk>", UNKNOWN_WORD)  # with Kaldi's


def read_symbols(path: str) -> dict[int, str]:
    return {number: name for name, number in read_numbered(path, "name")}


def symbol_table(names: Iterable[str]) -> bytes:
    """Write a table that numbers the names from 0."""
    return "".join(f"{name} {number}\n" for number, name in enumerate(names)).encode()


def _with_reserved(words: Iterable[str]) -> list[str]:
    epsilon, *others = RESERVED_WORDS
    return [epsilon, *words, *others]


def word_table(words: Iterable[str]) -> bytes:
    """Write words.txt. The words are numbered from 1, and Kaldi's other symbols follow them."""
    return symbol_table(_with_reserved(words))


def word_numbers(words: Iterable[str]) -> dict[str, int]:
    """Return what `word_table` writes."""
    return {word: number for number, word in enumerate(_with_reserved(words))}
