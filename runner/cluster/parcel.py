"""Sending a job's work to other processes, so that each unpacks it once and not for every task."""

import pickle
import uuid
from collections.abc import Callable
from functools import lru_cache
from typing import Any

_KEPT = 2  # one job may feed another, and their tasks then alternate


class Parcel:
    """Stands in for `work`. Unpacking may open a store, which takes longer as the corpus grows."""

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
    return pickle.loads(parcel.data)
