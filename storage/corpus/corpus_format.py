"""What a corpus format must say of itself. `reading.FORMATS` lists them."""

from collections.abc import Callable, Iterator
from enum import Enum, auto
from typing import NamedTuple

from storage.corpus.utterance import Utterance


class StoreOrder(Enum):
    """The order in which `descant compress` stores a corpus. The order of a list's rows never matters."""

    BY_KEY = auto()  # as Kaldi needs
    BY_RECORDING = auto()  # so that each is decoded once
    AS_READ = auto()  # for a reader whose own order is fixed


class ReadOptions(NamedTuple):
    allow_commands: bool = False
    is_for_training: bool = False  # if so, a corpus's published test sets are left out
    tiers: tuple[str, ...] = ()  # of TextGrid and ELAN files. With none, the transcription is looked for


class CorpusFormat(NamedTuple):
    description: str  # completes "expected ..."
    matches: Callable[[str], bool]  # whether a path, which exists, is of this format
    # Takes the path. It gives absolute paths, keys and speakers that have been through `as_key`, and times
    # that have been through `parse_times`. It opens audio only where nothing else tells what a number means.
    read: Callable[[str, ReadOptions], Iterator[Utterance]]
    missing_transcript: Callable[[Utterance], str]  # a message that says where one was looked for
    store_order: StoreOrder = StoreOrder.BY_RECORDING
    may_name_commands: bool = False  # in place of files, as wav.scp may. Otherwise they are always refused
