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

from benchmarks.kaldi_recipes.shell import TrainingLine, training_lines
from experiments.kaldi.line import read_line
from experiments.kaldi.translation import translate
from runner.training.initial_model import outline
from storage.errors import InputError

IMAGE_CORPORA = re.compile(r"cifar|svhn|emnist|iam|ifnenit|uw3|bentham|rimes|madcat_.*|yomdle_.*")
TAKEN = "taken"
_STAND_IN = "input dim=40 name=input\noutput-layer name=output dim=10"


def recipe_scripts(egs: Path) -> list[Path]:
    return sorted(
        path for path in egs.rglob("*.sh") if not {"steps", "utils"} & set(path.relative_to(egs).parts)
    )


def _network_fault(xconfig: str | None) -> tuple[str, str] | None:
    try:
        if xconfig:
            outline(xconfig, 0).context()
    except InputError as error:
        return "the network is refused", str(error)
    return None if xconfig else ("it has no xconfig, so train.py cannot run it either", "")


def outcome(line: TrainingLine, scratch: Path) -> tuple[str, str]:
    """What stops it, in general and in detail."""
    try:
        parsed = read_line([*line.words, "--dir", str(scratch)])
    except InputError as error:
        return "the line does not parse", str(error)
    is_trained = parsed.given.pop("trainer.input-model", None)  # by an earlier recipe
    fault = None if is_trained else _network_fault(line.xconfig)
    (scratch / "configs/network.xconfig").write_text(_STAND_IN if fault or is_trained else line.xconfig)
    try:
        translate(parsed)
    except InputError as error:
        return f"{fault[0]}, and so is a flag" if fault else "a flag is refused", str(error)
    return fault or (TAKEN, "")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("checkout", type=lambda text: Path(text).resolve())
    parser.add_argument("--verbose", action="store_true", help="name each line that is stopped")
    options = parser.parse_args()
    egs = options.checkout / "egs"
    scripts = recipe_scripts(egs)
    counts = {"all lines": Counter(), "speech lines": Counter(), "best speech recipes": Counter()}
    verdicts = {}
    with tempfile.TemporaryDirectory() as name:
        (Path(name) / "configs").mkdir()
        for path in (path for path in scripts if not path.is_symlink()):
            corpus, version, *_ = path.relative_to(egs).parts
            for line in training_lines(path.read_text(errors="replace")):
                with chdir(egs / corpus / version):
                    verdict, detail = outcome(line, Path(name))
                counts["all lines"][verdict] += 1
                if not IMAGE_CORPORA.fullmatch(corpus):
                    counts["speech lines"][verdict] += 1
                    verdicts[path] = verdict if verdicts.get(path, TAKEN) == TAKEN else verdicts[path]
                if options.verbose and verdict != TAKEN:
                    print(f"{path.relative_to(egs)}: {verdict}: {detail[:160]}")
    best = {path.resolve() for path in scripts if path.is_symlink()}
    counts["best speech recipes"].update(verdicts[path] for path in best & verdicts.keys())
    for title, counted in counts.items():
        print(f"{title}: {counted.total()}")
        for verdict, count in counted.most_common():
            print(f"{count:8}  {verdict}")


if __name__ == "__main__":
    main()
