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
_KEPT = 2
_TRAINING_PER_SAVING = 50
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
    """For each checkpoint in the folder, how many rounds it has behind it."""
    return sorted(int(match[1]) for name in folder.names() if (match := _ROUND_FILE.fullmatch(name)))


def checkpoint_gap(saving_seconds: float) -> float:
    """Seconds to train before the next checkpoint, given what the last one took."""
    return min(_MAX_GAP_SECONDS, _TRAINING_PER_SAVING * saving_seconds)


class Checkpoints:
    """Each file holds the record of its run, so that no other run can take it for its own."""

    def __init__(self, folder: Folder, listener: Listener) -> None:
        self.folder, self._tell = folder, listener
        self.run: Record = {}  # whose files are read and written

    def _write(self, name: str, header: dict[str, Any], arrays: Iterable[tuple[str, np.ndarray]]) -> None:
        with self.folder.create(name) as stream, zipfile.ZipFile(stream, "w") as archive:
            archive.writestr("state.json", to_json({"format": FORMAT_VERSION, "run": self.run, **header}))
            for member, array in arrays:
                with archive.open(f"{member}.npy", "w", force_zip64=True) as target:
                    np.lib.format.write_array(target, array, allow_pickle=False)

    def _parse(self, name: str, data: bytes) -> Contents:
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
        """Under a name that nothing reads or deletes."""
        names = numbered_names(f"{name}.{suffix}", separator="")
        self.folder.write(next(each for each in names if not self.folder.exists(each)), data)
        self.folder.delete(name)

    def _read(self, name: str) -> Contents | None:
        """None if the file is damaged or another run's. It is set aside, or it could outlive good ones."""
        data = self.folder.read(name)
        try:
            header, arrays = self._parse(name, data)
        except DamageError as error:
            self._tell(Notice(f"{error}, and is passed over", "checkpoint"))
            self._set_aside(name, data, "damaged")
            return None
        # Format 1 does not name its run, but a position past the end gives it away.
        if (
            header.get("run", self.run).get("id") == self.run["id"]
            and header.get("position", 0) <= self.run["facts"]["minibatches"]
        ):
            return header, arrays
        self._tell(Notice(f"{self.folder.url_of(name)} is another run's, and is passed over", "checkpoint"))
        self._set_aside(name, data, "other-run")
        return None

    def _weights(self, name: str, arrays: dict[str, np.ndarray], like: Weights) -> Weights:
        found = Weights(arrays["parameters"], arrays["statistics"])
        is_alike = (found.parameters.shape, found.statistics.shape) == (
            like.parameters.shape,
            like.statistics.shape,
        )
        require(is_alike, f"{self.folder.url_of(name)} belongs to another network")
        return found

    def _round_names(self) -> list[str]:
        """The newest first."""
        return [f"round-{number:06}.zip" for number in reversed(saved_rounds(self.folder))]

    def has_progress(self) -> bool:
        return bool(saved_rounds(self.folder)) or self.folder.exists(_FINAL)

    def recorded_run(self) -> Record | None:
        """For a run that has lost its run.json."""
        for name in self._round_names():
            with suppress(DamageError):
                run = self._parse(name, self.folder.read(name))[0].get("run", {})
                return {**run, "format": FORMAT_VERSION} if is_run(run) else None
        return None

    def clear(self) -> None:
        """For a new run. An earlier one's files are set aside, and a stranger's of those names stop it."""
        require(not self.folder.is_obstructed(), f"{self.folder} is a file; choose another --out")
        names = [name for name in self.folder.names() if name == _FINAL or re.fullmatch(_WORKING_FILES, name)]
        for name in names:
            try:
                self._parse(name, data := self.folder.read(name))
            except DamageError:
                raise InputError(
                    f"{self.folder.url_of(name)} is not this run's; choose another --out"
                ) from None
            self._set_aside(name, data, "other-run")
        if names:
            self._tell(Notice(f"{self.folder} holds another run's checkpoints. They are kept as *.other-run"))

    def save(
        self, state: RunState, slots: int, trainer_state_of: Callable[[int], TrainerState | None]
    ) -> None:
        """The trainers' states are fetched one at a time, so the driver never holds them all."""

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
        """The newest whole checkpoint of the run."""
        self.folder.delete_own(pattern="")  # only what was left half-written
        for name in self._round_names():
            if found := self._read(name):
                header, arrays = found
                model = self._weights(name, arrays, like)
                velocity = Weights(arrays["velocity"], np.zeros_like(model.statistics))
                state = RunState(
                    model, velocity, **{f.name: header[f.name] for f in fields(RunState) if f.name in header}
                )
                return state, {
                    slot: TrainerState(int(arrays[f"steps-{slot}"]), arrays[f"preconditioners-{slot}"])
                    for slot in range(header["slots"])
                }
        return None

    def save_candidate(self, round_number: int, model: Weights) -> None:
        self._write(f"candidate-{round_number:06}.zip", {"members": list(vars(model))}, vars(model).items())

    def candidate(self, round_number: int, like: Weights) -> Weights | None:
        if not self.folder.exists(name := f"candidate-{round_number:06}.zip"):
            self._tell(Notice(f"{self.folder.url_of(name)} is missing, and is left out of the final average"))
            return None
        found = self._read(name)
        return self._weights(name, found[1], like) if found else None

    def save_final(self, files: Mapping[str, bytes]) -> None:
        """The run's outputs, from which any that is lost can be written again."""
        arrays = ((name, np.frombuffer(data, np.uint8)) for name, data in files.items())
        self._write(_FINAL, {"members": list(files)}, arrays)

    def final(self) -> tuple[Record, dict[str, bytes]] | None:
        """The finished record of the run, and its outputs."""
        if not self.folder.exists(_FINAL) or not (found := self._read(_FINAL)):
            return None
        return found[0]["run"], {name: array.tobytes() for name, array in found[1].items()}

    def keep_only_final(self) -> None:
        self.folder.delete_own(_WORKING_FILES)
