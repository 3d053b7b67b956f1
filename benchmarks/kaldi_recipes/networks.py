"""How many of the networks in a Kaldi checkout's speech recipes build, and take a training step.

    python -m benchmarks.kaldi_recipes.networks KALDI_CHECKOUT

Every xconfig that a recipe expands counts, with its shell variables filled in. No script is run. The step is
one of cross-entropy on random features, at full size and with natural gradient, and must change the model.
"""

import argparse
import functools
import gc
from collections import Counter
from dataclasses import replace
from pathlib import Path

import numpy as np

from benchmarks.kaldi_recipes.lines import IMAGE_CORPORA, recipe_scripts
from benchmarks.kaldi_recipes.shell import networks
from components.backends.cpu import CpuBackend
from components.checks.step import random_minibatch
from components.objectives.cross_entropy import CrossEntropy
from components.planner.execution import Executor
from components.training.trainer import StepSettings, Trainer
from runner.training.initial_model import outline
from storage.errors import InputError


@functools.cache
def fault(xconfig: str) -> str | None:
    try:
        network, rng = outline(xconfig, 0), np.random.default_rng(0)
        name = "output" if "output" in network.outputs else network.outputs[0]  # of the first language
        network = network.up_to([replace(network.nodes[name], name="output")])
        for component in network.components.values():  # a zero layer would pass back only zeros
            if component.parameter_count and not component.parameters.any():
                component.linear[:] = 0.01 * rng.standard_normal(component.linear.shape, np.float32)
        trainer = Trainer(Executor(network, CpuBackend()), CrossEntropy())
        trainer.step(random_minibatch(network, 2, 4), StepSettings(1e-3), rng)
    except InputError as error:
        return str(error)[:150]
    change = trainer.executor.weights().parameters - network.weights.parameters
    still = [name for name in trainer.trained if not network.parameters_of(name, change).any()]
    return f"the step left {still[0]} as it was" if still else None


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("checkout", type=lambda text: Path(text).resolve())
    scripts = recipe_scripts(egs := parser.parse_args().checkout / "egs")
    best, counts = {path.resolve() for path in scripts if path.is_symlink()}, Counter()
    for path in scripts:
        if path.is_symlink() or IMAGE_CORPORA.fullmatch(path.relative_to(egs).parts[0]):
            continue
        for line in networks(path.read_text(errors="replace")):
            needs_model = any(word.startswith("--existing-model") for word in line.words)
            found = "it builds on another recipe's model" if needs_model else fault(line.xconfig)
            gc.collect()
            kinds = {
                "all": True,
                "recurrent": "lstm" in line.xconfig or "gru-" in line.xconfig,
                "best": path in best,
            }
            counts.update((kind, not found) for kind, applies in kinds.items() if applies)
            if found:
                print(f"{path.relative_to(egs)}: {found}", flush=True)
    for kind in ("all", "recurrent", "best"):
        total = counts[kind, True] + counts[kind, False]
        print(f"{kind}: {counts[kind, True]} of {total} ({counts[kind, True] / total:.1%})")


if __name__ == "__main__":
    main()
