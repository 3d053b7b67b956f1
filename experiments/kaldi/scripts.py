"""The flags of Kaldi's training scripts, and their defaults."""

from collections.abc import Mapping
from dataclasses import dataclass

_OPTIMIZATION = "trainer.optimization"


@dataclass(frozen=True)
class Script:
    name: str  # as a path ends
    renamed: Mapping[str, str]  # each to the setting that takes its value as it is
    translated: tuple[str, ...]  # these need more than a new name
    idle: tuple[str, ...]  # these have no meaning here
    refused: Mapping[str, str]  # each with the reason
    defaults: Mapping[str, str]
    required: tuple[str, ...]

    @property
    def flags(self) -> list[str]:
        return [*self.renamed, *self.translated, *self.idle, *self.refused]

    def extended(self, own: "Script") -> "Script":
        return Script(
            own.name,
            {**self.renamed, **own.renamed},
            self.translated + own.translated,
            self.idle + own.idle,
            {**self.refused, **own.refused},
            {**self.defaults, **own.defaults},
            self.required + own.required,
        )


ALIASES = {
    f"trainer.{name}": f"{_OPTIMIZATION}.{name}"
    for name in ("max-models-combine", "max-objective-evaluations")
}
REPEATABLE = ("trainer.add-option",)

_COMMON = Script(
    name="",
    renamed={
        "dir": "out",
        "feat-dir": "train",
        "feat.online-ivector-dir": "ivector-dir",
        "trainer.input-model": "init",
        "trainer.srand": "seed",
        "trainer.num-epochs": "epochs",
        "trainer.max-param-change": "max-change",
        "trainer.dropout-schedule": "dropout-schedule",
        f"{_OPTIMIZATION}.initial-effective-lrate": "initial-lr",
        f"{_OPTIMIZATION}.final-effective-lrate": "final-lr",
        f"{_OPTIMIZATION}.momentum": "momentum",
        f"{_OPTIMIZATION}.proportional-shrink": "proportional-shrink",
        f"{_OPTIMIZATION}.max-models-combine": "combine",
    },
    translated=(
        "feat.cmvn-opts",
        "egs.dir",
        "egs.chunk-left-context",
        "egs.chunk-right-context",
        "egs.opts",
        "trainer.add-option",
        f"{_OPTIMIZATION}.num-jobs-initial",
        f"{_OPTIMIZATION}.num-jobs-final",
        f"{_OPTIMIZATION}.do-final-combination",
        "use-gpu",
    ),
    idle=(
        "cmd",
        "stage",
        "egs.cmd",
        "egs.stage",
        "trainer.shuffle-buffer-size",
        "trainer.lda.rand-prune",
        "trainer.lda.max-lda-jobs",
        "trainer.presoftmax-prior-scale-power",
        "trainer.compute-per-dim-accuracy",
        f"{_OPTIMIZATION}.num-jobs-step",
        f"{_OPTIMIZATION}.max-objective-evaluations",
        f"{_OPTIMIZATION}.combine-sum-to-one-penalty",
        "cleanup",
        "cleanup.remove-egs",
        "cleanup.preserve-model-interval",
        "reporting.email",
        "reporting.interval",
    ),
    refused={"exit-stage": "there are no stages. Stop the run at any time, and the same line resumes it"},
    defaults={
        "egs.chunk-left-context": "0",
        "egs.chunk-right-context": "0",
        "trainer.num-epochs": "8",
        "trainer.dropout-schedule": "none",
        f"{_OPTIMIZATION}.initial-effective-lrate": "0.0003",
        f"{_OPTIMIZATION}.final-effective-lrate": "0.00003",
        f"{_OPTIMIZATION}.num-jobs-initial": "1",
        f"{_OPTIMIZATION}.num-jobs-final": "8",
        f"{_OPTIMIZATION}.do-final-combination": "true",
        "trainer.max-param-change": "2",
        f"{_OPTIMIZATION}.max-models-combine": "20",
        "use-gpu": "yes",
    },
    required=("dir",),
)
_BACKSTITCH = {
    f"{_OPTIMIZATION}.backstitch-training-scale": "backstitch",
    f"{_OPTIMIZATION}.backstitch-training-interval": "backstitch-interval",
}
_RECURRENCE = (
    "egs.chunk-left-context-initial",
    "egs.chunk-right-context-final",
    "trainer.deriv-truncate-margin",
    f"{_OPTIMIZATION}.shrink-value",
    f"{_OPTIMIZATION}.shrink-saturation-threshold",
)
_PRIORS = "trainer.prior-subset-size", "trainer.num-jobs-compute-prior"
_FRAMES = _COMMON.extended(
    Script(
        name="",
        renamed={"egs.frames-per-eg": "chunk-width", "trainer.samples-per-iter": "recipe-frames"},
        translated=(f"{_OPTIMIZATION}.minibatch-size",),
        idle=_PRIORS,
        refused={},
        defaults={
            "egs.frames-per-eg": "8",
            "trainer.samples-per-iter": "400000",
            f"{_OPTIMIZATION}.minibatch-size": "512",
        },
        required=(),
    )
)
_CHUNKS = _COMMON.extended(
    Script(
        name="",
        renamed={"egs.chunk-width": "chunk-width"},
        translated=(*_RECURRENCE, "trainer.rnn.num-chunk-per-minibatch", "trainer.samples-per-iter"),
        idle=_PRIORS,
        refused={},
        defaults={
            "egs.chunk-width": "20",
            "egs.chunk-left-context": "40",
            "trainer.samples-per-iter": "20000",
            "trainer.deriv-truncate-margin": "8",
            "trainer.rnn.num-chunk-per-minibatch": "100",
            f"{_OPTIMIZATION}.momentum": "0.5",
            f"{_OPTIMIZATION}.shrink-value": "0.99",
        },
        required=(),
    )
)
_CHAIN = _COMMON.extended(
    Script(
        name="",
        renamed={
            **_BACKSTITCH,
            "tree-dir": "tree-dir",
            "trainer.frames-per-iter": "recipe-frames",
            "chain.l2-regularize": "output-l2",
            "chain.xent-regularize": "xent-regularize",
            "chain.leaky-hmm-coefficient": "leaky-hmm",
            "chain.apply-deriv-weights": "derivative-weights",
            "chain.frame-subsampling-factor": "frame-subsampling-factor",
        },
        translated=(*_RECURRENCE, "chain.left-deriv-truncate", "trainer.num-chunk-per-minibatch"),
        idle=("trainer.samples-per-iter",),
        refused={},
        defaults={
            "trainer.num-epochs": "10",
            "trainer.frames-per-iter": "800000",
            "trainer.num-chunk-per-minibatch": "128",
            f"{_OPTIMIZATION}.initial-effective-lrate": "0.0002",
            f"{_OPTIMIZATION}.final-effective-lrate": "0.00002",
            "chain.xent-regularize": "0",
            "chain.leaky-hmm-coefficient": "0.00001",
            "chain.apply-deriv-weights": "true",
            "chain.frame-subsampling-factor": "3",
        },
        required=("tree-dir",),
    )
)

CHAIN = _CHAIN.extended(
    Script(
        name="chain/train.py",
        renamed={
            "lat-dir": "lat-dir",
            "egs.chunk-width": "chunk-width",
            "chain.left-tolerance": "left-tolerance",
            "chain.right-tolerance": "right-tolerance",
            "chain.alignment-subsampling-factor": "alignment-subsampling-factor",
        },
        translated=("chain.lm-opts", "chain-opts"),
        idle=("egs.nj",),
        refused={},
        defaults={"egs.chunk-width": "20", "chain.alignment-subsampling-factor": "3"},
        required=("lat-dir",),
    )
)
FLAT_START = _CHAIN.extended(
    Script(
        name="train_e2e.py",
        renamed={},
        translated=(),
        idle=("egs.chunk-width", "chain.lm-opts", "chain.alignment-subsampling-factor"),
        refused={},
        defaults={},
        required=(),
    )
)
DNN = _FRAMES.extended(
    Script(
        name="train_dnn.py",
        renamed={"ali-dir": "train-targets"},
        translated=(),
        idle=("lang", *_BACKSTITCH),  # this script takes backstitch's flags, and never uses them
        refused={},
        defaults={},
        required=("ali-dir",),
    )
)
RAW_DNN = _FRAMES.extended(
    Script(
        name="train_raw_dnn.py",
        renamed={
            **_BACKSTITCH,
            "targets-scp": "train-targets",
            "compute-average-posteriors": "average-posteriors",
        },
        translated=(),
        idle=("nj", "use-dense-targets"),
        refused={"image.augmentation-opts": "images are not augmented"},
        defaults={},
        required=(),
    )
)
RNN = _CHUNKS.extended(
    Script(
        name="train_rnn.py",
        renamed={**_BACKSTITCH, "ali-dir": "train-targets"},
        translated=(),
        idle=("lang",),
        refused={},
        defaults={},
        required=("ali-dir",),
    )
)
RAW_RNN = _CHUNKS.extended(
    Script(
        name="train_raw_rnn.py",
        renamed={"targets-scp": "train-targets", "compute-average-posteriors": "average-posteriors"},
        translated=(),
        idle=("nj", "use-dense-targets", *_BACKSTITCH),
        refused={},
        defaults={},
        required=("targets-scp",),
    )
)
SCRIPTS = CHAIN, FLAT_START, DNN, RAW_DNN, RNN, RAW_RNN
