"""Reading AUDIO as the commands take it. To add a format, write its `CorpusFormat` and list it here."""

import logging
import os
from collections.abc import Callable, Iterable, Iterator, Sequence

from storage.corpus import python_objects
from storage.corpus.corpus import NO_TEXT, Corpus
from storage.corpus.corpus_format import CorpusFormat, ReadOptions
from storage.corpus.formats.audio_files import AUDIO_FILES
from storage.corpus.formats.common_voice import COMMON_VOICE
from storage.corpus.formats.kaldi_folder import KALDI_FOLDER
from storage.corpus.formats.lhotse import LHOTSE
from storage.corpus.formats.ljspeech import LJSPEECH
from storage.corpus.formats.manifest import MANIFEST
from storage.corpus.utterance import Utterance
from storage.errors import InputError, require
from storage.io.locations import open_folder
from storage.io.streams import check_readable, is_command

# The first that matches wins. MANIFEST takes any .csv, .tsv or .json file, and AUDIO_FILES any folder, so a
# format of such files goes before them.
FORMATS = (KALDI_FOLDER, COMMON_VOICE, LHOTSE, LJSPEECH, MANIFEST, AUDIO_FILES)

CorpusSource = str | os.PathLike[str] | Iterable[Utterance]

_UTTERANCES_PER_REPORT = 1000

log = logging.getLogger(__name__)


class MissingTranscriptError(InputError):
    """An utterance that needs a transcript has none."""


def _expected() -> str:
    descriptions = [corpus_format.description for corpus_format in FORMATS]
    return f"expected {', '.join(descriptions[:-1])}, or {descriptions[-1]}"


def name_of(source: CorpusSource) -> str:
    """Return how messages speak of a source."""
    return os.fspath(source) if isinstance(source, str | os.PathLike) else python_objects.NAME


def find_format(path: str) -> CorpusFormat:
    require(path.strip(), f"{_expected()}, and the name is empty: is a shell variable unset?")
    if not open_folder(path).is_folder():
        check_readable(path)
    for corpus_format in FORMATS:
        if corpus_format.matches(path):
            return corpus_format
    raise InputError(f"{path}: {_expected()}")


def _reporting(utterances: Iterable[Utterance], progress: Callable[[int], None]) -> Iterator[Utterance]:
    for count, utterance in enumerate(utterances, 1):
        if count % _UTTERANCES_PER_REPORT == 0:
            progress(count)
        yield utterance


def _refusing_commands(utterances: Iterable[Utterance]) -> Iterator[Utterance]:
    """A path that ends in `|` would be run when its audio is opened."""
    for utterance in utterances:
        if is_command(os.fspath(utterance.audio)):
            raise InputError(
                f"{utterance.label}: {utterance.audio} is a shell command; expected the path of a file"
            )
        yield utterance


def _check_keys(corpus: Corpus) -> None:
    if pair := corpus.repeated_key():
        places = [f"{twin.origin} line {twin.line}" if twin.line else str(twin.audio) for twin in pair]
        are_files = not pair[0].line and pair[0].origin
        advice = "; remove one if it is a copy, and rename it if not" if are_files else ""
        raise InputError(f"{' and '.join(places)} have the same key, {pair[0].key}{advice}")


def _check_transcribed(corpus: Corpus, describe: Callable[[Utterance], str]) -> None:
    untranscribed = corpus[corpus.text_lengths() == NO_TEXT]
    if untranscribed:
        others = f"; nor have {len(untranscribed) - 1} more" if len(untranscribed) > 1 else ""
        raise MissingTranscriptError(describe(untranscribed[0]) + others)
    require(corpus.text_lengths().any(), f"{corpus.name}: all its transcripts are empty")


def read_corpus(
    source: CorpusSource,
    *,
    allow_commands: bool = False,
    needs_transcripts: bool = False,
    is_for_training: bool = False,
    tiers: Sequence[str] = (),
    progress: Callable[[int], None] | None = None,
) -> Corpus:
    """Read and check a list of utterances. `progress` takes how many have been read.

    For training, as all is that `needs_transcripts`, the test sets of a published corpus are left out.
    `tiers` names those to read in TextGrid and ELAN files.
    """
    if isinstance(source, Corpus):  # it has been read
        return source
    name = name_of(source)
    if isinstance(source, str | os.PathLike):
        corpus_format = find_format(name)
        tier_names = (tiers,) if isinstance(tiers, str) else tuple(tiers)
        if tier_names and corpus_format is not AUDIO_FILES:
            log.warning("%s: --tier is not used, since this is a list", name)
        options = ReadOptions(
            allow_commands, is_for_training=is_for_training or needs_transcripts, tiers=tier_names
        )
        utterances = corpus_format.read(name, options)
        if not (allow_commands and corpus_format.may_name_commands):
            utterances = _refusing_commands(utterances)
        missing_transcript = corpus_format.missing_transcript
        complaint_if_empty = f"{name} holds no recordings; {_expected()}"
    else:
        given = [source] if isinstance(source, Utterance) else source
        utterances = _refusing_commands(python_objects.checked_utterances(given))
        missing_transcript = python_objects.missing_transcript
        complaint_if_empty = f"{name} is empty"
    corpus = Corpus(_reporting(utterances, progress) if progress else utterances, name)
    require(corpus, complaint_if_empty)
    _check_keys(corpus)
    if needs_transcripts:
        _check_transcribed(corpus, missing_transcript)
    return corpus
