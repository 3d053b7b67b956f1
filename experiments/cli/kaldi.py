"""`descant kaldi`, which takes the place of a recipe's training script."""

import sys
from typing import Annotated

from typer import Argument


def kaldi(
    words: Annotated[
        list[str],
        Argument(
            metavar="SCRIPT [FLAGS]",
            help="steps/nnet3/chain/train.py, train_e2e.py, train_dnn.py, train_rnn.py, train_raw_dnn.py"
            " or train_raw_rnn.py.",
        ),
    ],
) -> None:
    """Run a Kaldi recipe's training line, with no Kaldi.

    The script is only a name. It takes the script's flags, and any of `descant train`, which win.
    It prints the `descant train` that does the same. With --dry-run it stops there.
    """
    from experiments.kaldi.line import read_line
    from experiments.kaldi.translation import translate

    line = read_line(words)
    translation = translate(line)
    print(translation.command, flush=True)
    if translation.ignored:
        ignored = ", ".join(dict.fromkeys(translation.ignored))
        print(f"note: these have no meaning here: {ignored}", file=sys.stderr)
    if line.dry_run:
        return

    from experiments.cli.train import print_result
    from experiments.session import run_experiment
    from storage.io.locations import open_folder

    print_result(open_folder(translation.settings.out), run_experiment(translation.settings))
