"""The flags of Kaldi's training scripts, and their defaults."""

from collections.abc import Mapping
from dataclasses import dataclass, field

_OPTIMIZATION = "trainer.optimization"


@dataclass(frozen=True)
class Script:
    """One of Kaldi's training scripts, with its flags sorted by what Descant does with them."""

    name: str = ""  # the end of its path. Empty for a set of flags that several scripts share
    renamed: Mapping[str, str] = field(default_factory=dict)  # flag -> the setting that takes its value
    translated: tuple[str, ...] = ()  # these need more than a new name; see translation.py
    ignored: tuple[str, ...] = ()  # these have no meaning in Descant
    refused: Mapping[str, str] = field(default_factory=dict)  # flag -> the reason
    defaults: Mapping[str, str] = field(default_factory=dict)  # Kaldi's, where Descant needs them
    required: tuple[str, ...] = ()

    @property
    def flags(self) -> list[str]:
        """Every flag that the script has, without its leading dashes."""
        return [*self.renamed, *self.translated, *self.ignored, *self.refused]

    def extended(self, extra: "Script") -> "Script":
        """Return a script with the flags of both. The name and the defaults of `extra` win."""
        return Script(
            name=extra.name,
            renamed={**self.renamed, **extra.renamed},
            translated=self.translated + extra.translated,
            ignored=self.ignored + extra.ignored,
            refused={**self.refused, **extra.refused},
            defaults={**self.defaults, **extra.defaults},
            required=self.required + extra.required,
        )


ALIASES = {
    "trainer.max-models-combine": f"{_OPTIMIZATION}.max-models-combine",
    "trainer.max-objective-evaluations": f"{_OPTIMIZATION}.max-objective-evaluations",
}
REPEATABLE = ("trainer.add-option",)

_COMMON = Script(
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
    ignored=(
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
_BACKSTITCH_FLAGS = {
    f"{_OPTIMIZATION}.backstitch-training-scale": "backstitch",
    f"{_OPTIMIZATION}.backstitch-training-interval": "backstitch-interval",
}
_RECURRENCE_FLAGS = (
    "egs.chunk-left-context-initial",
    "egs.chunk-right-context-final",
    "trainer.deriv-truncate-margin",
    f"{_OPTIMIZATION}.shrink-value",
    f"{_OPTIMIZATION}.shrink-saturation-threshold",
)
_PRIOR_FLAGS = ("trainer.prior-subset-size", "trainer.num-jobs-compute-prior")
_DNN_COMMON = _COMMON.extended(
    Script(
        renamed={"egs.frames-per-eg": "chunk-width", "trainer.samples-per-iter": "recipe-frames"},
        translated=(f"{_OPTIMIZATION}.minibatch-size",),
        ignored=_PRIOR_FLAGS,
        defaults={
            "egs.frames-per-eg": "8",
            "trainer.samples-per-iter": "400000",
            f"{_OPTIMIZATION}.minibatch-size": "512",
        },
    )
)
_RNN_COMMON = _COMMON.extended(
    Script(
        renamed={"egs.chunk-width": "chunk-width"},
        translated=(*_RECURRENCE_FLAGS, "trainer.rnn.num-chunk-per-minibatch", "trainer.samples-per-iter"),
        ignored=_PRIOR_FLAGS,
        defaults={
            "egs.chunk-width": "20",
            "egs.chunk-left-context": "40",
            "trainer.samples-per-iter": "20000",
            "trainer.deriv-truncate-margin": "8",
            "trainer.rnn.num-chunk-per-minibatch": "100",
            f"{_OPTIMIZATION}.momentum": "0.5",
            f"{_OPTIMIZATION}.shrink-value": "0.99",
        },
    )
)
_CHAIN_COMMON = _COMMON.extended(
    Script(
        renamed={
            **_BACKSTITCH_FLAGS,
            "tree-dir": "tree-dir",
            "trainer.frames-per-iter": "recipe-frames",
            "chain.l2-regularize": "output-l2",
            "chain.xent-regularize": "xent-regularize",
            "chain.leaky-hmm-coefficient": "leaky-hmm",
            "chain.apply-deriv-weights": "derivative-weights",
            "chain.frame-subsampling-factor": "frame-subsampling-factor",
        },
        translated=(*_RECURRENCE_FLAGS, "chain.left-deriv-truncate", "trainer.num-chunk-per-minibatch"),
        ignored=("trainer.samples-per-iter",),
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

CHAIN = _CHAIN_COMMON.extended(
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
        ignored=("egs.nj",),
        defaults={"egs.chunk-width": "20", "chain.alignment-subsampling-factor": "3"},
        required=("lat-dir",),
    )
)
FLAT_START = _CHAIN_COMMON.extended(
    Script(
        name="train_e2e.py",
        ignored=("egs.chunk-width", "chain.lm-opts", "chain.alignment-subsampling-factor"),
    )
)
DNN = _DNN_COMMON.extended(
    Script(
        name="train_dnn.py",
        renamed={"ali-dir": "train-targets"},
        ignored=("lang", *_BACKSTITCH_FLAGS),  # Kaldi's script takes these, and never uses them
        required=("ali-dir",),
    )
)
RAW_DNN = _DNN_COMMON.extended(
    Script(
        name="train_raw_dnn.py",
        renamed={
            **_BACKSTITCH_FLAGS,
            "targets-scp": "train-targets",
            "compute-average-posteriors": "average-posteriors",
        },
        ignored=("nj", "use-dense-targets"),
        refused={"image.augmentation-opts": "images are not augmented"},
    )
)
RNN = _RNN_COMMON.extended(
    Script(
        name="train_rnn.py",
        renamed={**_BACKSTITCH_FLAGS, "ali-dir": "train-targets"},
        ignored=("lang",),
        required=("ali-dir",),
    )
)
RAW_RNN = _RNN_COMMON.extended(
    Script(
        name="train_raw_rnn.py",
        renamed={"targets-scp": "train-targets", "compute-average-posteriors": "average-posteriors"},
        ignored=("nj", "use-dense-targets", *_BACKSTITCH_FLAGS),
        required=("targets-scp",),
    )
)
SCRIPTS = (CHAIN, FLAT_START, DNN, RAW_DNN, RNN, RAW_RNN)
CHAIN_SCRIPTS = (CHAIN, FLAT_START)
RNN_SCRIPTS = (RNN, RAW_RNN)
RAW_SCRIPTS = (RAW_DNN, RAW_RNN)
