"""A training run from its settings to its final model. The same settings and folder resume it."""

from collections.abc import Callable

from runner.cluster.placement import Demand, place
from runner.cluster.processes import keeping_processes
from runner.events import Event, Listener, Notice
from runner.runs.checkpoint import Checkpoints, checkpoint_gap
from runner.runs.run_folder import MetricsWriter, Record, read_run
from runner.runs.scratch import Scratch
from runner.settings import Settings
from runner.training.attempt import Attempt
from runner.training.datasets import check_targets
from runner.training.driver import FaultLog
from runner.training.initial_model import read_initial_model
from runner.training.memory import check_memory
from runner.training.preparation import prepare
from runner.training.resuming import earlier_run, with_earlier_precision
from runner.workers.opening import PoolOpener, open_pool
from storage.errors import DamageError, require
from storage.io.folder import Folder
from storage.io.local_folder import LocalFolder
from storage.io.locations import open_folder

_MAX_REBUILDS = 2


def open_run_folder(out: str) -> Folder:
    folder = open_folder(out)
    require(
        not (isinstance(folder, LocalFolder) and "runtime_resources" in folder.path.parts),
        f"--out {out} is inside the Ray job's temporary folder, which is deleted when the job ends;"
        " give an absolute path on a shared disk, or s3://",
    )
    return folder


def train(
    settings: Settings,
    listener: Listener,
    pool_opener: PoolOpener = open_pool,
    checkpoint_pace: Callable[[float], float] = checkpoint_gap,
) -> Record:
    """Returns the run's record, as in run.json."""
    folder = open_run_folder(settings.out)
    metrics = MetricsWriter(folder)

    def announce(event: Event) -> None:
        metrics(event)
        listener(event)

    listener, initial = FaultLog(announce), read_initial_model(settings)
    if (
        settings.init
        and initial.folder
        and not (settings.frame_subsampling_factor or settings.new_output_dim)
    ):
        settings = settings.model_copy(update={"frame_subsampling_factor": initial.folder.stride})
    check_targets(settings, initial.network)
    checkpoints = Checkpoints(folder / "checkpoints", listener)
    with place(settings, listener) as placer, folder.lock(), keeping_processes():
        check_memory(initial.network, settings, placer(Demand(repaid=1)))  # what cannot fit stops it now
        rebuilds = 0
        while True:
            earlier = earlier_run(folder, checkpoints, listener)
            scratch = Scratch(folder / "data", is_unmarked=_format_of(folder) == 1)
            try:
                run = prepare(
                    with_earlier_precision(settings, earlier),
                    folder,
                    initial,
                    placer,
                    earlier,
                    scratch,
                    listener,
                )
                return Attempt(run, checkpoints, listener, pool_opener, checkpoint_pace).complete()
            except DamageError as error:
                if (rebuilds := rebuilds + 1) > _MAX_REBUILDS or not (damaged := scratch.discard_damaged()):
                    raise
                listener(Notice(f"{error}; making {', '.join(map(str, damaged))} again", "data"))


def _format_of(folder: Folder) -> int | None:
    return run["format"] if (run := read_run(folder)) else None
