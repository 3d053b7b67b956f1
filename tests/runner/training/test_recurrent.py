"""Training and running networks that read beyond their context."""

import numpy as np
import pytest

from components.backends.reference import Backend
from components.formats.files import load_model, network_from_text, save_model
from components.formats.nnet3 import Model
from components.training.saturation import saturation
from experiments.demo import DIM, PHONES, STATES
from runner.data.context import ExtraContext
from runner.data.dataset import Dataset
from storage.errors import InputError
from storage.kaldi.tables import read_ints, read_table
from storage.kaldi.wire import Reader
from tests.components import support
from tests.components.examples import architecture
from tests.training import NETWORK, interrupt, metrics, model_digest, train, train_in_turn

LSTM = f"""
input name=input dim={DIM}
conv-relu-batchnorm-layer name=a height-in={DIM} height-out={DIM} num-filters-out=2 {{}}
fast-lstmp-layer name=b cell-dim=32 delay=-2 dropout-proportion=0
output-layer name=output dim={PHONES * STATES} output-delay=2
""".format("time-offsets=0,1 height-offsets=0")


@pytest.fixture
def recurrent(tiny, tmp_path):
    (tmp_path / "lstm.xconfig").write_text(LSTM)
    return tiny | {"network": str(tmp_path / "lstm.xconfig"), "chunk-left-context": 6}


@pytest.mark.parametrize("name", ["fast-lstmp", "both-ways", "statistics", "attention", "convolution"])
@pytest.mark.parametrize("stride", [1, 3])
def test_compute_gives_nnet3_computes_chunks_and_no_utterance_hears_another(
    kaldi, descant_inline, tmp_path, name, stride
):
    rng = np.random.default_rng(0)
    save_model(Model(support.randomize(architecture(name))), tmp_path / "raw")
    lengths = 50, 1, 18, 73, 19, 200
    support.write_ark(tmp_path / "in", {f"u{n}": rng.standard_normal((n, 12), np.float32) for n in lengths})
    flags = "--frames-per-chunk=18 --extra-left-context=7 --extra-right-context=5"
    flags += f" --frame-subsampling-factor={stride}"
    ends = "--extra-left-context-initial=0 --extra-right-context-final=0"
    kaldi(f"nnet3-compute --use-gpu=no {flags} {ends} raw ark:in ark:theirs", cwd=tmp_path)
    descant_inline("compute", "raw", "ark:in", "ark:ours", *flags.split(), "--cmvn=none", cwd=tmp_path)
    ours, theirs = (dict(read_table(tmp_path / each, Reader.matrix)) for each in ("ours", "theirs"))
    assert list(ours) == list(theirs)
    for key, rows in theirs.items():
        np.testing.assert_allclose(ours[key], rows, atol=1e-4, rtol=0, err_msg=key)


def test_the_default_extra_context_is_on_the_sides_that_recur():
    assert ExtraContext.choose(architecture("fast-lstmp")) == ExtraContext(40, 0)
    assert ExtraContext.choose(architecture("both-ways"), 9, initial=-1, final=2) == ExtraContext(9, 40, 9, 2)
    assert ExtraContext.choose(architecture("statistics")) == ExtraContext()
    assert ExtraContext.choose(support.tdnnf(), 40, 40, -1, -1) == ExtraContext()


def test_only_an_utterances_first_chunk_starts_cold_and_each_frame_counts_once(
    recurrent, tmp_path, monkeypatch
):
    seen, minibatch = [], Dataset.minibatch
    monkeypatch.setattr(
        Dataset, "minibatch", lambda self, *given: seen.append(self) or minibatch(self, *given)
    )
    train_in_turn(recurrent, tmp_path / "out", epochs=0.1, deriv_truncate_margin=3, l2_per_chunk=True)
    data, chunks, frames = seen[0], {(0, 0): 0, (6, 0): 0}, 0
    for draw in data.sampler.draws(range(data.sampler.per_pass)):
        batch = minibatch(data, Backend(), draw, (0, 3), False)
        assert len(batch.inputs["input"]) == 16 + 3 + batch.extra_context[0]
        assert (batch.derivative_margin, batch.l2_count) == (3, draw.live.sum())
        chunks[batch.extra_context] += draw.live.sum()
        frames += batch.supervision.weights.sum()
    assert chunks[0, 0] == len(data.store) < chunks[6, 0] and frames == data.store.rows.sum()


def test_it_learns_resumes_to_the_bit_and_fine_tunes(recurrent, kaldi, tmp_path):
    changes = {"dropout_schedule": "0,0.2,0", "deriv_truncate_margin": 2, "epochs": 3}
    result = train(recurrent, tmp_path / "whole", **changes)["result"]
    assert result["valid_objective"] > metrics(tmp_path / "whole")[0]["train_objective"] + 1
    interrupt(recurrent, tmp_path / "cut", **changes)
    with pytest.raises(InputError, match="the extra context"):
        train(recurrent, tmp_path / "cut", chunk_left_context=9, **changes)
    train(recurrent, tmp_path / "cut", **changes)
    assert model_digest(tmp_path / "cut") == model_digest(tmp_path / "whole")
    assert "LstmNonlinearityComponent" in kaldi("nnet3-info whole/final.raw", cwd=tmp_path).stdout

    train(
        recurrent,
        tmp_path / "tuned",
        network=None,
        init=tmp_path.joinpath("whole").as_posix(),
        freeze="b.W_all",
        epochs=0.5,
        initial_lr=0.001,
    )
    before, after = (load_model(tmp_path / name).network.components for name in ("whole", "tuned"))
    assert [(before[name].parameters == after[name].parameters).all() for name in ("b.W_all", "b.W_rp")] == [
        True,
        False,
    ]


def test_shrinking_waits_for_saturation(recurrent, tmp_path):
    def size(name, **changes):
        train_in_turn(recurrent, tmp_path / name, epochs=0.3, allow_worse=True, **changes)
        return np.linalg.norm((network := load_model(tmp_path / name).network).weights.parameters), network

    (plain, network), (waiting, _) = size("plain"), size("waiting", shrink_value=0.9, shrink_threshold=0.9)
    assert 0.1 < saturation(network, network.weights) < 0.9
    assert size("shrunk", shrink_value=0.9, shrink_threshold=0.1)[0] < 0.9 * plain == 0.9 * waiting


def test_a_run_builds_on_an_existing_model(tiny, tmp_path):
    save_model(Model(old := support.randomize(network_from_text(NETWORK))), tmp_path / "old.raw")
    kept = next(name for name in old.components if name.endswith("batchnorm"))
    (tmp_path / "new").write_text(
        f"tanh-layer name=new input={kept}\noutput-layer name=output dim={PHONES * STATES}"
    )
    frozen = f"{kept.split('.')[0]}.affine"
    changes = {"network": str(tmp_path / "new"), "existing_model": str(tmp_path / "old.raw"), "cmvn": "mean"}
    train(tiny, tmp_path / "out", freeze=frozen, epochs=0.5, **changes)
    new = load_model(tmp_path / "out").network.components
    assert (new[frozen].parameters == old.components[frozen].parameters).all() and new[
        "output.affine"
    ].linear.any()


@pytest.mark.parametrize(
    "layer",
    ["fast-lstmp-layer name=b cell-dim=32 delay=-3", "stats-layer name=b config=mean+count(-18:3:9:18)"],
)
def test_a_speech_detectors_line_learns_probabilities_at_a_third_of_the_rate(
    kaldi, descant_inline, tiny, tmp_path, layer
):
    labels = {key: ids[::3] // STATES % 3 for key, ids in read_table(tiny["train-targets"], read_ints)}
    shares = np.float32(0.85 * np.eye(3) + 0.05)
    support.write_ark(tmp_path / "targets.ark", {key: shares[ids] for key, ids in labels.items()})
    (tmp_path / "exp/configs").mkdir(parents=True)
    (tmp_path / "exp/configs/network.xconfig").write_text(f"""input name=input dim={DIM}
        fixed-affine-layer name=lda input=Append(-1,0,1) affine-transform-file=exp/configs/lda.mat
        relu-renorm-layer name=a dim=32 add-log-stddev=true
        {layer}
        output-layer name=output input=Append(a, b) dim=3""")
    line = f"""kaldi steps/nnet3/train_raw_rnn.py --feat-dir {tiny["train"]} --targets-scp targets.ark
        --use-dense-targets=true --egs.chunk-width 20 --egs.chunk-left-context 18 --trainer.num-epochs 8
        --egs.chunk-left-context-initial 0 --trainer.rnn.num-chunk-per-minibatch 16,8 --use-gpu no --threads 1
        --trainer.optimization.initial-effective-lrate 0.01 --trainer.optimization.num-jobs-final 1
        --feat.cmvn-opts=--norm-means=false --no-tracking --dir exp --egs.opts"""
    descant_inline(*line.split(), "--frame-subsampling-factor 3 --num-utts-subset 4", cwd=tmp_path)
    features = f"scp:{tiny['train']}/feats.scp"
    kaldi(
        f"nnet3-compute --use-gpu=no --frame-subsampling-factor=3 exp/final.raw {features} ark:out",
        cwd=tmp_path,
    )
    right = [rows.argmax(1) == labels[key] for key, rows in read_table(tmp_path / "out", Reader.matrix)]
    assert np.concatenate(right).mean() > 0.55  # chance is a third, and Kaldi's script gives the LSTM 0.6
    assert (tmp_path / "exp/frame_subsampling_factor").read_text().strip() == "3"
