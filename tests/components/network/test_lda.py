import numpy as np
import pytest

from components.formats.files import network_from_text
from components.objectives.cross_entropy import Labels
from components.planner.minibatch import Minibatch
from components.training.lda import build_network
from storage.errors import InputError
from storage.kaldi.wire import Writer, read_matrix_file
from tests.components.support import compute_utterance, relative_error, write_ark

CLASSES, FRAMES, SIZE = 30, 21, 40
TEXT = """
input name=ivector dim=2
input name=input dim=4
fixed-affine-layer name=lda input=Append(-1,0,2,ReplaceIndex(ivector,t,0)) affine-transform-file=lda.mat {}
relu-layer name=hidden input=Append(-3,3) dim=5
output-layer name=output dim=30
"""
SOURCE = "Append(Offset(input,-1), input, Offset(input,2), ReplaceIndex(ivector,t,0))"


class Corpus:
    """Soft labels, and columns of such different sizes that the ceiling on singular values applies."""

    def __init__(self, stride=1):
        rng, self.stride, self.contexts = np.random.default_rng(0), stride, []
        features = rng.standard_normal((SIZE, FRAMES, 4)).cumsum(axis=1) / 4
        self.ivectors = rng.standard_normal((SIZE, 1, 2)).astype(np.float32)
        scores = features[:, ::stride] @ rng.standard_normal((4, CLASSES))
        self.ids = np.argsort(-scores - rng.standard_normal(scores.shape))[..., :2].astype(np.int32)
        self.weights = np.broadcast_to(np.float32([0.75, 0.25]), self.ids.shape)
        self.features = ((features + 1) * [10, 1, 1, 0.01]).astype(np.float32)

    def __call__(self, context):
        self.contexts.append(context)
        frames = self.ids.shape[1]
        times = np.arange(-context[0], (frames - 1) * self.stride + context[1] + 1).clip(0, FRAMES - 1)
        for part in (slice(0, 1), slice(1, SIZE)):
            x, ivectors, ids, weights = (
                array[part].swapaxes(0, 1).copy()
                for array in (self.features[:, times], self.ivectors, self.ids, self.weights)
            )
            inputs = {"input": x, "ivector": ivectors}
            yield Minibatch(x.shape[1], frames, self.stride, inputs, Labels(ids, weights))

    def estimate_with_kaldi(self, kaldi, folder, source, options):
        write_ark(folder / "feats.ark", {f"u{i:02}": x for i, x in enumerate(self.features)})
        write_ark(folder / "ivectors.ark", {f"u{i:02}": x for i, x in enumerate(self.ivectors)})
        skipped = " [ ]" * (self.stride - 1)  # nnet3-get-egs loses labels if it subsamples by itself
        posteriors = [" ".join(f"[ {a} 0.75 {b} 0.25 ]{skipped}" for a, b in ids) for ids in self.ids]
        (folder / "post").write_text("".join(f"u{i:02} {line}\n" for i, line in enumerate(posteriors)))
        (folder / "init.config").write_text(
            f"input-node name=ivector dim=2\ninput-node name=input dim=4\n"
            f"output-node name=output input={source}\n"
        )
        kaldi(
            f"nnet3-init init.config init.raw && nnet3-get-egs --num-pdfs={CLASSES} --num-frames={FRAMES}"
            " --left-context=5 --right-context=5 --compress=false"
            f" --online-ivectors=ark:ivectors.ark --online-ivector-period={FRAMES}"
            " ark:feats.ark ark:post ark:egs && nnet3-acc-lda-stats --rand-prune=0 init.raw ark:egs stats"
            f" && nnet-get-feature-transform {options} kaldi.mat stats",
            cwd=folder,
        )
        return read_matrix_file(folder / "kaldi.mat")


@pytest.fixture(autouse=True)
def empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize(
    ("options", "stride", "source", "flags", "context"),
    [
        ("", 1, SOURCE, "", (1, 2)),
        ("", 3, SOURCE, "", (1, 2)),
        ("dim=6", 1, SOURCE, "--dim=6", (1, 2)),
        ("delay=2", 1, f"Offset({SOURCE}, 2)", "", (0, 4)),
    ],
)
def test_the_transform_is_kaldis(kaldi, tmp_path, options, stride, source, flags, context):
    corpus = Corpus(stride)
    expected = corpus.estimate_with_kaldi(kaldi, tmp_path, source, flags)
    matrix = build_network(TEXT.format(options), 0, corpus)[1]["lda"]
    assert corpus.contexts == [context]
    signs = np.sign((matrix * expected)[:, :-1].sum(axis=1, keepdims=True))  # an eigenvector's is arbitrary
    assert relative_error(signs * matrix, expected) < 1e-4


def test_the_saved_matrix_rebuilds_the_same_network_without_data(tmp_path):
    network, matrices = build_network(TEXT.format(""), 7, Corpus())
    assert not list(tmp_path.iterdir())
    np.testing.assert_array_equal(network.components["lda"].linear, matrices["lda"][:, :-1])
    with (tmp_path / "lda.mat").open("wb") as stream:
        Writer.open(stream, True).matrix(matrices["lda"])
    again, none = build_network(TEXT.format(""), 7, None)
    assert none == {}
    for other in (again, network_from_text(TEXT.format(""), 7)):
        np.testing.assert_array_equal(other.weights.parameters, network.weights.parameters)


def test_a_second_transform_sees_the_layers_before_it():
    text = """
        input name=input dim=4
        fixed-affine-layer name=first
        tanh-layer name=hidden input=Append(-2,0) dim=5
        fixed-affine-layer name=second
        output name=output
    """
    corpus = Corpus()
    network, matrices = build_network(text, 3, corpus)
    assert (list(matrices), corpus.contexts) == (["first", "second"], [(0, 0), (2, 0)])
    outputs = np.concatenate([compute_utterance(network, features) for features in corpus.features])
    assert abs(outputs.mean(axis=0)).max() < 1e-4 * outputs.std()


def test_a_constant_column_is_smoothed():
    corpus = Corpus()
    corpus.ivectors[:] = 0
    matrix = build_network(TEXT.format(""), 0, corpus)[1]["lda"]
    assert 0 < np.linalg.norm(matrix[:, :-1], 2) <= 5.001


@pytest.mark.parametrize(("value", "message"), [(3, "does not vary"), (np.nan, "not finite")])
def test_useless_data_is_refused(value, message):
    corpus = Corpus()
    corpus.features[:] = corpus.ivectors[:] = value
    with pytest.raises(InputError, match=f"LDA of lda: .*{message}"):
        build_network(TEXT.format(""), 0, corpus)


def test_no_data_is_refused():
    with pytest.raises(InputError, match="no labelled frames"):
        build_network(TEXT.format(""), 0, lambda context: [])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (TEXT.format("") + "relu-layer name=late input=hidden max-change=-1", "max-change"),
        (TEXT.format("dim=15"), "may not exceed 14"),
        (TEXT.format("write-init-config=false"), "not an LDA"),
        (TEXT.format("").replace("dim=4", "dim=700"), "at most 2048"),
    ],
)
def test_a_mistake_is_found_before_data_is_read(text, message):
    with pytest.raises(InputError, match=message):
        build_network(text, 0, None)
