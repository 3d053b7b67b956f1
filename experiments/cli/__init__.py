"""The `descant` command. Commands import what they need when they run, to keep start-up short."""

import atexit
import gc
import importlib
import io
import logging
import os
import sys
from contextlib import redirect_stderr, redirect_stdout
from typing import Annotated, Any

import typer

from experiments.cli.sectioned_help import SectionedCommand
from runner.events import RunError
from runner.termination import TERMINATED_STATUS, Terminated, stop_on_sigterm
from storage.errors import InputError
from storage.io.terminal import EscapingStream

# Command name -> "module:attribute" in this package. The attribute is a function or a Typer group.
COMMANDS = {
    "demo": "train:demo",
    "check": "check:check",
    "align": "align:align",
    "label": "label:label",
    "build": "build:build",
    "adapt": "adapt:adapt",
    "vocabulary": "vocabulary:vocabulary",
    "transcribe": "transcribe:transcribe",
    "kaldi": "kaldi:kaldi",
    "train": "train:train",
    "track": "train:track",
    "compare": "compare:compare",
    "compute": "inference:compute",
    "embed": "inference:embed",
    "evaluate": "inference:evaluate",
    "model": "model:model",
    "info": "info:info",
    "compress": "features:compress",
    "export": "features:export",
    "verify": "features:verify",
    "doctor": "doctor:doctor",
}
_OWN_PARSING = {"kaldi": {"ignore_unknown_options": True}}


def _print_version(wanted: bool) -> None:
    if wanted:
        from runner.version import code_version

        print(f"descant {code_version()}")
        raise typer.Exit


def build_app(wanted: str | None = None) -> typer.Typer:
    """The application with the command `wanted` alone, or with all of them if it names none."""
    app = typer.Typer(
        add_completion=False, no_args_is_help=True, pretty_exceptions_enable=False, rich_markup_mode=None
    )

    @app.callback()
    def descant(
        version: Annotated[
            bool, typer.Option("--version", callback=_print_version, is_eager=True, help="Print the version.")
        ] = False,
    ) -> None:
        """Train and adapt Kaldi-style speech models, and compress their features."""

    for name in [wanted] if wanted in COMMANDS else COMMANDS:
        module, attribute = COMMANDS[name].split(":")
        command = getattr(importlib.import_module(f"{__name__}.{module}"), attribute)
        if isinstance(command, typer.Typer):
            app.add_typer(command, name=name)
        else:
            app.command(name, cls=SectionedCommand, context_settings=_OWN_PARSING.get(name))(command)
    return app


def main(arguments: list[str] | None = None) -> None:
    arguments = sys.argv[1:] if arguments is None else arguments
    if isinstance(sys.stdout, io.TextIOWrapper):  # keys and words are UTF-8, whatever the locale
        sys.stdout.reconfigure(encoding="utf-8", errors="surrogateescape")
    atexit.register(gc.freeze)  # a last search for garbage takes 0.3 s once Numba is loaded
    # Either is None if the shell closed it.
    stdout: Any = sys.stdout and EscapingStream(sys.stdout, is_data=not sys.stdout.isatty())
    stderr: Any = sys.stderr and EscapingStream(sys.stderr)
    with redirect_stdout(stdout), redirect_stderr(stderr):
        _run(arguments)


def _run(arguments: list[str]) -> None:
    """Run a command, and turn its failure into a message and an exit status."""
    logging.basicConfig(format="descant: %(message)s")
    try:
        with stop_on_sigterm():
            build_app(arguments[0] if arguments else None)(arguments, prog_name="descant")
    except Terminated:
        print("descant: stopped by SIGTERM", file=sys.stderr, flush=True)
        os._exit(TERMINATED_STATUS)  # all is closed, and an interrupted Ray can crash as Python exits
    except MemoryError as error:
        detail = f" ({error})" if str(error) else ""
        print(f"descant: error: out of memory{detail}; use a smaller network or minibatch", file=sys.stderr)
        sys.exit(2)
    except OSError as error:
        cause = f"{error.filename}: {error.strerror}" if error.filename and not error.filename2 else error
        print(f"descant: error: {cause}", file=sys.stderr)
        sys.exit(2)
    except InputError as error:
        print(f"descant: error: {error}", file=sys.stderr)
        sys.exit(2)
    except RunError as error:
        print(f"descant: error: {error}", file=sys.stderr)
        sys.exit(1)
