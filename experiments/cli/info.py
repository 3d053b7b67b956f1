"""`descant info`: a store, a model or a run folder, in brief."""

import json
import time
from datetime import timedelta
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

from experiments.wording import brief
from storage.errors import InputError
from storage.io.locations import open_folder

if TYPE_CHECKING:
    from components.formats.model_folder import ModelFolder
    from storage.io.folder import Folder


def info(
    path: Annotated[str, Argument(metavar="PATH", help="A store, a model, or a live or finished run.")],
    full: Annotated[bool, Option("--all", help="List a model's components too.")] = False,
    as_json: Annotated[bool, Option("--json", help="Print one JSON object.")] = False,
) -> None:
    """Describe a store, a model or a run."""
    from components.formats.model_folder import holds_model
    from runner.runs.run_folder import read_run
    from storage.store.reader import Store

    folder = open_folder(path)
    if folder.is_folder() and (run := read_run(folder)):
        facts = _run(folder, run)
    elif not folder.is_folder() or holds_model(folder):
        facts = _model(path, full or as_json)
    else:
        try:
            facts = {"kind": "store", **Store(folder).summary()}
        except InputError as error:
            raise InputError(f"{error}; nor is it a run folder, or a model's") from error
    print(json.dumps(facts) if as_json else "\n".join(_lines(facts)))


def _lines(facts: dict[str, Any]) -> list[str]:
    lines = []
    for name, value in facts.items():
        if isinstance(value, dict) and value:
            lines += [
                f"{name}:",
                *(f"  {key}: {brief(each)}" for key, each in value.items() if each is not None),
            ]
        elif value not in (None, {}):
            lines.append(f"{name}: {brief(value)}")
    return lines


def _model(path: str, full: bool) -> dict[str, Any]:
    from components.formats.files import load_model
    from components.formats.model_folder import ModelFolder

    model = load_model((folder := ModelFolder(path)).path)
    network = model.network
    left, right = network.context(("output",) if "output" in network.outputs else tuple(network.outputs))
    return {
        "kind": "model",
        "parameters": network.parameter_count,
        "left_context": left,
        "right_context": right,
        "pdfs": model.transitions.pdf_count if model.transitions else None,
        "priors": len(model.priors) > 0,
        **_feeding(folder),
        "inputs": {name: network.dims[name] for name in network.inputs},
        "outputs": {name: network.dims[name] for name in network.outputs},
        "components": {name: component.info() for name, component in network.components.items()}
        if full
        else f"{len(network.components)}; --all lists them",
    }


def _feeding(folder: "ModelFolder") -> dict[str, Any]:
    try:
        cmvn, stride = folder.cmvn and folder.cmvn.mode, folder.stride
    except InputError as error:
        return {"warning": str(error)}
    return {"cmvn": cmvn, "frame_subsampling_factor": stride, "extractor_id": folder.extractor_id}


def _run(folder: "Folder", run: dict[str, Any]) -> dict[str, Any]:
    from runner.runs.run_folder import latest_scores, read_metrics, status_of, training_seconds

    records = read_metrics(folder)
    last = records[-1] if records else {}
    scores = latest_scores(records)
    recent = records[-20:]
    seconds = training_seconds(recent)
    speed = sum(record["frames"] for record in recent) / seconds if seconds else None
    unfinished = {}
    if speed and status_of(run) == "unfinished":
        left = sum(record["frames"] for record in records) * (1 / last["progress"] - 1) / speed
        unfinished = {
            "last_round_ago": str(timedelta(seconds=round(time.time() - last["time"]))),
            "time_left": str(timedelta(seconds=round(left))),
        }
    return {
        "kind": "run",
        "status": status_of(run),
        "failure": run.get("failure"),
        "rounds": len(records),
        "progress": last.get("progress", 0.0),
        **unfinished,
        "frames_per_second": speed,
        "faults": sum(len(record["faults"]) for record in records),
        "version": run["version"],
        "latest": scores,
        "result": run["result"],
        "settings": run["settings"],
    }
