"""The commands that run a trained model: compute, embed and evaluate."""

import json
import sys
from collections.abc import Iterator
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from components.backends.chain_arguments import Coefficients
from storage.errors import InputError, require

if TYPE_CHECKING:
    import numpy as np

    from components.backends.reference import Backend
    from runner.inference.windows import Block

ModelArgument = Annotated[str, Argument(metavar="MODEL", help="A model, or a Vosk, Kaldi or run folder.")]
DataArgument = Annotated[str, Argument(metavar="DATA", help="A data folder, a store or an rspecifier.")]
TableArgument = Annotated[str, Argument(metavar="WSPECIFIER", help="Such as ark:- or ark,scp:a.ark,a.scp.")]
CmvnOption = Annotated[
    str | None,
    Option(
        metavar="none|mean|mean-var|online|sliding",
        help="Default: as the model's folder says, else mean if possible.",
    ),
]
StrideOption = Annotated[
    int | None,
    Option("--frame-subsampling-factor", min=1, max=100, help="Default: as the model's folder says."),
]
IvectorFolderOption = Annotated[
    str | None, Option(help="Holds ivector_online.scp. Default: the data folder.")
]
DeviceOption = Annotated[str, Option(metavar="auto|cpu|cuda")]
CommandsOption = Annotated[
    bool, Option("--allow-commands", help="Run the shell commands that scp files hold.")
]
IvectorsOption = Annotated[bool, Option("--allow-other-ivectors", help="Go on although final.ie.id differs.")]
ChunkOption = Annotated[
    int | None,
    Option(
        min=1,
        max=10_000,
        help="Input frames that share an i-vector or a state. Default: 50, or 150 if it recurs.",
    ),
]
ExtraOption = Annotated[
    int | None,
    Option(min=0, max=10_000, help="Frames beside a chunk. Default: 40 on the side that it recurs from."),
]
NodeOption = Annotated[
    str | None, Option(metavar="NODE", help="Default: the first affine layer after the pooling.")
]
PrecisionOption = Annotated[str, Option(metavar="auto|fp32|tf32|bf16", help="Of matrix products.")]


def _note(text: str) -> None:
    print(f"note: {text}", file=sys.stderr)


def _open(device: str, precision: str) -> "Backend":
    from components.checks.startup import PRECISIONS, open_backend
    from runner.cluster.cores import local_threads
    from runner.inference.feeding import resolve_device

    require(precision in PRECISIONS, f"--precision takes {', '.join(PRECISIONS)}")
    return open_backend(resolve_device(device), precision, threads=local_threads())


def compute(
    model: ModelArgument,
    data: DataArgument,
    wspecifier: TableArgument,
    cmvn: CmvnOption = None,
    stride: StrideOption = None,
    ivector_dir: IvectorFolderOption = None,
    use_priors: Annotated[
        bool, Option("--use-priors", help="Subtract the log priors, giving what latgen-faster-mapped reads.")
    ] = False,
    output: Annotated[str, Option(help="The output node.")] = "output",
    frames_per_chunk: ChunkOption = None,
    extra_left_context: ExtraOption = None,
    extra_right_context: ExtraOption = None,
    device: DeviceOption = "auto",
    precision: PrecisionOption = "fp32",
    allow_commands: CommandsOption = False,
    allow_other_ivectors: IvectorsOption = False,
) -> None:
    """Write a model's output for each utterance."""
    import numpy as np

    from components.formats.files import load_model
    from components.formats.model_folder import ModelFolder
    from runner.data.context import ExtraContext
    from runner.inference.feeding import Feeding, choose_stride
    from runner.inference.windows import WindowedInference
    from storage.kaldi.tables import TableWriter

    ops = _open(device, precision)
    loaded = load_model((folder := ModelFolder(model)).path)
    extra = ExtraContext.choose(loaded.network, extra_left_context, extra_right_context)
    inference = WindowedInference(
        loaded.network, ops, choose_stride(stride, folder, loaded, _note), output, frames_per_chunk, extra
    )
    dim = loaded.network.dims[output]
    if use_priors and len(loaded.priors) not in (0, dim):
        raise InputError(f"{model} has {len(loaded.priors)} priors, which do not fit its {dim} outputs")
    if use_priors and not (len(loaded.priors) and (loaded.priors > 0).all()):
        raise InputError(f"{model} has no priors: raw and chain models are decoded without --use-priors")
    log_priors = np.log(loaded.priors) if use_priors else None
    feeding = Feeding(loaded.network, folder, cmvn, allow_commands, allow_other_ivectors, _note)
    source = (features := feeding.features(data, ivector_dir=ivector_dir)).source()
    print(
        f"cmvn {features.cmvn.mode} ({features.cmvn.reason}), subsampling {inference.stride}", file=sys.stderr
    )
    blocks = inference.blocks(feeding.utterances(features, source))

    def rows_of(block: "Block") -> Iterator["np.ndarray"]:
        """Takes the rest of the utterance's blocks as they are written, so that it is never held whole."""
        while True:
            yield block.rows if log_priors is None else np.subtract(block.rows, log_priors, out=block.rows)
            if block.first + len(block.rows) == block.frames:
                return
            block = next(blocks)

    utterances = frames = 0
    with TableWriter(wspecifier) as writer:
        for block in blocks:
            writer.write_rows(block.key, (block.frames, dim), rows_of(block))
            utterances, frames = utterances + 1, frames + block.frames
        writer.check_keeps([folder.path, *source.stamps])  # only now are they all known
    print(f"computed {frames:,} frames of {utterances:,} utterances", file=sys.stderr)


def embed(
    model: ModelArgument,
    data: DataArgument,
    wspecifier: TableArgument,
    output: NodeOption = None,
    cmvn: Annotated[
        str | None, Option(metavar="sliding|none", help="Default: as the model's folder says, else sliding.")
    ] = None,
    device: DeviceOption = "auto",
    precision: PrecisionOption = "fp32",
    allow_commands: CommandsOption = False,
) -> None:
    """Write a speaker model's vector for each utterance."""
    from components.formats.files import load_model
    from components.formats.model_folder import ModelFolder
    from runner.inference.embeddings import Embedder
    from runner.inference.feeding import Feeding
    from storage.kaldi.tables import TableWriter

    embedder = Embedder(
        load_model((folder := ModelFolder(model)).path).network, _open(device, precision), output
    )
    feeding = Feeding(embedder.network, folder, cmvn, allow_commands, False, _note)
    source, count = (features := feeding.features(data)).source(), 0
    print(
        f"cmvn {features.cmvn.mode} ({features.cmvn.reason}), frames: {features.voice or 'all'}",
        file=sys.stderr,
    )
    with TableWriter(wspecifier) as writer:
        for key, vector in embedder.vectors(feeding.utterances(features, source), _note):
            writer.write_vector(key, vector)
            count += 1
        require(count, f"{data} has no voiced frames")
        writer.check_keeps([folder.path, *source.stamps])
    print(f"embedded {count:,} utterances", file=sys.stderr)


def evaluate(
    model: ModelArgument,
    data: Annotated[
        str, Argument(metavar="DATA", help="A data folder, a store, an rspecifier, or Kaldi's cegs.")
    ],
    targets: Annotated[str | None, Option(help="As for --train-targets. Not needed with cegs.")] = None,
    trials: Annotated[
        str | None, Option(help="For a speaker model: lines of two names, and target or nontarget.")
    ] = None,
    cmvn: CmvnOption = None,
    stride: StrideOption = None,
    ivector_dir: IvectorFolderOption = None,
    chain_dir: Annotated[
        str | None, Option(help="Score the chain objective, with this folder's FSTs.")
    ] = None,
    leaky_hmm: Annotated[float, Option(min=1e-10, max=0.99)] = Coefficients.leaky_hmm,
    xent_regularize: Annotated[float, Option(min=0)] = Coefficients.xent_regularize,
    constrained: Annotated[bool, Option(help="As for training, when the targets are lattices.")] = True,
    alignment_subsampling_factor: Annotated[
        int | None, Option(min=1, max=100, help="As for training.")
    ] = None,
    frames_per_chunk: ChunkOption = None,
    extra_left_context: ExtraOption = None,
    extra_right_context: ExtraOption = None,
    device: DeviceOption = "auto",
    allow_commands: CommandsOption = False,
    allow_other_ivectors: IvectorsOption = False,
    as_json: Annotated[bool, Option("--json", help="Print one JSON object.")] = False,
) -> None:
    """Print a model's objective per frame, or its equal error rate."""
    from components.formats.files import load_model
    from components.formats.model_folder import ModelFolder
    from runner.data.context import ExtraContext
    from runner.inference.feeding import Feeding, resolve_device
    from runner.inference.trees import Numbering
    from runner.objectives import registry
    from runner.objectives.base import Evaluation
    from runner.objectives.chain_settings import ChainSettings

    own = {"chain-dir": chain_dir, "leaky-hmm": leaky_hmm, "xent-regularize": xent_regularize}
    own |= {"constrained": constrained, "alignment-subsampling-factor": alignment_subsampling_factor}
    loaded = load_model((folder := ModelFolder(model)).path)
    request = Evaluation(
        feeding=Feeding(loaded.network, folder, cmvn, allow_commands, allow_other_ivectors, _note),
        numbering=Numbering.of_model(folder, loaded.transitions),
        data=data,
        targets=targets,
        stride=stride or folder.stride,
        device=resolve_device(device),
        ivector_chunk=frames_per_chunk,
        ivector_dir=ivector_dir,
        extra=ExtraContext.choose(loaded.network, extra_left_context, extra_right_context),
        trials=trials,
    )
    scores = registry.evaluate(request, ChainSettings.parse(own))
    print(
        json.dumps(scores) if as_json else "\n".join(f"{name}: {value:.7g}" for name, value in scores.items())
    )
