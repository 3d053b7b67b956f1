"""A folder that holds a chain model's tree and transition model."""

from components.formats.files import load_transition_model
from components.hmm.expansion import Hmms
from components.hmm.tree import load_tree
from storage.errors import InputError, error_context
from storage.io.folder import Folder
from storage.kaldi.tables import read_numbered

_PHONES = "phones.txt"


def _phones(folder: Folder) -> dict[str, int]:
    """Without the disambiguation symbols, whose number depends on the lexicon."""
    listed = read_numbered(folder.url_of(_PHONES), "phone")
    return {name: number for name, number in listed if not (name.startswith("#") and name[1:].isdecimal())}


class TreeFolder:
    def __init__(self, folder: Folder, model_name: str) -> None:
        self.folder, self.paths = folder, (folder.url_of("tree"), folder.url_of(model_name))
        tree, model = load_tree(self.paths[0]), load_transition_model(self.paths[1])
        with error_context(" and ".join(self.paths)):
            self.hmms = Hmms(tree, model)

    def check_phones(self, other: Folder) -> None:
        """One may have phones that the other lacks, but no name or number may mean two things."""
        if not (self.folder.exists(_PHONES) and other.exists(_PHONES)):
            return
        ours, theirs = _phones(self.folder), _phones(other)
        names = {number: name for name, number in ours.items()}
        for name, number in theirs.items():
            if ours.get(name, number) != number:
                difference = f"{name} is phone {number} in the first, and {ours[name]} in the second"
            elif names.get(number, name) != name:
                difference = f"phone {number} is {name} in the first, and {names[number]} in the second"
            else:
                continue
            raise InputError(
                f"{other.url_of(_PHONES)} and {self.folder.url_of(_PHONES)} differ: {difference}."
                " Make the lattices and the tree with the same phones"
            )
