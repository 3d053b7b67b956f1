"""How many of the training lines in a Kaldi checkout descant kaldi takes.

    python -m benchmarks.kaldi_recipes.lines KALDI_CHECKOUT [--verbose]

Each line is read and translated, and its network is built. Nothing is trained, and no script is run.
A recipe is the best of its corpus if a link points to it, as local/chain/run_tdnn.sh does.
"""

import argparse
import re
import tempfile
from collections import Counter
from contextlib import chdir
from pathlib import Path
from typing import NamedTuple

from benchmarks.kaldi_recipes.shell import TrainingLine, training_lines
from experiments.kaldi.line import read_line
from experiments.kaldi.translation import translate
from runner.training.initial_model import outline
from storage.errors import InputError

IMAGE_CORPORA = re.compile(r"cifar|svhn|emnist|iam|ifnenit|uw3|bentham|rimes|madcat_.*|yomdle_.*")
TAKEN = "taken"
_STAND_IN_XCONFIG = "input dim=40 name=input\noutput-layer name=output dim=10"


class Outcome(NamedTuple):
    """What becomes of a training line."""

    verdict: str  # TAKEN, or the kind of fault that stops it
    detail: str = ""


def recipe_scripts(egs: Path) -> list[Path]:
    """Return the shell scripts under Kaldi's egs/, apart from those that all recipes share."""
    return sorted(
        path for path in egs.rglob("*.sh") if not {"steps", "utils"} & set(path.relative_to(egs).parts)
    )


def best_recipes(scripts: list[Path]) -> set[Path]:
    """Return the scripts that a link points to, which is how Kaldi marks the best of several."""
    return {path.resolve() for path in scripts if path.is_symlink()}


def _network_fault(xconfig: str | None) -> Outcome | None:
    """Return what stops a line's network from being built, if anything does."""
    if not xconfig:
        return Outcome("it has no xconfig, so train.py cannot run it either")
    try:
        outline(xconfig, 0).context()
    except InputError as error:
        return Outcome("the network is refused", str(error))
    return None


def try_line(line: TrainingLine, scratch: Path) -> Outcome:
    """Parse and translate a line, with `scratch` as its --dir, and build its network."""
    try:
        parsed = read_line([*line.words, "--dir", str(scratch)])
    except InputError as error:
        return Outcome("the line does not parse", str(error))
    input_model = parsed.given.pop("trainer.input-model", None)  # an earlier recipe would have trained it
    network_fault = None if input_model else _network_fault(line.xconfig)
    xconfig = _STAND_IN_XCONFIG if network_fault or input_model else line.xconfig
    (scratch / "configs/network.xconfig").write_text(xconfig)
    try:
        translate(parsed)
    except InputError as error:
        verdict = f"{network_fault.verdict}, and so is a flag" if network_fault else "a flag is refused"
        return Outcome(verdict, str(error))
    return network_fault or Outcome(TAKEN)


def try_script(path: Path, egs: Path) -> list[Outcome]:
    """Try each training line of a script, from the folder that its recipe runs in."""
    corpus, version = path.relative_to(egs).parts[:2]
    outcomes = []
    for line in training_lines(path.read_text(errors="replace")):
        with tempfile.TemporaryDirectory() as scratch, chdir(egs / corpus / version):
            Path(scratch, "configs").mkdir()
            outcomes.append(try_line(line, Path(scratch)))
    return outcomes


def print_counts(title: str, verdicts: list[str]) -> None:
    print(f"{title}: {len(verdicts)}")
    for verdict, count in Counter(verdicts).most_common():
        print(f"{count:8}  {verdict}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("checkout", type=lambda text: Path(text).resolve())
    parser.add_argument("--verbose", action="store_true", help="name each line that is stopped")
    options = parser.parse_args()
    egs = options.checkout / "egs"
    scripts = recipe_scripts(egs)
    best = best_recipes(scripts)
    all_verdicts = []
    speech_verdicts = []
    best_verdicts = []  # one for each recipe: that of its first line to be stopped
    for path in scripts:
        if path.is_symlink():
            continue
        outcomes = try_script(path, egs)
        verdicts = [outcome.verdict for outcome in outcomes]
        failures = [outcome for outcome in outcomes if outcome.verdict != TAKEN]
        all_verdicts += verdicts
        if not IMAGE_CORPORA.fullmatch(path.relative_to(egs).parts[0]):
            speech_verdicts += verdicts
            if outcomes and path in best:
                best_verdicts.append(failures[0].verdict if failures else TAKEN)
        if options.verbose:
            for failure in failures:
                print(f"{path.relative_to(egs)}: {failure.verdict}: {failure.detail[:160]}")
    print_counts("all lines", all_verdicts)
    print_counts("speech lines", speech_verdicts)
    print_counts("best speech recipes", best_verdicts)


if __name__ == "__main__":
    main()
