"""How many workers a run takes, and the defaults that follow from that."""

from dataclasses import replace

from components.network.network import Network
from runner.cluster.placement import Demand, Placement, Placer
from runner.events import Listener, Notice
from runner.objectives.base import FRAMES_PER_HOUR
from runner.runs.run_folder import Record
from runner.sections import MAX_WORKERS
from runner.settings import Settings
from runner.training import defaults, resuming
from runner.training.defaults import Choices
from runner.training.memory import worker_bytes


def _as_before(demand: Demand, earlier: Record | None, device: str) -> Demand:
    """A run that resumes on the same kind of device keeps its workers and threads."""
    if not earlier or earlier["chosen"]["device"] != device:
        return demand
    workers = str(earlier["chosen"]["workers"])
    most = int(workers.replace(":", "-").rpartition("-")[2])
    return replace(
        demand,
        served=max(demand.served, most),
        kept_workers=most if workers.isdecimal() else None,
        kept_threads=earlier["chosen"]["threads"],
    )


def size_run(
    settings: Settings,
    network: Network,
    frames: int,
    context: int,
    placer: Placer,
    earlier: Record | None,
    listener: Listener,
) -> tuple[Placement, Choices]:
    """`frames` is the size of the corpus, and `context` the network's left and right context together."""
    asked = placer(Demand(repaid=1))
    device = asked.device
    served = defaults.workers_served(settings, frames, context, device)
    alone = defaults.choose(settings, frames, context, device, workers=1)
    minibatch_frames = alone.minibatch_size * (max(alone.chunk_width) + context)
    is_dictated = settings.workers and settings.frames_per_round  # the user has set the whole schedule
    demand = Demand(
        served=MAX_WORKERS if is_dictated else served,
        repaid=defaults.workers_repaid(settings, frames, network.parameter_count, device),
        worker_bytes=worker_bytes(network, minibatch_frames, device),
    )
    placement = placer(_as_before(demand, earlier, device))

    too_little = f"{frames / FRAMES_PER_HOUR:.2g} hours of data are too little for {asked.most} workers"
    if placement.most < asked.most:
        listener(Notice(f"{too_little} with these settings, so it takes {placement.most}"))
    elif asked.most > served:
        listener(
            Notice(
                f"{too_little} with these settings, so the model may be worse. At most {served} would"
                f" serve: pass --workers {served}, or more --epochs"
            )
        )
    # An elastic run may never get the workers that it allows.
    workers = max(placement.expected, min(placement.most, served))
    return placement, defaults.choose(resuming.as_before(settings, earlier), frames, context, device, workers)
