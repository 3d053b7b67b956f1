"""Reading what --lm names: an ARPA file, a text, or a folder of them."""

import unicodedata
from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Mapping
from functools import partial

from components.language.arpa import is_arpa, read_arpa
from components.language.language_model import LanguageModel
from components.language.mixture import Source
from components.language.ngram.text import Text
from runner.events import Listener, Notice, StageStarted
from runner.recognition.seen_sentences import SeenSentences
from storage.errors import InputError, error_context, require
from storage.io.encodings import wide_encoding
from storage.io.folder import walk
from storage.io.locations import open_folder
from storage.io.streams import file_stamp, open_input, stamped_size
from storage.io.text import IfUnsure, text_lines
from storage.text.books import paragraphs
from storage.text.normaliser import Normaliser
from storage.text.tags import is_tag

MAX_TEXT_WORDS = 1_000_000_000  # in one source

_SAMPLE_WORDS = 200_000  # by which a long text's size is judged, before the rest is read
_SIZE_MARGIN = 1.2  # for the error of that judgement
_LEAST_COMPRESSION = 2  # of text, by gzip
_HEAD_BYTES = 4096
_NOT_TEXT = {
    b"%PDF": "a PDF file",
    b"PK\x03\x04": "a zip archive, as an EPUB or a Word file is",
    b"{\\rtf": "an RTF file",
    b"\x1f\x8b": "packed by gzip, and its name does not end in .gz",
    b"BZh91AY": "packed by bzip2",
    b"\xfd7zXZ": "packed by xz",
    b"mmap lm ": "one of KenLM's binary models",
    b"<!doctype html": "a web page",
    b"<html": "a web page",
    b"<?xml": "an XML file",
}
_NAMES_TO_SHOW = 5
_SCRIPT_WORDS = 20_000  # of a vocabulary, that tell its scripts
_MIN_SCRIPT_SHARE = 0.01  # of those words. A lexicon may have a few in any script
_SCRIPT_NAMES = {"CJK": "Chinese characters"}


def _other_kind(path: str) -> str | None:
    """Say what a file is, if it is not plain text."""
    if not file_stamp(path):  # a pipe can be read only once
        return None
    with open_input(path) as stream, error_context(path):
        head = stream.read(_HEAD_BYTES)
    for start, kind in _NOT_TEXT.items():
        if head.removeprefix(b"\xef\xbb\xbf").lstrip().lower().startswith(start.lower()):
            return kind
    return "a binary file" if b"\0" in head and not wide_encoding(head) else None


def source_files(path: str) -> list[str]:
    """List a source's files in the order that they are read. A folder's hidden ones are not among them."""
    folder = open_folder(path)
    if not folder.is_folder():
        return [path]
    names = (name for name in walk(folder) if "/." not in f"/{name}" and "__MACOSX/" not in name)
    return list(map(folder.url_of, names))


def _plain_files(path: str, listener: Listener) -> list[str]:
    kinds = {file: _other_kind(file) for file in source_files(path)}
    plain = [file for file, kind in kinds.items() if not kind]
    others = [f"{file} is {kind}" for file, kind in kinds.items() if kind]
    shown = "; ".join(others[:_NAMES_TO_SHOW])
    require(kinds, f"{path} has no files")
    require(plain, f"{shown}; --lm takes plain text and ARPA files")
    if others:
        listener(Notice(f"{len(others):,} files of {path} are not plain text, and are left out: {shown}"))
    return plain


def _script(word: str) -> str | None:
    letter = None if is_tag(word) else next(filter(str.isalpha, word), None)
    return letter and unicodedata.name(unicodedata.normalize("NFKC", letter)[0], "").partition(" ")[0]


def _script_shares(word_counts: Mapping[str, float]) -> dict[str, float]:
    totals = defaultdict[str, float](float)
    for word, count in word_counts.items():
        if script := _script(word):
            totals[script] += count
    return {script: total / sum(totals.values()) for script, total in totals.items()}


def _main_script(shares: Mapping[str, float]) -> str:
    script = max(shares, key=shares.__getitem__)
    return _SCRIPT_NAMES.get(script, script.title())


def _check_script(name: str, word_counts: Mapping[str, float], known_words: Collection[str]) -> None:
    """Refuse words that are mostly in another script than those that have pronunciations."""
    known = _script_shares(dict.fromkeys(sorted(known_words)[:: 1 + len(known_words) // _SCRIPT_WORDS], 1))
    if not known:
        return
    found = _script_shares(word_counts)
    foreign = {script: share for script, share in found.items() if known.get(script, 0) < _MIN_SCRIPT_SHARE}
    if sum(foreign.values()) > 0.5:
        raise InputError(
            f"{name} is mostly in another script ({_main_script(foreign)})"
            f" than the lexicon's words ({_main_script(known)})"
        )


def _least_size(path: str) -> int:
    """Return how many bytes of text a file has at least."""
    size = stamped_size(file_stamp(path)) or 0
    return size * _LEAST_COMPRESSION if path.endswith(".gz") else size


def read_sentences(name: str, files: list[str], normaliser: Normaliser) -> Iterator[list[str]]:
    """Read files as one text. If it is too long, that is seen from its start and the files' sizes."""
    complaint = f"{name} has more than {MAX_TEXT_WORDS:,} words; give a part of it, or an ARPA file of it"
    size = sum(map(_least_size, files))
    word_count = 0
    sample_bytes = 0
    for file in files:
        for paragraph in paragraphs(text_lines(file, if_unsure=IfUnsure.SKIP), normaliser.find):
            is_in_sample = word_count < _SAMPLE_WORDS
            for words in normaliser.sentences(paragraph):
                word_count += len(words)
                yield words
            require(word_count <= MAX_TEXT_WORDS, complaint)
            if is_in_sample:
                sample_bytes += len(paragraph.encode()) + 1
                expected_words = size * word_count / sample_bytes
                require(
                    word_count < _SAMPLE_WORDS or expected_words < _SIZE_MARGIN * MAX_TEXT_WORDS, complaint
                )


def _respelt(normaliser: Normaliser, word: str) -> str | None:
    """Return an ARPA file's word as a text would have it. One that would be several stays whole."""
    words = normaliser.words(word)
    return word if len(words) > 1 else next(iter(words), None)


def _read_arpa(
    path: str, normaliser: Normaliser, seen: SeenSentences | None, known: Collection[str]
) -> Source:
    model = read_arpa(path, partial(_respelt, normaliser))
    _check_script(path, model.unigram_probabilities(), known)
    if seen:
        seen.search_model(model)
    return Source.from_model(path, model)


def read_source(
    path: str,
    normaliser: Normaliser,
    seen: SeenSentences | None,
    listener: Listener,
    known_words: Collection[str] = (),
) -> Source:
    """Read one part of a mixture. It must be in a script that `known_words` have, if there are any.

    The texts of a folder are one text. That and each ARPA file in it have equal weights.
    """
    listener(StageStarted(f"reading {path}"))
    files = _plain_files(path, listener)
    arpa_files = [file for file in files if is_arpa(file)]
    parts = [_read_arpa(file, normaliser, seen, known_words) for file in arpa_files]
    if text_files := [file for file in files if file not in arpa_files]:
        text = Text.of(read_sentences(path, text_files, normaliser))
        require(not all(map(is_tag, text.words)) or parts, f"{path} has no words")
        if text.words:
            _check_script(path, text.word_counts(), known_words)
            if seen:
                seen.search_text(text)
            listener(StageStarted(f"counting the n-grams of {path}"))
            parts.append(Source.from_text(path, text))
    if len(parts) == 1:
        return parts[0]._replace(name=path)
    model = LanguageModel.mix([part.model for part in parts], [1.0] * len(parts))
    word_counts = Counter(dict.fromkeys(model.words, 0))
    word_counts.update(parts[-1].word_counts)
    return Source(path, model, word_counts)
