"""A folder that holds a chain model's tree and transition model."""

from components.formats.files import load_transition_model
from components.hmm.hmms import Hmms
from components.hmm.tree import load_tree
from storage.errors import InputError, error_context
from storage.io.folder import Folder
from storage.kaldi.tables import read_numbered

_PHONES = "phones.txt"


def _read_phones(folder: Folder) -> dict[str, int]:
    """Read the phones' numbers, without the disambiguation symbols, whose count depends on the lexicon."""
    symbols = read_numbered(folder.url_of(_PHONES), "phone")
    return {name: number for name, number in symbols if not (name.startswith("#") and name[1:].isdecimal())}


class TreeFolder:
    def __init__(self, folder: Folder, model_name: str) -> None:
        self.folder = folder
        self.tree_path = folder.url_of("tree")
        self.model_path = folder.url_of(model_name)
        tree = load_tree(self.tree_path)
        model = load_transition_model(self.model_path)
        with error_context(f"{self.tree_path} and {self.model_path}"):
            self.hmms = Hmms(tree, model)

    def check_phones(self, other: Folder) -> None:
        """Compare phones.txt. One may have phones that the other lacks, but no name or number may differ."""
        if not (self.folder.exists(_PHONES) and other.exists(_PHONES)):
            return
        numbers = _read_phones(self.folder)
        names = {number: name for name, number in numbers.items()}
        for name, number in _read_phones(other).items():
            if numbers.get(name, number) != number:
                difference = f"{name} is phone {number} in the first, and {numbers[name]} in the second"
            elif names.get(number, name) != name:
                difference = f"phone {number} is {name} in the first, and {names[number]} in the second"
            else:
                continue
            raise InputError(
                f"{other.url_of(_PHONES)} and {self.folder.url_of(_PHONES)} differ: {difference}."
                " Make the lattices and the tree with the same phones"
            )
