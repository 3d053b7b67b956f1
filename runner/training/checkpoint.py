"""Checkpoints: zip files of JSON and .npy members, which the zip format checksums. Nothing is pickled."""

import io
import json
import re
import zipfile
import zlib
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field, fields
from typing import Any

import numpy as np

from components.graph.weights import Weights
from components.training.trainer import TrainerState
from runner.events import Listener, Notice
from storage.errors import InputError
from storage.io.folder import Folder

FORMAT_VERSION = 1
_KEPT = 2
_TRAINING_PER_SAVING = 50
_MAX_GAP_SECONDS = 600.0
_ROUND_FILE = re.compile(r"round-(\d+)\.zip")
_DAMAGE = (zipfile.BadZipFile, zlib.error, KeyError, ValueError, EOFError, OSError, RuntimeError)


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
    def __init__(self, folder: Folder, tell: Listener) -> None:
        self.folder, self._tell = folder, tell

    def _write(self, name: str, header: dict[str, Any], arrays: Iterable[tuple[str, np.ndarray]]) -> None:
        with self.folder.create(name) as stream, zipfile.ZipFile(stream, "w") as archive:
            archive.writestr("state.json", json.dumps({"format": FORMAT_VERSION, **header}))
            for member, array in arrays:
                with archive.open(f"{member}.npy", "w", force_zip64=True) as target:
                    np.lib.format.write_array(target, array, allow_pickle=False)

    def _read(self, name: str, like: Weights) -> tuple[dict[str, Any], dict[str, np.ndarray]] | None:
        """None, with a notice, if the file is damaged."""
        try:
            with zipfile.ZipFile(io.BytesIO(self.folder.read(name))) as archive:
                header = json.loads(archive.read("state.json"))
                if header["format"] > FORMAT_VERSION:
                    raise InputError(f"{self.folder.url_of(name)} was written by a newer Descant")
                arrays = {
                    member: np.load(io.BytesIO(archive.read(f"{member}.npy")), allow_pickle=False)
                    for member in header["members"]
                }
            shapes = arrays["parameters"].shape, arrays["statistics"].shape
        except _DAMAGE as error:
            self._tell(
                Notice(f"{self.folder.url_of(name)} is damaged, and is passed over: {error}", "checkpoint")
            )
            return None
        if shapes != (like.parameters.shape, like.statistics.shape):
            raise InputError(f"{self.folder.url_of(name)} belongs to another network")
        return header, arrays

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
        for old in saved_rounds(self.folder)[:-_KEPT]:
            self.folder.delete(f"round-{old:06}.zip")

    def latest(self, like: Weights) -> tuple[RunState, dict[int, TrainerState]] | None:
        """The newest whole checkpoint. Damaged ones are set aside, so that they cannot outlive good ones."""
        for name in self.folder.names():
            if name.endswith(".partial"):
                self.folder.delete(name)
        for number in reversed(saved_rounds(self.folder)):
            name = f"round-{number:06}.zip"
            if not (found := self._read(name, like)):
                self.folder.write(f"{name}.damaged", self.folder.read(name))
                self.folder.delete(name)
                continue
            header, arrays = found
            model = Weights(arrays["parameters"], arrays["statistics"])
            velocity = Weights(arrays["velocity"], np.zeros_like(model.statistics))
            state = RunState(
                model, velocity, **{f.name: header[f.name] for f in fields(RunState) if f.name in header}
            )
            trainer_states = {
                slot: TrainerState(int(arrays[f"steps-{slot}"]), arrays[f"preconditioners-{slot}"])
                for slot in range(header["slots"])
            }
            return state, trainer_states
        return None

    def save_candidate(self, round_number: int, model: Weights) -> None:
        self._write(f"candidate-{round_number:06}.zip", {"members": list(vars(model))}, vars(model).items())

    def candidate(self, round_number: int, like: Weights) -> Weights | None:
        found = self._read(f"candidate-{round_number:06}.zip", like)
        return Weights(**found[1]) if found else None

    def keep_only_latest(self) -> None:
        latest = f"round-{saved_rounds(self.folder)[-1]:06}.zip"
        for name in self.folder.names():
            if name != latest:
                self.folder.delete(name)
