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
    """How one input numbers its pdfs: by its transition model and its tree, where it has them."""

    name: str
    transitions: TransitionModel | None
    folder: Folder | None  # where its tree would be

    @classmethod
    def of_file(cls, path: str) -> Self:
        """Return the numbering of a file that holds a transition model."""
        return cls(path, load_transition_model(path), ModelFolder(path).beside)

    @classmethod
    def of_model(cls, folder: ModelFolder, transitions: TransitionModel | None) -> Self:
        """Return the numbering of a loaded model, whose transition model is `transitions`.

        A raw model has none. It takes that of the final.mdl beside it, but only if it is named final.raw.
        """
        beside = folder.beside
        if transitions or not beside:
            return cls(folder.path, transitions, beside)
        if folder.path.rpartition("/")[2] != "final.raw":
            return cls(folder.path, transitions=None, folder=None)
        if beside.exists("final.mdl"):
            transitions = load_transition_model(beside.url_of("final.mdl"))
        return cls(folder.path, transitions, beside)

    @classmethod
    def of_targets(cls, targets: str | None) -> Self | None:
        """Return the numbering of an alignment folder, or None if the targets come with no final.mdl."""
        folder = existing_folder(targets) if targets else None
        return cls.of_file(folder.url_of("final.mdl")) if folder and folder.exists("final.mdl") else None

    @property
    def tree(self) -> str | None:
        """The path of its tree, if it has one."""
        return self.folder.url_of("tree") if self.folder and self.folder.size("tree") else None


def check_same_tree(numberings: Iterable[Numbering | None], advice: str = "") -> None:
    """Refuse any two numberings whose transition models or trees differ. `advice` ends the message."""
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
