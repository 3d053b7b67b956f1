"""Sending a job's work to other processes, so that each unpacks it once and not for every task."""

import pickle
import uuid
from collections.abc import Callable
from functools import lru_cache
from typing import Any

_KEPT = 2  # one job may feed another, and their tasks then alternate


class Parcel:
    """A pickled function of one task, which can be called in its place.

    A process unpickles it only once, since that may open a store, which takes longer as the corpus grows.
    """

    def __init__(self, work: Callable[[Any], Any], pack: Callable[[Any], bytes]) -> None:
        self.token = uuid.uuid4().int
        self.data = bytes(pack(work))

    def __hash__(self) -> int:
        return self.token

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Parcel) and self.token == other.token

    def __call__(self, task: Any) -> Any:
        return unpack(self)(task)


@lru_cache(maxsize=_KEPT)
def unpack(parcel: Parcel) -> Callable[[Any], Any]:
    """The parcel's function, from this process's cache if it is there."""
    return pickle.loads(parcel.data)
