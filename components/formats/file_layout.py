"""Where each file lies, in a Vosk model or Kaldi's graph folder. `ModelFolder` tells which layout it is."""

import re
from collections.abc import Mapping

from components.fst.reading import load_output_symbols
from components.language.symbols import read_symbols
from storage.errors import require
from storage.io.folder import Folder

_VOSK_SUBFOLDERS = {
    "am": ("final.mdl", "global_cmvn.stats", "tree"),
    "conf": ("model.conf", "mfcc.conf", "fbank.conf", "pitch.conf"),
    "graph": ("HCLG.fst", "HCLr.fst", "Gr.fst", "G.fst", "disambig_tid.int", "words.txt", "phones.txt"),
    "graph/phones": ("word_boundary.int",),
}
VOSK_PATHS = {name: f"{subfolder}/{name}" for subfolder, names in _VOSK_SUBFOLDERS.items() for name in names}
OLDER_VOSK_PATHS: Mapping[str, str] = {}  # all lie side by side
KALDI_GRAPH_PATHS = {"word_boundary.int": "phones/word_boundary.int"}


class FileLayout:
    """A folder whose files are asked for by their bare names."""

    def __init__(self, folder: Folder, paths: Mapping[str, str]) -> None:
        """`paths` has the files that lie deeper in the folder."""
        self.folder = folder
        self._paths = paths

    def __str__(self) -> str:
        return str(self.folder)

    def path(self, name: str) -> str:
        """Return a file's path inside the folder."""
        return self._paths.get(name, name)

    def url(self, name: str) -> str:
        return self.folder.url_of(self.path(name))

    def has(self, name: str) -> bool:
        return self.folder.exists(self.path(name))

    @property
    def has_lookahead_graph(self) -> bool:
        """Whether Vosk would compose HCLr.fst and Gr.fst. It prefers HCLG.fst."""
        return self.has("HCLr.fst") and not self.has("HCLG.fst")

    @property
    def word_graph_url(self) -> str:
        """The file whose output labels are the words."""
        return self.url("Gr.fst" if self.has_lookahead_graph else "HCLG.fst")

    def word_symbols(self) -> dict[int, str]:
        """Read the table of words. As in Vosk, one that the graph holds wins over words.txt."""
        return load_output_symbols(self.word_graph_url) or read_symbols(self.url("words.txt"))

    def check_has_graph(self) -> None:
        for name in ("Gr.fst", "disambig_tid.int") if self.has_lookahead_graph else ("HCLG.fst",):
            require(self.has(name), f"{self} has no {self.path(name)}")

    def disambiguation_ids(self) -> list[int]:
        """Read the input labels of HCLr.fst that are no transition ids."""
        fields = self.folder.read_text(self.path("disambig_tid.int")).split()
        are_numbers = all(re.fullmatch("[0-9]{1,9}", field) for field in fields)
        require(are_numbers, f"{self.url('disambig_tid.int')}: expected a number on each line")
        return [int(field) for field in fields]
