"""`descant train`, whose flags are made from the settings, and the commands that go with a run."""

import sys
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Exit, Option

from experiments.cli.flags import add_flags
from experiments.pages import may_replace
from runner.settings import Settings
from storage.errors import InputError
from storage.io.folder import Folder
from storage.io.locations import open_folder

if TYPE_CHECKING:
    from runner.runs.run_folder import Record


def print_result(folder: Folder, run: "Record") -> None:
    from experiments.progress import describe_scores
    from experiments.session import report_path

    result = run["result"]
    print(f"model: {folder.url_of(result['model'])} (the average of the last {result['combined']})")
    if scores := describe_scores(result, "valid"):
        held_out = run["facts"].get("held-out")
        print(f"{scores}, on {held_out}" if held_out else scores)
    if report := report_path(folder):
        print(f"report: {report}")


def train(
    experiment_file: Annotated[
        str | None, Argument(metavar="EXPERIMENT.yaml", help="Settings as `flag: value` lines. Flags win.")
    ] = None,
    **flags: Any,
) -> None:
    """Train a model. After an interruption, the same command resumes."""
    from experiments.config import load_settings

    settings = load_settings(experiment_file, flags)
    from experiments.session import run_experiment

    print_result(open_folder(settings.out), run_experiment(settings))


add_flags(train, {section.heading: section.model_fields for section in Settings.sections()})


def demo(
    out: Annotated[str, Option(help="Where the corpus and the run go.")] = "exp/demo",
    tracking: Annotated[bool, Option(help="Log to MLflow.")] = True,
) -> None:
    """Train and build on synthetic data, and recognise speech."""
    from experiments.cli.build import build
    from experiments.demo import make_demo, make_speech
    from experiments.session import run_experiment

    settings = make_demo(out, tracking)
    print_result(open_folder(settings.out), run_experiment(settings))
    audio, valid, target = make_speech(out)
    build([audio], target, valid, tracking=tracking)


def track(run: Annotated[str, Argument(metavar="DIR", help="A run folder.")]) -> None:
    """Bring MLflow up to date with a run, and rewrite its report."""
    from experiments.pages.report import write_report
    from experiments.tracking import Tracker
    from runner.runs.run_folder import read_run

    folder = open_folder(run)
    if not read_run(folder):
        raise InputError(f"{run} is not a run folder")
    if may_replace(folder, "report.html"):
        write_report(folder)
    with Tracker(folder, lambda text: print(text, file=sys.stderr)) as tracker:
        tracker.start()
    if not tracker.caught_up:
        raise Exit(1)
