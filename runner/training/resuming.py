"""Going on in a folder that holds a run: what must stay as it was, and what may change."""

from collections.abc import Mapping
from typing import Any

from runner.events import Listener, Notice
from runner.objectives.chain_settings import ChainSettings
from runner.runs.checkpoint import Checkpoints
from runner.runs.run_folder import METRICS_FILE, Record, check_no_foreign_files, read_run
from runner.sections import ContextSettings, TrainingSettings
from runner.settings import Settings
from storage.errors import InputError
from storage.io.folder import Folder

# A run's position in its data means nothing if any of these changes.
FIXED_SETTINGS = ("objective", "epochs", "seed", "freeze", "natural-gradient", "holdout")
# They shape the model. Files are compared by their digests instead.
_METHOD_SETTINGS = (
    *(
        str(field.alias)
        for section in (TrainingSettings, ContextSettings, ChainSettings)
        for field in section.model_fields.values()
        if field.alias not in ("allow-worse", "chain-dir", "tree-dir", "lat-dir")
    ),
    *("rate-scale", "initial-workers", "frames-per-round", "averaging", "block-momentum"),
)
_BEFORE_THEY_EXISTED = {"--holdout": 0}
_MACHINE_SETTINGS = ("workers", "device", "precision")


def earlier_run(folder: Folder, checkpoints: Checkpoints, listener: Listener) -> Record | None:
    """The run to go on with. If there is none, the folder is made ready for a new one."""
    earlier = read_run(folder)
    if earlier and (earlier["result"] or checkpoints.has_progress()):
        return earlier
    check_no_foreign_files(folder, has_metrics=bool(earlier))
    # Someone who deleted the metrics as well as run.json wants to begin again.
    if not earlier and folder.exists(METRICS_FILE) and (recovered := checkpoints.recorded_run()):
        listener(Notice("run.json is missing, and is restored from a checkpoint"))
        return recovered
    checkpoints.clear()
    return None


def as_before(settings: Settings, earlier: Record | None) -> Settings:
    """What is derived from the device, the workers or the release stays as it was first chosen."""
    if not earlier:
        return settings
    chosen = earlier["chosen"]
    kept = {
        "chunk_width": settings.chunk_width or tuple(chosen["chunk-width"]),
        "minibatch_size": settings.minibatch_size or chosen["minibatch-size"],
        "frames_per_round": settings.frames_per_round or chosen["frames-per-round"],
    }
    return settings.model_copy(update=kept)


def with_earlier_precision(settings: Settings, earlier: Record | None) -> Settings:
    """Unless another is asked for, a run goes on in the precision that it began with."""
    if not earlier or "precision" in settings.model_fields_set:
        return settings
    return settings.model_copy(update={"precision": earlier["settings"]["precision"]})


def check_unchanged(folder: Folder, earlier: Record | None, identity: Mapping[str, Any]) -> None:
    for name, value in identity.items():
        if earlier and (old := (_BEFORE_THEY_EXISTED | earlier["identity"]).get(name, value)) != value:
            change = f"{name} {old}, not {value}" if name.startswith("--") else f"something else as {name}"
            _refuse(folder, earlier, change)


def _refuse(folder: Folder, earlier: Record, change: str) -> None:
    more = f", with --init {folder} to train its model further" if earlier["result"] else ""
    state = "is finished, and was" if earlier["result"] else "was"
    raise InputError(f"{folder} {state} started with {change}; restore it, or choose another --out{more}")


def review_changes(folder: Folder, earlier: Record, now: Record, listener: Listener) -> list[str]:
    """A finished run refuses another method. Any other change is reported, and returned for the record."""
    before, after = earlier["settings"], now["settings"]
    changed = [n for n in (*_METHOD_SETTINGS, *_MACHINE_SETTINGS) if before.get(n, after[n]) != after[n]]
    if not earlier["result"]:
        changes = [f"--{name} was {before[name]}, and is {after[name]} from here on" for name in changed]
        for change in changes:
            listener(Notice(change))
        return changes
    for name in changed:
        if name in _METHOD_SETTINGS:
            _refuse(folder, earlier, f"--{name} {before[name]}, not {after[name]}")
        listener(Notice(f"the run was made with --{name} {before[name]}, not {after[name]}"))
    # Format 1 has no digest of the transition model, and says only whether there was one.
    had_transitions = earlier["result"]["model"] == "final.mdl"
    known = {"transition-model": now["digests"].get("transition-model")} if had_transitions else {}
    for name, digest in now["digests"].items():
        if {**known, **earlier["digests"]}.get(name) != digest:
            _refuse(folder, earlier, f"something else as --{name}")
    return []
