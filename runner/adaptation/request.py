"""What `descant adapt` is asked."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from runner.cluster.connection import cluster_address
from storage.io.folder import Folder
from storage.io.locations import open_folder


@dataclass(frozen=True)
class Request:
    model: str
    audio: str
    out: str
    valid: str | None
    keep: str | None
    lexicon: str | None
    lm: str | None
    lm_weight: float
    strength: float
    allow_commands: bool
    flags: Mapping[str, Any]  # of `descant train`

    @property
    def address(self) -> str | None:
        return cluster_address(self.flags.get("address"))

    @property
    def target(self) -> Folder:
        """Of the new model."""
        return open_folder(self.out) / "vosk"

    @property
    def changes_graph(self) -> bool:
        return bool(self.lexicon or self.lm)
