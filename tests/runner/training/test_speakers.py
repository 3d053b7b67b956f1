"""Speaker models: their chunks, training, embeddings, trials, and Vosk's folder."""

import json
import re
import shutil
import subprocess
import sys
from collections import Counter
from contextlib import chdir

import numpy as np
import pytest

from components.backends.cpu import CpuBackend
from components.formats.files import load_model, network_from_text, save_model
from components.formats.nnet3 import Model
from components.formats.onnx.export import export_network
from components.formats.speaker_folder import Whitening
from components.network.embedding import PoolingLengths, embedder
from components.objectives.cross_entropy import Labels
from components.planner.minibatch import Minibatch
from components.training.trainer import StepSettings
from runner.data.chunks import Side
from runner.data.sampling import Sampler
from runner.data.speaker_chunks import SpeakerChunks
from runner.inference.embeddings import Embedder
from runner.inference.speaker_source import subtract_sliding_mean
from runner.inference.trials import Trials
from storage.errors import InputError
from storage.ingest.utterances import UtteranceFeatures
from storage.io.locations import open_folder
from storage.kaldi.tables import read_table
from storage.kaldi.wire import Reader
from tests.components import support
from tests.components.examples import onnx_session
from tests.components.network.test_kaldi_updates import RATE, kaldi_change
from tests.training import train

NETWORK = """
input name=input dim=40
{0}-layer name=frame1 dim=48 input=Append(-2,0,2) self-repair-scale=0
{0}-layer name=frame2 dim=64 input=Append(-3,0,1) self-repair-scale=0
stats-layer name=stats config=mean+stddev(0:1:1:200)
{0}-layer name=segment dim=32 self-repair-scale=0
output-layer name=output dim=68 param-stddev=0.1
"""
VOICED = (
    "ark:apply-cmvn-sliding --center=true --cmn-window=300 scp:{0}/feats.scp ark:- |"
    " select-voiced-frames ark:- scp:{0}/vad.scp ark:- |"
)
WITH_VOSK = """
import json, sys, soundfile, vosk
vosk.SetLogLevel(-1)
model, speakers, vectors = vosk.Model(model_path=sys.argv[1]), vosk.SpkModel(sys.argv[2]), []
for path in sys.argv[3:]:
    samples, rate = soundfile.read(path, dtype="int16")
    recogniser = vosk.KaldiRecognizer(model, rate)
    recogniser.SetSpkModel(speakers)
    recogniser.AcceptWaveform(samples.tobytes())
    vectors.append(json.loads(recogniser.FinalResult())["spk"])
print(json.dumps(vectors))
"""


def vectors_in(path):
    return dict(read_table(path, Reader.vector))


@pytest.fixture(scope="module")
def home(kaldi, corpora, tmp_path_factory):
    """AN4 with voice decisions and trials, and a model trained on it as `run`."""
    folder = tmp_path_factory.mktemp("speakers")
    for split in ("train", "dev"):
        (folder / split).mkdir()
        shutil.copyfile(corpora / "an4" / split / "utt2spk", folder / split / "utt2spk")
        listed = (corpora / "an4" / split / "feats.scp").read_text()
        (folder / split / "feats.scp").write_text(listed.replace(" ", f" {corpora}/an4/"))
        kaldi(
            f"compute-vad scp:{split}/feats.scp ark,scp:{folder}/{split}/vad.ark,{split}/vad.scp", cwd=folder
        )
    keys = dict(map(str.split, (folder / "dev/utt2spk").read_text().splitlines()))
    trials = (f"{a} {b} {'non' * (keys[a] != keys[b])}target\n" for a in keys for b in keys if a < b)
    (folder / "trials").write_text("".join(trials))
    (folder / "network").write_text(NETWORK.format("relu-batchnorm"))
    settings = {"objective": "speaker", "network": "network", "train": "train", "holdout": 30, "epochs": 8}
    with chdir(folder):
        record = train(
            settings | {"chunk-width": "50,100", "device": "cpu", "tracking": False}, folder / "run"
        )
    assert record["result"]["valid_accuracy"] > 0.3  # of 68 speakers
    return folder


def test_speakers_take_turns_and_chunks_lie_inside_their_utterances():
    rows, labels = np.array([900] * 20 + [70, 40, 0, 100]), np.array([0] * 20 + [1, 1, 2, 3], np.int32)
    chunks = SpeakerChunks(rows, labels, [50, 80], PoolingLengths(9, 200, (0, 3)), 0).only(
        Side(np.array([4]), False)
    )
    sampler, places = Sampler(chunks.groups, 8, 0), [set(), set()]
    counts = [Counter(), Counter()]
    for draw in sampler.draws(range(2 * sampler.per_pass)):
        cut = chunks.cut(draw.group, draw.chunks, draw.live, draw.pass_number)
        assert (cut.starts >= 0).all() and (cut.starts + (50, 80)[draw.group] <= rows[cut.utterances]).all()
        assert (cut.supervision.ids.ravel() == labels[cut.utterances]).all() and 4 not in cut.utterances
        counts[draw.group].update(labels[cut.utterances][draw.live].tolist())
        places[draw.pass_number] |= set(zip(cut.utterances, cut.starts, strict=True))
    assert [set(own) for own in counts] == [{0, 1, 3}, {0, 3}]
    assert all(len(set(own.values())) == 1 for own in counts) and len(places[0] - places[1]) > 50


def test_updates_match_kaldis(kaldi, tmp_path):
    network, rng, (steps, size, frames) = (
        network_from_text(NETWORK.format("tanh")),
        np.random.default_rng(0),
        (20, 96, 30),
    )
    features, labels = (
        rng.standard_normal((steps * size, frames, 40), np.float32),
        rng.integers(68, size=steps * size),
    )
    features[:, :, 0] += labels[:, None] / 20
    support.write_ark(tmp_path / "in", {f"u{n:04}": matrix for n, matrix in enumerate(features)})
    (tmp_path / "ranges").write_text(
        "".join(f"u{n:04} 0 1 0 {frames} {own}\n" for n, own in enumerate(labels))
    )
    kaldi(
        "nnet3-xvector-get-egs --num-pdfs=68 --compress=false ranges ark:in ark:- |"
        f" nnet3-merge-egs --minibatch-size={size} ark:- ark:egs",
        cwd=tmp_path,
    )
    extra, batches = PoolingLengths.of(network).extra_context(frames), []
    for own, ids in zip(
        np.split(features, steps), labels.astype(np.int32).reshape(steps, 1, size, 1), strict=True
    ):
        inputs, supervision = (
            {"input": own.transpose(1, 0, 2).copy()},
            Labels(ids, np.ones(ids.shape, np.float32)),
        )
        batches.append(Minibatch(size, 1, 1, inputs, supervision, size, extra))
    ours = support.change(support.train(network, batches, CpuBackend(), StepSettings(RATE)))
    assert support.relative_error(ours, kaldi_change(kaldi, tmp_path, network)) < 1e-3


@pytest.mark.parametrize(
    ("flags", "node"), [([], "segment.affine"), (["--output", "segment.relu"], "segment.relu")]
)
def test_embeddings_are_kaldis(home, kaldi, descant_inline, flags, node):
    descant_inline("embed", "run", "dev", "ark:ours", *flags, cwd=home)
    kaldi(
        f"echo 'output-node name=output input={node}' | nnet3-copy --nnet-config=- run/final.raw cut.raw &&"
        f" nnet3-xvector-compute --min-chunk-size=25 --chunk-size=200 cut.raw"
        f" '{VOICED.format('dev')}' ark:theirs",
        cwd=home,
    )
    ours, theirs = vectors_in(home / "ours"), vectors_in(home / "theirs")
    assert list(ours) == list(theirs)
    np.testing.assert_allclose(list(ours.values()), list(theirs.values()), atol=1e-4, rtol=0)


def test_any_length_has_an_embedding_and_onnx_gives_it_too(home, kaldi, corpora):
    network, table = (
        load_model(home / "run").network,
        read_table(corpora / "an4/dev/feats.ark", Reader.matrix),
    )
    speech = np.concatenate([subtract_sliding_mean(own) for _, own in table])[::-3]
    features = {f"u{n}": np.resize(speech, (n, 40)) for n in (20, 24, 30, 200, 223, 12_020)}
    support.write_ark(home / "lengths", features)
    save_model(Model(embedder(network)), home / "ext.raw")
    kaldi(
        "nnet3-xvector-compute --min-chunk-size=25 --chunk-size=200 ext.raw ark:lengths ark:theirs", cwd=home
    )
    notes, utterances = (
        [],
        [
            UtteranceFeatures(key, own, None, None)
            for key, own in (features | {"none": np.zeros((0, 40))}).items()
        ],
    )
    ours = dict(Embedder(network, CpuBackend()).vectors(utterances, notes.append))
    np.testing.assert_allclose(
        list(ours.values()), list(vectors_in(home / "theirs").values()), atol=1e-4, rtol=0
    )
    assert notes == ["none has no voiced frames, and so no embedding"]
    session = onnx_session(export_network(embedder(network)).SerializeToString())
    for key in ("u30", "u200"):
        np.testing.assert_allclose(session.run(None, {"input": features[key]})[0], [ours[key]], atol=1e-4)


def test_the_equal_error_rate_is_kaldis(home, kaldi, descant_inline):
    scores = json.loads(
        descant_inline("evaluate", "run", "dev", "--trials", "trials", "--json", cwd=home).stdout
    )
    descant_inline("embed", "run", "dev", "ark:ours", cwd=home)
    theirs = kaldi(
        "ivector-subtract-global-mean ark:ours ark:- | ivector-normalize-length ark:- ark:unit &&"
        " cut -d' ' -f1,2 trials | ivector-compute-dot-products - ark:unit ark:unit - | paste - trials |"
        " awk '{print $3, $6}' | compute-eer -",
        cwd=home,
    )
    assert scores["eer"] == pytest.approx(float(theirs.stdout), abs=0.3) and scores["eer"] < 30
    assert scores["trials"] == 78 * 77 // 2


def test_a_trial_may_name_a_speaker(tmp_path):
    (tmp_path / "trials").write_bytes(b"\xef\xbb\xbfann\tb1  target\r\na1 b1 nontarget\r\n")
    trials, vectors = Trials.read(str(tmp_path / "trials")), {"a1": [1, 0], "a2": [0, 1], "b1": [3, 3]}
    scores = trials.scores({key: np.array(own) for key, own in vectors.items()}, {"a1": "ann", "a2": "ann"})
    np.testing.assert_allclose(scores, [1, 0.5**0.5])
    assert (trials.equal_error_rate(scores), trials.equal_error_rate(-scores)) == (0, 100)
    with pytest.raises(InputError, match=r"line 1: .* speaker ann"):
        trials.scores(vectors, {})


def test_vosk_loads_the_folder_and_hears_the_same_speakers(home, corpora, descant, descant_inline):
    an4 = corpora / "an4"
    descant(
        "model", "speaker", "run", "spk", "--features", an4 / "extractor/mfcc.conf", "--data", "dev", cwd=home
    )
    descant_inline("embed", "spk", "dev", "ark:ours", cwd=home)
    whitening, ours = Whitening.read(open_folder(home / "spk"), 32), vectors_in(home / "ours")
    frames = {key: len(own) for key, own in read_table(an4 / "dev/feats.ark", Reader.matrix)}
    keys = [key for key in ours if 150 < frames[key] < 250]  # Vosk would pool only the start of a longer one
    paths = [an4 / f"audio/dev/{key}.flac" for key in keys]
    done = subprocess.run(
        [sys.executable, "-c", WITH_VOSK, an4 / "vosk", home / "spk", *paths], capture_output=True, check=True
    )
    expected = np.array([whitening.apply(ours[key]) for key in keys])
    heard = np.array(json.loads(done.stdout)) / 32**0.5
    cosines = (heard * expected).sum(axis=1) / np.linalg.norm(expected, axis=1)
    assert len(keys) > 10 and np.median(cosines) > 0.7  # it chooses the voiced frames in its own way


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("compute run dev ark:x", "use `descant embed`"),
        ("embed run dev ark:x --output frame1.relu", "not a node after the pooling; those are stats-pooling"),
        ("embed run dev ark:x --cmvn online", "sliding or none"),
        ("embed run short ark:x", r"key fejs-an36-b: .*vad.scp line 1: it has 2 decisions for \d+ frames"),
        ("embed {an4}/chain/final.mdl dev ark:x", "not a speaker model"),
        ("evaluate run dev", "scored by --trials"),
        ("evaluate run dev --trials dev/utt2spk", "line 1: expected two names, and then target"),
        (
            "train --network network --train train --train-targets train/utt2spk --out x",
            "use --objective speaker",
        ),
        (
            "train --objective speaker --network network --train train --out x --chunk-width 300",
            "from 9 to 200",
        ),
        (
            "train --objective speaker --init run --new-output-dim 9 --train train --out x",
            "68 speakers, and .* 9 outputs",
        ),
    ],
)
def test_a_mistake_is_named(home, corpora, descant_inline, command, message):
    if not (home / "short").exists():
        shutil.copytree(home / "dev", home / "short")
        (home / "short/marks").write_text("[ 1 0 ]\n")
        (home / "short/vad.scp").write_text("fejs-an36-b short/marks\n")
    done = descant_inline(*command.format(an4=corpora / "an4").split(), cwd=home, status=2)
    assert re.search(message, done.stderr) and not (home / "x").is_file()
