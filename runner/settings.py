"""All the settings of a run. Each is a flag and a key of the experiment file."""

from typing import Any, Self

from pydantic import model_validator

from components.network.network import Network
from runner.data.context import ExtraContext
from runner.objectives.base import TrainingObjective
from runner.objectives.chain_settings import ChainSettings
from runner.objectives.registry import OBJECTIVES
from runner.sections import (
    ContextSettings,
    DataSettings,
    ModelSettings,
    Section,
    TrackingSettings,
    TrainingSettings,
    WorkerSettings,
)


class Settings(
    TrackingSettings,
    WorkerSettings,
    ChainSettings,
    ContextSettings,
    TrainingSettings,
    ModelSettings,
    DataSettings,
):
    """The bases are in reverse, since the last one's fields come first."""

    @classmethod
    def sections(cls) -> list[type[Section]]:
        return [base for base in reversed(cls.__bases__) if issubclass(base, Section)]

    @model_validator(mode="before")
    @classmethod
    def _fill_implied(cls, values: dict[str, Any]) -> dict[str, Any]:
        implied = {"objective": "chain"} if values.get("tree-dir") else {}
        targets = values.get("lat-dir") or values.get("tree-dir")
        targets = targets or (values.get("objective") == "speaker" and values.get("train"))
        return implied | ({"train-targets": targets} if targets else {}) | values

    @model_validator(mode="after")
    def _check_together(self) -> Self:
        complaints = {
            "give either --network or --init": bool(self.network) == bool(self.init),
            "--valid and --valid-targets go together": bool(self.valid) != bool(self.valid_targets),
            "give either --lat-dir or --train-targets": self.lat_dir and self.lat_dir != self.train_targets,
            "give either --valid or --holdout": self.valid and self.holdout,
            "--valid-ivector-dir needs --valid": self.valid_ivector_dir and not self.valid,
            "--online-cmvn-options needs --cmvn online": self.online_cmvn_options and self.cmvn != "online",
            "--recipe-frames needs --recipe-jobs": self.recipe_frames and not self.recipe_jobs,
            "--average-posteriors needs the cross-entropy objective": self.average_posteriors
            and self.objective != "cross-entropy",
            "--existing-model needs --network": self.existing_model and not self.network,
            "--objective speaker is validated by --holdout, and not by --valid": self.valid
            and self.objective == "speaker",
            "--new-output-dim needs --init": self.new_output_dim and not self.init,
            "--rehearsal needs the chain objective and --init, with its own output layer": self.rehearsal
            and (self.objective != "chain" or not self.init or self.new_output_dim),
            "--backstitch cannot be combined with --momentum": self.backstitch and self.momentum,
            "--block-momentum has no meaning with plain averaging": self.block_momentum
            and self.averaging == "plain",
        }
        for complaint, applies in complaints.items():
            if applies:
                raise ValueError(complaint)
        for objective in OBJECTIVES.values():
            objective(self).check_settings(chosen=objective.name == self.objective)
        return self

    @property
    def training_objective(self) -> TrainingObjective:
        return OBJECTIVES[self.objective](self)

    @property
    def stride(self) -> int:
        """Input frames for each output frame."""
        return self.frame_subsampling_factor or self.training_objective.default_stride

    def extra_context(self, network: Network) -> ExtraContext:
        ends = self.chunk_left_context_initial, self.chunk_right_context_final
        chosen = ExtraContext.choose(network, self.chunk_left_context, self.chunk_right_context, *ends)
        return ExtraContext() if self.objective == "speaker" else chosen

    def as_dict(self) -> dict[str, Any]:
        return self.model_dump(mode="json", by_alias=True)
