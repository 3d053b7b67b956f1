"""What every stage needs beside its own inputs."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace

from runner.cluster.connection import cluster_address, connect
from runner.cluster.processes import keeping_processes
from runner.cluster.tasks import TaskRunner, process_runner
from runner.events import Listener, Meter, Notice, start_progress
from runner.runs.scratch import Scratch
from storage.io.folder import Folder


@dataclass(frozen=True)
class Workspace:
    folder: Folder  # where the stages keep their work
    address: str | None  # of the Ray cluster that runs their tasks, or None for this machine's cores
    listener: Listener

    @property
    def task_runner(self) -> TaskRunner:
        return process_runner(self.address)

    def start(self, text: str, utterance_count: int | None = None) -> Meter:
        """Announce some work, and return the meter to call with the utterances done so far."""
        return start_progress(self.listener, text, utterance_count)

    def note(self, text: str) -> None:
        self.listener(Notice(text))

    def silenced(self) -> "Workspace":
        """Return the same workspace, for work whose messages would repeat earlier ones."""
        return replace(self, listener=lambda event: None)


@contextmanager
def open_workspace(
    run_folder: Folder, name: str, address: str | None, listener: Listener
) -> Iterator[Workspace]:
    """Lock RUN/data/NAME. Inside the block, the stages share a Ray connection and helper processes."""
    folder = Scratch(run_folder / "data").claim(name)
    address = cluster_address(address)
    with ExitStack() as stack:
        stack.enter_context(folder.lock())
        if address:
            stack.enter_context(connect(address))
        stack.enter_context(keeping_processes())
        yield Workspace(folder, address, listener)
