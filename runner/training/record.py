"""What run.json says of a run that is starting."""

import time
import uuid
from dataclasses import asdict

from runner.runs.run_folder import Record
from runner.training.preparation import PreparedRun
from runner.version import code_version


def describe_run(run: PreparedRun) -> Record:
    network = run.initial.network
    settings, placement, earlier = run.settings, run.placement, run.earlier
    chosen = {
        **{name.replace("_", "-"): value for name, value in asdict(run.choices).items()},
        "chunk-width": list(run.choices.chunk_width),
        "frame-subsampling-factor": settings.stride,
        "cmvn": run.features.cmvn.mode,
        "workers": str(placement.most) if placement.least == placement.most else settings.workers,
        "device": placement.device,
        "threads": placement.threads,
    }
    given = {name: run.datasets[name] for name in ("train", "valid") if name in run.datasets}
    digests: dict[str, str] = {}
    for name, dataset in given.items():
        digests |= {name: dataset.store.digest, f"{name}-targets": dataset.chunks.digest}
    if run.initial.transitions:
        digests["transition-model"] = run.initial.transitions.structure()
    return {
        "id": earlier["id"] if earlier else uuid.uuid4().hex,
        "started": earlier["started"] if earlier else time.time(),
        "version": code_version(),
        "settings": {**settings.as_dict(), **chosen},
        "chosen": chosen,
        "identity": dict(run.identity),
        "digests": digests,
        "facts": {
            "frames": int(given["train"].store.rows.sum()),
            "utterances": len(given["train"].store),
            "parameters": network.parameter_count,
            "context": list(network.context()),
            "minibatches": run.minibatches,
            "joining-pace": run.joining_pace,
            "backend": earlier["facts"]["backend"] if earlier else "",  # until the workers say
            "cmvn-reason": run.features.cmvn.reason,
            "reads-statistics": run.features.reads_statistics,
            "normalises-first": run.normalises_first,
        },
        "notes": [note for dataset in given.values() for note in dataset.chunks.notes],
        "changes": earlier.get("changes", []) if earlier else [],
        "result": None,
    }
