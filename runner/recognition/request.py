"""What every command that ends with a Vosk model is asked."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from runner.cluster.connection import cluster_address
from storage.io.folder import Folder
from storage.io.locations import open_folder


@dataclass(frozen=True)
class ModelRequest:
    audio: str
    out: str
    valid: str | None
    lexicon: str | None
    lm: str | None
    allow_commands: bool
    flags: Mapping[str, Any]  # of `descant train`

    @property
    def address(self) -> str | None:
        return cluster_address(self.flags.get("address"))

    @property
    def folder(self) -> Folder:
        return open_folder(self.out)

    @property
    def target(self) -> Folder:
        """Of the Vosk model."""
        return self.folder / "vosk"
