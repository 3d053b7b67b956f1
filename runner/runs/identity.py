"""What `build` or `adapt` was asked to train. Once it has, only the graph may change."""

from collections.abc import Mapping
from typing import Any

from runner.cluster.digests import digest_of_list
from runner.sections import TrainingSettings
from storage.corpus.corpus import Corpus
from storage.errors import InputError, require
from storage.io.folder import Folder
from storage.io.json_files import read_json, write_json

Identity = dict[str, str | None]  # a value or a digest for each thing that shaped the network, by its name

_ADAPTATION_FILE = "adaptation.json"
_ADAPTATION_FORMAT = 1


def transcripts_digest(corpus: Corpus) -> str:
    """No path is part of it, so a corpus may move."""
    return digest_of_list(
        (utterance.key, (utterance.start, utterance.end), utterance.words) for utterance in corpus.by_key()
    )


def training_identity(training: Corpus, flags: Mapping[str, Any]) -> Identity:
    names = [
        str(field.alias) for field in TrainingSettings.model_fields.values() if field.alias != "allow-worse"
    ]
    settings = TrainingSettings.parse({"seed": 0} | {name: flags[name] for name in names if name in flags})
    given = settings.model_dump(by_alias=True, exclude_unset=True)
    identity: Identity = {"audio or transcripts": transcripts_digest(training)}
    return identity | {f"--{name}": str(value) for name, value in given.items()}


def check_same(identity: Identity, earlier: Identity, run_folder: Folder) -> None:
    for name in {**identity, **earlier}:
        require(
            identity.get(name) == earlier.get(name),
            f"{run_folder} was started with other {name}; restore that, or choose another --out."
            " Only its words and its language model may change once a model is trained",
        )


def write_adaptation_identity(identity: Identity, run_folder: Folder) -> None:
    write_json(run_folder, _ADAPTATION_FILE, {"format": _ADAPTATION_FORMAT, "method": identity})


def read_adaptation_identity(run_folder: Folder) -> Identity | None:
    if not run_folder.exists(_ADAPTATION_FILE):
        return None
    values = read_json(run_folder, _ADAPTATION_FILE)
    require(values.get("format") == _ADAPTATION_FORMAT, f"{run_folder} was written by a newer Descant")
    if not isinstance(values.get("method"), dict):
        raise InputError(f"{run_folder.url_of(_ADAPTATION_FILE)} is damaged, or is not Descant's")
    return values["method"]
