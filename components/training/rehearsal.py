"""Keeping what a trained model knows, without the data that it learnt from.

After each step comes one that draws the outputs back toward the initial model's. On the new data itself,
that would undo the adaptation. So the chunks are disguised as other speech, of the kind that the model knows.
"""

from dataclasses import dataclass, replace

import numpy as np

from components.objectives.divergence import Divergence
from components.objectives.outputs import KeepOutput, KeptOutput
from components.planner.execution import Executor
from components.planner.minibatch import Minibatch
from components.rounding import ceil_div
from components.training.trainer import StepSettings, Trainer

_STRETCH = 0.3  # of a chunk's values about their mean, at most
_SHIFT = 0.5  # of its mean, in its own standard deviations
_IVECTOR_DEVIATION = 1.5  # at most. By its prior, an i-vector's is 1.


@dataclass(frozen=True)
class Rehearsal:
    """How strongly the outputs are drawn back toward the initial model's, and how chunks are disguised."""

    weight: float
    usual_mean: np.ndarray | None  # of the features that the model was trained on

    def disguised(self, batch: Minibatch, rng: np.random.Generator) -> Minibatch:
        """Return the first half of a minibatch, changed to sound like other speech, with no supervision.

        Its features must be a host array. Every other chunk runs backwards, which makes new sounds.
        """
        size = ceil_div(batch.size, 2)  # half as many hold the model as well
        features = batch.inputs["input"][:, :size]
        mean = features.mean(axis=0)
        per_chunk = (1, size, 1)
        disguised = (features - mean) * rng.uniform(1 - _STRETCH, 1 + _STRETCH, per_chunk).astype(np.float32)
        disguised += _SHIFT * features.std(axis=0) * rng.standard_normal(mean.shape)
        disguised += mean if self.usual_mean is None else self.usual_mean
        disguised[:, ::2] = disguised[::-1, ::2]
        inputs = {"input": disguised}
        if "ivector" in batch.inputs:
            ivectors = rng.standard_normal(batch.inputs["ivector"][:, :size].shape)
            deviations = rng.uniform(0, _IVECTOR_DEVIATION, per_chunk)
            inputs["ivector"] = (ivectors * deviations).astype(np.float32)
        return replace(batch, size=size, inputs=inputs, supervision=None)


class Rehearser:
    """Takes a trainer's place, and follows each of its steps with a step of rehearsal.

    The initial model is the one that the trainer's network holds.
    """

    def __init__(self, rehearsal: Rehearsal, trainer: Trainer) -> None:
        self._rehearsal = rehearsal
        self._trainer = trainer
        self._initial = Executor(trainer.executor.network, trainer.ops)
        self._keep_output = KeepOutput()
        self._divergence = Divergence(rehearsal.weight)

    def step(self, batch: Minibatch, settings: StepSettings, rng: np.random.Generator) -> None:
        """Train on the minibatch, and then toward the initial model's outputs on a disguised copy of it."""
        settings = replace(settings, l2_scale=0.0)  # with batch-norm fixed, nothing would make up for decay
        self._trainer.step(batch, settings, rng)
        disguised = self._rehearsal.disguised(batch, rng)
        initial_output = self._initial.run(disguised, self._keep_output)
        assert isinstance(initial_output, KeptOutput)
        self._trainer.step(
            replace(disguised, supervision=initial_output.value), settings, rng, self._divergence
        )
