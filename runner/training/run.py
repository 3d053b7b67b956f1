"""A training run from its settings to its final model. The same settings and folder resume it."""

from collections.abc import Callable

from components.formats.files import model_bytes
from components.formats.nnet3 import Model
from runner.cluster.placement import place
from runner.events import Event, Listener, Notice, RunError, Stage, Started
from runner.settings import Settings
from runner.training.checkpoint import Checkpoints, RunState, checkpoint_gap
from runner.training.datasets import check_targets_exist
from runner.training.driver import Driver, FaultLog
from runner.training.finishing import as_saved, finish, write_matrix
from runner.training.initial_model import estimate_transforms, read_initial_model
from runner.training.preparation import PreparedRun, prepare
from runner.training.record import describe_run
from runner.training.run_folder import MetricsWriter, Record, write_run
from runner.workers.opening import PoolOpener, open_pool
from storage.errors import require
from storage.io.local_folder import LocalFolder
from storage.io.locations import open_folder


def train(
    settings: Settings,
    listener: Listener,
    pool_opener: PoolOpener = open_pool,
    checkpoint_pace: Callable[[float], float] = checkpoint_gap,
) -> Record:
    """Returns the run's record, as in run.json."""
    folder = open_folder(settings.out)
    require(
        not (isinstance(folder, LocalFolder) and "runtime_resources" in folder.path.parts),
        f"--out {settings.out} is inside the Ray job's temporary folder, which is deleted when the job ends;"
        " give an absolute path on a shared disk, or s3://",
    )
    metrics = MetricsWriter(folder)

    def announce(event: Event) -> None:
        metrics(event)
        listener(event)

    tell, initial = FaultLog(announce), read_initial_model(settings)
    check_targets_exist(settings)
    with place(settings) as placement, folder.lock():
        run = prepare(settings, folder, initial, placement, tell)
        if run.earlier and run.earlier["result"]:
            tell(Notice(f"{folder} is already finished"))
            return run.earlier
        return _train(run, tell, pool_opener, checkpoint_pace)


def _train(
    run: PreparedRun, tell: FaultLog, pool_opener: PoolOpener, checkpoint_pace: Callable[[float], float]
) -> Record:
    folder, checkpoints = run.folder, Checkpoints(run.folder / "checkpoints", tell)
    network, matrices = estimate_transforms(run.initial, run.settings, run.datasets["probe"])
    spec = run.replica_spec(network)
    fresh = RunState(network.weights.copy(), network.weights.copy().scale(0))
    state, trainer_states = checkpoints.latest(network.weights) or (fresh, {})
    for name, matrix in matrices.items():
        write_matrix(folder, f"{name}.mat", matrix)
    with pool_opener(spec, run.placement, run.settings, tell) as pool:
        while trainer_states:
            pool.set_trainer_state(*trainer_states.popitem())
        driver = Driver(run, spec, pool, checkpoints, state, tell, checkpoint_pace)
        record = describe_run(run, network, pool.backend)
        write_run(folder, record)
        tell(Started(record, state.round, state.position / run.minibatches))
        try:
            driver.run()
        except RunError as error:
            folder.write("last-good.raw", model_bytes(Model(as_saved(network, state.model, run.choices))))
            raise RunError(f"{error}\nThe last good model is {folder.url_of('last-good.raw')}") from error
        tell(Stage("combining the last models"))
        record["result"] = finish(run, network, state, checkpoints, driver.scoring)
    write_run(folder, record)
    checkpoints.keep_only_latest()
    return record
