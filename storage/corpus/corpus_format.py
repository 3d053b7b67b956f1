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


class CorpusFormat(NamedTuple):
    description: str  # completes "expected ..."
    matches: Callable[[str], bool]  # whether a path, which exists, is of this format
    # Takes the path, and whether shell commands are allowed. It opens no audio. It gives absolute paths, keys
    # and speakers that have been through `as_key`, and times that have been through `parse_times`.
    read: Callable[[str, bool], Iterator[Utterance]]
    missing_transcript: Callable[[Utterance], str]  # a message that says where one was looked for
    store_order: StoreOrder = StoreOrder.BY_RECORDING
    may_name_commands: bool = False  # in place of files, as wav.scp may. Otherwise they are always refused
