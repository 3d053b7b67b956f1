"""Keeping what a trained model knows, without the data that it learnt from.

After each step comes one that draws the outputs back toward the initial model's. On the new data itself,
that would undo the adaptation. So the chunks are disguised as other speech, of the kind that the model knows.
"""

from dataclasses import dataclass, replace

import numpy as np

from components.objectives.divergence import Divergence
from components.objectives.outputs import KeepOutput, Kept
from components.planner.execution import Executor
from components.planner.minibatch import Minibatch
from components.rounding import ceil_div
from components.training.trainer import StepSettings, Trainer

_STRETCH = 0.3  # of a chunk's values about their mean, at most
_SHIFT = 0.5  # of its mean, in its own standard deviations
_IVECTOR_DEVIATION = 1.5  # at most. By its prior, an i-vector's is 1.


@dataclass(frozen=True)
class Rehearsal:
    weight: float
    usual_mean: np.ndarray | None  # of the features that the model was trained on

    def disguised(self, batch: Minibatch, rng: np.random.Generator) -> Minibatch:
        """Its features must be a host array. Half the chunks run backwards, which makes new sounds."""
        size = ceil_div(batch.size, 2)  # half as many hold the model as well
        features = batch.inputs["input"][:, :size]
        mean, shape = features.mean(axis=0), (1, size, 1)
        moved = (features - mean) * rng.uniform(1 - _STRETCH, 1 + _STRETCH, shape).astype(np.float32)
        moved += _SHIFT * features.std(axis=0) * rng.standard_normal(mean.shape)
        moved += mean if self.usual_mean is None else self.usual_mean
        moved[:, ::2] = moved[::-1, ::2]
        inputs = {"input": moved}
        if "ivector" in batch.inputs:
            drawn = rng.standard_normal(batch.inputs["ivector"][:, :size].shape) * rng.uniform(
                0, _IVECTOR_DEVIATION, shape
            )
            inputs["ivector"] = drawn.astype(np.float32)
        return replace(batch, size=size, inputs=inputs, supervision=None)


class Rehearser:
    """Takes a trainer's place. The initial model is the one that its network holds."""

    def __init__(self, rehearsal: Rehearsal, trainer: Trainer) -> None:
        self._rehearsal, self._trainer = rehearsal, trainer
        self._initial = Executor(trainer.executor.network, trainer.ops)
        self._keep_output, self._divergence = KeepOutput(), Divergence(rehearsal.weight)

    def step(self, batch: Minibatch, settings: StepSettings, rng: np.random.Generator) -> None:
        settings = replace(settings, l2_scale=0.0)  # with batch-norm fixed, nothing would make up for decay
        self._trainer.step(batch, settings, rng)
        other = self._rehearsal.disguised(batch, rng)
        kept = self._initial.run(other, self._keep_output)
        assert isinstance(kept, Kept)
        self._trainer.step(replace(other, supervision=kept.value), settings, rng, self._divergence)
