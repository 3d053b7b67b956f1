"""Whether a model, its targets and its graphs number their pdfs alike. Equal counts do not show that."""

from collections.abc import Iterable
from dataclasses import dataclass
from itertools import combinations
from typing import Self

from components.formats.files import load_transition_model
from components.formats.model_folder import ModelFolder
from components.hmm.transition_model import TransitionModel
from components.hmm.tree import are_same_tree
from storage.errors import InputError
from storage.io.folder import Folder
from storage.kaldi.specifiers import existing_folder


@dataclass(frozen=True)
class Numbering:
    """What one input says of the pdfs."""

    name: str
    transitions: TransitionModel | None
    folder: Folder | None  # where its tree would be

    @classmethod
    def of_file(cls, path: str) -> Self:
        return cls(path, load_transition_model(path), ModelFolder(path).beside)

    @classmethod
    def of_model(cls, folder: ModelFolder, transitions: TransitionModel | None) -> Self:
        """A raw model speaks through its folder only if it is the folder's own model."""
        if transitions or not (beside := folder.beside):
            return cls(folder.path, transitions, folder.beside)
        if folder.path.rpartition("/")[2] != "final.raw":
            return cls(folder.path, None, None)
        twin = load_transition_model(beside.url_of("final.mdl")) if beside.exists("final.mdl") else None
        return cls(folder.path, twin, beside)

    @classmethod
    def of_targets(cls, targets: str | None) -> Self | None:
        folder = existing_folder(targets) if targets else None
        return cls.of_file(folder.url_of("final.mdl")) if folder and folder.exists("final.mdl") else None

    @property
    def tree(self) -> str | None:
        return self.folder.url_of("tree") if self.folder and self.folder.size("tree") else None


def check_same_tree(numberings: Iterable[Numbering | None], advice: str = "") -> None:
    for one, other in combinations(filter(None, numberings), 2):
        if (
            one.transitions
            and other.transitions
            and one.transitions.structure() != other.transitions.structure()
        ):
            differing = f"the transition models of {one.name} and {other.name}"
        elif one.tree and other.tree and not are_same_tree(one.tree, other.tree):
            differing = f"the trees {one.tree} and {other.tree}"
        else:
            continue
        raise InputError(f"{differing} differ, so their pdfs are not the same ones{advice}")
