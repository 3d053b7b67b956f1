"""What is left to do of a prepared run: train it, hand its model over, or restore what it has lost."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace

from components.formats.files import load_model, model_bytes
from components.formats.nnet3 import Model
from runner.events import Notice, RunError, StageStarted, Started
from runner.runs.checkpoint import Checkpoints, RunState
from runner.runs.run_folder import Record, write_run
from runner.training.driver import Driver, FaultLog
from runner.training.finishing import as_saved, finish, model_files
from runner.training.initial_model import estimate_transforms
from runner.training.outputs import MODEL_FILES, Files, check_room, deliver, keep_last_good, matrix_bytes
from runner.training.preparation import PreparedRun
from runner.training.record import describe_run
from runner.training.resuming import review_changes
from runner.workers.opening import PoolOpener
from storage.errors import InputError


class Attempt:
    def __init__(
        self,
        run: PreparedRun,
        checkpoints: Checkpoints,
        listener: FaultLog,
        pool_opener: PoolOpener,
        pace: Callable[[float], float],
    ) -> None:
        self.run, self.folder, self.checkpoints, self.listener = run, run.folder, checkpoints, listener
        self._pool_opener, self._pace = pool_opener, pace
        self.record = checkpoints.run = describe_run(run)

    def complete(self) -> Record:
        if not (earlier := self.run.earlier):
            return self._train()
        self.record["changes"] += review_changes(self.folder, earlier, self.record, self.listener)
        if earlier["result"]:
            self.listener(Notice(f"{self.folder} is already finished"))
            self._restore(earlier)
            if (experiment := self.run.settings.experiment) not in (None, earlier["settings"]["experiment"]):
                earlier["settings"]["experiment"] = experiment  # so that MLflow gets it there
                write_run(self.folder, earlier)
            return earlier
        final = self.checkpoints.final()
        return self._hand_over(*final) if final else self._train()

    def _train(self) -> Record:
        run, record, listener = self.run, self.record, self.listener
        network, matrices = estimate_transforms(run.initial, run.settings, run.datasets["probe"])
        spec = run.replica_spec(network)
        if frozen := [name for name, each in network.components.items() if each.has_fixed_statistics]:
            listener(
                Notice(
                    f"{len(frozen)} batch-norms, such as {frozen[0]}, are in test mode; that needs a low rate"
                )
            )
        fresh = RunState(network.weights.copy(), network.weights.copy().scale(0))
        state, trainer_states = self.checkpoints.latest(network.weights) or (fresh, {})
        with self._pool_opener(spec, run.placement, run.settings, listener) as pool:
            while trainer_states:
                pool.set_trainer_state(*trainer_states.popitem())
            driver = Driver(run, spec, pool, self.checkpoints, state, listener, self._pace)
            record["facts"]["backend"] = pool.backend
            write_run(self.folder, record)
            listener(Started(record, state.round, state.position / run.minibatches))
            with self._recording_failure():
                try:
                    driver.run()
                except RunError as error:
                    last_good = model_bytes(Model(as_saved(network, state.model, run.choices)))
                    raise RunError(
                        f"{error}\nThe last good model is {keep_last_good(self.folder, last_good)}"
                    ) from error
                listener(StageStarted("combining the last models"))
                record["result"], files = finish(
                    run, network, state, self.checkpoints, driver.scoring, listener
                )
        files |= run.decoding_files | run.by_products
        files |= {f"{name}.mat": matrix_bytes(each) for name, each in matrices.items()}
        record["outputs"] = list(files)
        self.checkpoints.save_final(files)
        return self._hand_over(record, files)

    @contextmanager
    def _recording_failure(self) -> Iterator[None]:
        try:
            yield
        except RunError as error:
            write_run(self.folder, {**self.record, "failure": str(error)})
            raise

    def _hand_over(self, record: Record, files: Files) -> Record:
        """An estimated matrix is inside the model too, so a recipe's own lda.mat may stay."""
        needed = (name for name in files if not name.endswith(".mat") and name not in self.run.by_products)
        check_room(self.folder, {name: files[name] for name in needed})
        deliver(self.folder, files)
        write_run(self.folder, record)
        self.checkpoints.keep_only_final()
        return record

    def _restore(self, finished: Record) -> None:
        """Write again the outputs that are lost."""
        names = finished.get("outputs") or [
            *self.run.decoding_files,
            "final.raw",
            finished["result"]["model"],
        ]
        if all(map(self.folder.exists, names)):
            return
        if final := self.checkpoints.final():
            files = final[1]
        else:
            has_models = all(self.folder.exists(name) for name in names if name in MODEL_FILES)
            files = self.run.decoding_files | self.run.by_products
            files |= {} if has_models else self._remake_model(finished)
        deliver(self.folder, files, self.listener)

    def _remake_model(self, finished: Record) -> Files:
        """Without final.zip, as in format 1: from the model's other file, or else from the last round."""
        run, state = self.run, None
        if twin := next(filter(self.folder.exists, MODEL_FILES), None):
            network = load_model(self.folder.url_of(twin)).network
        else:
            network, _ = estimate_transforms(run.initial, run.settings, run.datasets["probe"])
            if not (found := self.checkpoints.latest(network.weights)):
                raise InputError(
                    f"{self.folder} has lost its model and its checkpoints; choose another --out"
                )
            state = replace(found[0], candidates=[])
            self.listener(
                Notice(
                    "the models that were averaged are gone, so the last round's takes their place",
                    "checkpoint",
                )
            )
        with self._pool_opener(
            spec := run.replica_spec(network), run.placement, run.settings, self.listener
        ) as pool:
            scoring = run.scoring(pool, spec)
            if not state:
                return model_files(run, network, network.weights, scoring)
            finished["result"], files = finish(run, network, state, self.checkpoints, scoring, self.listener)
        write_run(self.folder, finished)
        return files
