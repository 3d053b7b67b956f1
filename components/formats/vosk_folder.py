"""Where a Vosk model keeps each of its files, in either layout."""

import re
from collections.abc import Mapping
from functools import cached_property

from storage.errors import InputError, error_context, require
from storage.io.folder import Folder
from storage.io.locations import open_folder
from storage.kaldi.options import boolean, read_config, values_of

# The older layout has these side by side.
_HOMES = {
    "am": ("final.mdl", "global_cmvn.stats", "tree"),
    "conf": ("model.conf", "mfcc.conf", "fbank.conf", "pitch.conf"),
    "graph": ("HCLG.fst", "HCLr.fst", "Gr.fst", "disambig_tid.int", "words.txt", "phones.txt"),
    "graph/phones": ("word_boundary.int",),
}
_PATHS = {name: f"{home}/{name}" for home, names in _HOMES.items() for name in names}
_RATE_FIELDS = {"sample-frequency": ("rate", float), "allow-upsample": ("upsamples", boolean)}


def newer_path(name: str) -> str:
    return _PATHS[name]


class Layout:
    def __init__(self, folder: Folder, paths: Mapping[str, str]) -> None:
        """`paths` has the files that lie deeper in the folder."""
        self.folder, self._paths = folder, paths

    def __str__(self) -> str:
        return str(self.folder)

    def path(self, name: str) -> str:
        return self._paths.get(name, name)

    def url(self, name: str) -> str:
        return self.folder.url_of(self.path(name))

    def has(self, name: str) -> bool:
        return self.folder.exists(self.path(name))

    def check_has_graph(self) -> None:
        is_pair = self.has("HCLr.fst") and not self.has("HCLG.fst")
        for name in ("Gr.fst", "disambig_tid.int") if is_pair else ("HCLG.fst",):
            require(self.has(name), f"{self} has no {self.path(name)}")

    def disambiguators(self) -> list[int]:
        """The labels of HCLr.fst that are no transitions."""
        words = self.folder.read_text(self.path("disambig_tid.int")).split()
        is_sound = all(re.fullmatch("[0-9]{1,9}", word) for word in words)
        require(is_sound, f"{self.url('disambig_tid.int')}: expected a number on each line")
        return [int(word) for word in words]


class VoskFolder(Layout):
    def __init__(self, name: str) -> None:
        """It is one if Vosk would say so."""
        folder = open_folder(name)
        require(folder.is_folder(), f"{name} is not a folder; expected an unpacked Vosk model")
        is_newer = folder.exists("am/final.mdl") and folder.exists("conf/model.conf")
        if not (is_newer or (folder.exists("final.mdl") and folder.exists("mfcc.conf"))):
            inner = next((own for own in folder.names() if folder.exists(f"{own}/conf/model.conf")), None)
            advice = (
                f"; did you mean {folder.url_of(inner)}?" if inner else "; `descant model vosk` makes one"
            )
            raise InputError(
                f"{name} is not a Vosk model: it has no am/final.mdl with conf/model.conf{advice}"
            )
        super().__init__(folder, _PATHS if is_newer else {})
        self.check_has_graph()
        require(self.has("mfcc.conf") or self.has("fbank.conf"), f"{self} has no {self.path('mfcc.conf')}")

    @property
    def tree(self) -> str | None:
        """Vosk needs none, so it has no fixed place."""
        name = next(filter(self.folder.size, (self.path("tree"), "tree", "graph/tree")), None)
        return name and self.folder.url_of(name)

    @property
    def features_conf(self) -> str:
        return self.url("mfcc.conf" if self.has("mfcc.conf") else "fbank.conf")

    @cached_property
    def least_rate(self) -> int:
        """The lowest sample rate that Vosk accepts for it."""
        with error_context(self.features_conf):
            given = values_of(
                (own for own in read_config(self.features_conf) if own[0] in _RATE_FIELDS), _RATE_FIELDS
            )
        return 0 if given.get("upsamples") else int(given.get("rate", 16000))
