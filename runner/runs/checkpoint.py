"""Checkpoints: zip files of JSON and .npy members, which the zip format checksums. Nothing is pickled."""

import io
import json
import re
import zipfile
import zlib
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, fields
from typing import Any

import numpy as np

from components.network.weights import Weights
from components.training.trainer import TrainerState
from runner.events import Listener, Notice
from runner.runs.run_folder import Record, is_run, to_json
from storage.errors import DamageError, InputError, require
from storage.io.folder import Folder, numbered_names

FORMAT_VERSION = 2
_KEPT = 2  # checkpoints of rounds
_TRAINING_PER_SAVING = 50  # seconds of training for each second of saving
_MAX_GAP_SECONDS = 600.0
_ROUND_FILE = re.compile(r"round-([0-9]{6}|[1-9][0-9]{6,})\.zip")
_WORKING_FILES = r"(round|candidate)-[0-9]{6,}\.zip"
_FINAL = "final.zip"
# What reading a zip file from memory raises. Fetching its bytes is never done under this.
_DAMAGE = (zipfile.BadZipFile, zlib.error, KeyError, TypeError, ValueError, EOFError, OSError, RuntimeError)


Contents = tuple[dict[str, Any], dict[str, np.ndarray]]  # a file's header and arrays


@dataclass
class RunState:
    """All that the next round depends on, apart from the preconditioners."""

    model: Weights
    velocity: Weights  # block momentum's
    round: int = 0  # the next one
    position: int = 0  # minibatches done
    rate_scale: float = 1.0  # lowered each time that all replicas diverge
    retreats: int = 0
    objective: float | None = None  # of the last round
    candidates: list[int] = field(default_factory=list)  # the rounds whose models may be combined


def saved_rounds(folder: Folder) -> list[int]:
    """Return how many rounds were done at each of the folder's checkpoints, in rising order."""
    matches = (_ROUND_FILE.fullmatch(name) for name in folder.names())
    return sorted(int(match[1]) for match in matches if match)


def checkpoint_gap(saving_seconds: float) -> float:
    """Return the seconds to train before the next checkpoint, given how long the last one took."""
    return min(_MAX_GAP_SECONDS, _TRAINING_PER_SAVING * saving_seconds)


class Checkpoints:
    """A run's checkpoints folder: its last rounds, the candidates for combining, and final.zip.

    Each file holds the record of its run, so that no other run can take it for its own.
    """

    def __init__(self, folder: Folder, listener: Listener) -> None:
        self.folder = folder
        self._listener = listener
        self.run: Record = {}  # whose files are read and written

    def _write(self, name: str, header: dict[str, Any], arrays: Iterable[tuple[str, np.ndarray]]) -> None:
        with self.folder.create(name) as stream, zipfile.ZipFile(stream, "w") as archive:
            archive.writestr("state.json", to_json({"format": FORMAT_VERSION, "run": self.run, **header}))
            for member, array in arrays:
                with archive.open(f"{member}.npy", "w", force_zip64=True) as target:
                    np.lib.format.write_array(target, array, allow_pickle=False)

    def _parse(self, name: str, data: bytes) -> Contents:
        """Return a file's header and arrays, or raise a DamageError."""
        try:
            with zipfile.ZipFile(io.BytesIO(data)) as archive:
                header = json.loads(archive.read("state.json"))
                if header["format"] > FORMAT_VERSION:
                    raise InputError(f"{self.folder.url_of(name)} was written by a newer Descant")
                return header, {
                    member: np.load(io.BytesIO(archive.read(f"{member}.npy")), allow_pickle=False)
                    for member in header["members"]
                }
        except _DAMAGE as error:
            raise DamageError(f"{self.folder.url_of(name)} is damaged ({error})") from None

    def _set_aside(self, name: str, data: bytes, suffix: str) -> None:
        """Move a file, whose bytes are `data`, to a name that nothing reads or deletes."""
        new_names = numbered_names(f"{name}.{suffix}", separator="")
        free_name = next(new_name for new_name in new_names if not self.folder.exists(new_name))
        self.folder.write(free_name, data)
        self.folder.delete(name)

    def _read(self, name: str) -> Contents | None:
        """Return a file's header and arrays, or None if it is damaged or another run's.

        Such a file is set aside, or it could outlive good ones.
        """
        data = self.folder.read(name)
        try:
            header, arrays = self._parse(name, data)
        except DamageError as error:
            self._listener(Notice(f"{error}, and is passed over", "checkpoint"))
            self._set_aside(name, data, "damaged")
            return None
        # Format 1 does not name its run, but a position past the end gives it away.
        if (
            header.get("run", self.run).get("id") == self.run["id"]
            and header.get("position", 0) <= self.run["facts"]["minibatches"]
        ):
            return header, arrays
        self._listener(
            Notice(f"{self.folder.url_of(name)} is another run's, and is passed over", "checkpoint")
        )
        self._set_aside(name, data, "other-run")
        return None

    def _weights(self, name: str, arrays: dict[str, np.ndarray], like: Weights) -> Weights:
        """Return the model among a file's arrays, which must have the shapes of `like`."""
        weights = Weights(arrays["parameters"], arrays["statistics"])
        require(
            weights.parameters.shape == like.parameters.shape
            and weights.statistics.shape == like.statistics.shape,
            f"{self.folder.url_of(name)} belongs to another network",
        )
        return weights

    def _round_names(self) -> list[str]:
        """Return the names of the rounds' checkpoints, the newest first."""
        return [f"round-{number:06}.zip" for number in reversed(saved_rounds(self.folder))]

    def has_progress(self) -> bool:
        """Return whether there is a round's checkpoint, or the final one."""
        return bool(saved_rounds(self.folder)) or self.folder.exists(_FINAL)

    def recorded_run(self) -> Record | None:
        """Return the run's record from the newest whole checkpoint, for a run that has lost run.json."""
        for name in self._round_names():
            with suppress(DamageError):
                run = self._parse(name, self.folder.read(name))[0].get("run", {})
                return {**run, "format": FORMAT_VERSION} if is_run(run) else None
        return None

    def clear(self) -> None:
        """Make room for a new run, by setting an earlier one's files aside.

        A file that has a checkpoint's name and cannot be read as one stops the run.
        """
        require(not self.folder.is_obstructed(), f"{self.folder} is a file; choose another --out")
        names = [name for name in self.folder.names() if name == _FINAL or re.fullmatch(_WORKING_FILES, name)]
        for name in names:
            try:
                data = self.folder.read(name)
                self._parse(name, data)
            except DamageError:
                raise InputError(
                    f"{self.folder.url_of(name)} is not this run's; choose another --out"
                ) from None
            self._set_aside(name, data, "other-run")
        if names:
            self._listener(
                Notice(f"{self.folder} holds another run's checkpoints. They are kept as *.other-run")
            )

    def save(
        self, state: RunState, slots: int, trainer_state_of: Callable[[int], TrainerState | None]
    ) -> None:
        """Write a round's checkpoint, and delete the older ones that are no longer kept.

        The trainers' states are fetched one at a time, so the driver never holds them all.
        """

        def arrays() -> Iterator[tuple[str, np.ndarray]]:
            yield from vars(state.model).items()
            yield "velocity", state.velocity.parameters
            for slot in range(slots):
                trainer_state = trainer_state_of(slot) or TrainerState(0, np.zeros(0, np.uint8))
                yield f"steps-{slot}", np.array(trainer_state.steps)
                yield f"preconditioners-{slot}", trainer_state.preconditioners

        members = ["parameters", "statistics", "velocity"]
        members += [f"{kind}-{slot}" for slot in range(slots) for kind in ("steps", "preconditioners")]
        header = {name: value for name, value in vars(state).items() if not isinstance(value, Weights)}
        self._write(f"round-{state.round:06}.zip", {**header, "slots": slots, "members": members}, arrays())
        for old in self._round_names()[_KEPT:]:
            self.folder.delete(old)

    def latest(self, like: Weights) -> tuple[RunState, dict[int, TrainerState]] | None:
        """Return the run's state and each slot's trainer state, from its newest whole checkpoint if any."""
        self.folder.delete_matching(pattern="")  # only what was left half-written
        for name in self._round_names():
            if not (contents := self._read(name)):
                continue
            header, arrays = contents
            model = self._weights(name, arrays, like)
            velocity = Weights(arrays["velocity"], np.zeros_like(model.statistics))
            progress = {entry.name: header[entry.name] for entry in fields(RunState) if entry.name in header}
            trainer_states = {
                slot: TrainerState(int(arrays[f"steps-{slot}"]), arrays[f"preconditioners-{slot}"])
                for slot in range(header["slots"])
            }
            return RunState(model, velocity, **progress), trainer_states
        return None

    def save_candidate(self, round_number: int, model: Weights) -> None:
        """Keep a round's model, which may be averaged into the final one."""
        self._write(f"candidate-{round_number:06}.zip", {"members": list(vars(model))}, vars(model).items())

    def candidate(self, round_number: int, like: Weights) -> Weights | None:
        """Return the model that `save_candidate` kept, or None with a notice if it is lost or unusable."""
        name = f"candidate-{round_number:06}.zip"
        if not self.folder.exists(name):
            self._listener(
                Notice(f"{self.folder.url_of(name)} is missing, and is left out of the final average")
            )
            return None
        if not (contents := self._read(name)):
            return None
        _, arrays = contents
        return self._weights(name, arrays, like)

    def save_final(self, files: Mapping[str, bytes]) -> None:
        """Keep a copy of the run's outputs, from which any that is lost can be written again."""
        arrays = ((name, np.frombuffer(data, np.uint8)) for name, data in files.items())
        self._write(_FINAL, {"members": list(files)}, arrays)

    def final(self) -> tuple[Record, dict[str, bytes]] | None:
        """Return the finished record of the run and its outputs, if `save_final` has kept them."""
        if not self.folder.exists(_FINAL) or not (contents := self._read(_FINAL)):
            return None
        header, arrays = contents
        return header["run"], {name: array.tobytes() for name, array in arrays.items()}

    def keep_only_final(self) -> None:
        """Delete the rounds' checkpoints and the candidates."""
        self.folder.delete_matching(_WORKING_FILES)
