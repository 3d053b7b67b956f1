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

from benchmarks.kaldi_recipes.lines import IMAGE_CORPORA, best_recipes, recipe_scripts
from benchmarks.kaldi_recipes.shell import network_lines
from components.backends.cpu import CpuBackend
from components.checks.step import random_minibatch
from components.network.network import Network
from components.objectives.cross_entropy import CrossEntropy
from components.planner.execution import Executor
from components.training.trainer import StepSettings, Trainer
from runner.training.initial_model import outline
from storage.errors import InputError


def _single_output_network(xconfig: str, rng: np.random.Generator) -> Network:
    """Build a network with one output, named `output`, and with no layer that is all zeros."""
    network = outline(xconfig, 0)
    output_name = "output" if "output" in network.outputs else network.outputs[0]  # of the first language
    network = network.up_to([replace(network.nodes[output_name], name="output")])
    for component in network.components.values():  # a zero layer would pass back only zeros
        if component.parameter_count and not component.parameters.any():
            component.linear[:] = 0.01 * rng.standard_normal(component.linear.shape, np.float32)
    return network


@functools.cache
def training_fault(xconfig: str) -> str | None:
    """Return why a network cannot be built or trained for a step, or None if it can."""
    rng = np.random.default_rng(0)
    try:
        network = _single_output_network(xconfig, rng)
        trainer = Trainer(Executor(network, CpuBackend()), CrossEntropy())
        trainer.step(random_minibatch(network, 2, 4), StepSettings(1e-3), rng)
    except InputError as error:
        return str(error)[:150]
    change = trainer.executor.weights().parameters - network.weights.parameters
    unchanged = [name for name in trainer.trained if not network.parameters_of(name, change).any()]
    return f"the step left {unchanged[0]} as it was" if unchanged else None


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("checkout", type=lambda text: Path(text).resolve())
    egs = parser.parse_args().checkout / "egs"
    scripts = recipe_scripts(egs)
    best = best_recipes(scripts)
    tried = Counter()
    trained = Counter()
    for path in scripts:
        if path.is_symlink() or IMAGE_CORPORA.fullmatch(path.relative_to(egs).parts[0]):
            continue
        for line in network_lines(path.read_text(errors="replace")):
            needs_model = any(word.startswith("--existing-model") for word in line.words)
            fault = "it builds on another recipe's model" if needs_model else training_fault(line.xconfig)
            gc.collect()
            groups = ["all"]
            if "lstm" in line.xconfig or "gru-" in line.xconfig:
                groups.append("recurrent")
            if path in best:
                groups.append("best")
            tried.update(groups)
            if fault:
                print(f"{path.relative_to(egs)}: {fault}", flush=True)
            else:
                trained.update(groups)
    for group in ("all", "recurrent", "best"):
        print(f"{group}: {trained[group]} of {tried[group]} ({trained[group] / tried[group]:.1%})")


if __name__ == "__main__":
    main()
