"""One `descant train`: the run, with its display, tracking and report around it."""

from collections.abc import Callable
from contextlib import ExitStack
from typing import Self

from experiments.config import settings_yaml, write_settings
from experiments.pages import may_replace
from experiments.progress import Display
from experiments.tracking import Tracker
from runner.events import Event, Listener, Notice, Started
from runner.runs.run_folder import Record, read_run
from runner.settings import Settings
from runner.training.run import train
from storage.io.folder import Folder
from storage.io.locations import open_folder


class Session(ExitStack):
    """The display, the tracker and the report of a run, which all end with the `with` block."""

    def __init__(self, settings: Settings, make_tracker: Callable[..., Tracker] = Tracker) -> None:
        super().__init__()
        self._folder = open_folder(settings.out)
        self.display = Display()
        self._tracker = make_tracker(self._folder, self.display.say) if settings.tracking else None

    def __enter__(self) -> Self:
        self.enter_context(self.display)
        if self._tracker:
            self.enter_context(self._tracker)
        return self

    def warm_up(self) -> None:
        """For a command that has other work to do before it trains."""
        if self._tracker:
            self._tracker.warm_up()

    def train(self, settings: Settings, conclude: Callable[[Record, Listener], None] | None = None) -> Record:
        """`conclude` may add to the finished run, before its report is written and MLflow closes it."""
        folder = self._folder
        display = self.display
        tracker = self._tracker
        started, earlier = False, read_run(folder)
        unsigned = settings_yaml(earlier["settings"]) if earlier else b""  # as format 1 wrote it

        def listen(event: Event) -> None:
            nonlocal started
            display(event)
            if isinstance(event, Started) and not started:
                started = True
                if not write_settings(folder, "settings.yaml", event.run["settings"], unsigned):
                    display(Notice("settings.yaml is yours, and is left as it is; run.json has the settings"))
                self.callback(_write_report, folder, display)  # also of a run that fails
                if tracker:
                    tracker.start()

        run = train(settings, listen)
        if not folder.exists("settings.yaml"):
            write_settings(folder, "settings.yaml", run["settings"])
        if not started and (conclude or not (earlier and earlier["result"] and folder.exists("report.html"))):
            self.callback(_write_report, folder, display)
        if conclude:
            conclude(run, display)
        if tracker:
            tracker.start()  # a finished run may still have to catch up
        return run


def run_experiment(settings: Settings, make_tracker: Callable[..., Tracker] = Tracker) -> Record:
    with Session(settings, make_tracker) as session:
        return session.train(settings)


def revisit_experiment(settings: Settings, conclude: Callable[[Record, Listener], None]) -> Record:
    """For a finished run, whose inputs need no second look."""
    run = read_run(folder := open_folder(settings.out))
    assert run
    with Display() as display:
        conclude(run, display)
        _write_report(folder, display)
        if settings.tracking:
            with Tracker(folder, display.say) as tracker:
                tracker.start()
    return run


def _write_report(folder: Folder, listener: Listener) -> None:
    from experiments.pages.report import write_report

    if not may_replace(folder, "report.html"):
        listener(Notice("report.html is yours, and is left as it is"))
    else:
        write_report(folder)
