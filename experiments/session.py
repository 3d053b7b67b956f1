"""One `descant train`: the run, with its display, tracking and report around it."""

from collections.abc import Callable
from contextlib import ExitStack

from experiments.config import settings_yaml
from experiments.progress import Display
from experiments.tracking import Tracker
from runner.events import Event, Started
from runner.settings import Settings
from runner.training.run import train
from runner.training.run_folder import Record
from storage.io.folder import Folder
from storage.io.locations import open_folder


def run_experiment(settings: Settings, make_tracker: Callable[..., Tracker] = Tracker) -> Record:
    folder = open_folder(settings.out)
    with ExitStack() as stack:
        display = stack.enter_context(Display())
        tracker = stack.enter_context(make_tracker(folder, display.say)) if settings.tracking else None

        started = False

        def listen(event: Event) -> None:
            nonlocal started
            display(event)
            if isinstance(event, Started):
                started = True
                folder.write("settings.yaml", settings_yaml(event.run["settings"]))
                stack.callback(_write_report, folder)  # also of a run that fails
                if tracker:
                    tracker.start()

        run = train(settings, listen)
        if not started and not folder.exists("report.html"):
            stack.callback(_write_report, folder)
        if tracker:
            tracker.start()  # a finished run may still have to catch up
    return run


def _write_report(folder: Folder) -> None:
    from experiments.report import write_report

    write_report(folder)
