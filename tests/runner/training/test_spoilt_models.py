"""Inputs and runs that would give a bad model without any error."""

import json
from contextlib import nullcontext
from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from components.backends.reference import Backend
from components.formats.files import load_model
from descant import CompressedMatrix, InputError, Store, StoreWriter
from experiments.demo import DIM
from runner.events import RunError
from runner.features import pieces
from runner.features.compress import compress
from runner.features.survey import Survey
from runner.training import verdict
from runner.workers.pool import LocalPool
from runner.workers.replica import Replica
from storage.codec.compressed import join_rows
from storage.ingest.utterances import read_utterances
from storage.kaldi.tables import read_table
from storage.kaldi.wire import Reader
from storage.store.shards import Records
from tests.training import PDFS, edited_data, flags, interrupt, metrics, model_digest, notices, train


def one_wild_value(number, matrix):
    matrix[5, 2] = 4.7e11 if number == 3 else matrix[5, 2]


def test_a_wild_value_is_named_and_its_model_is_never_saved(tiny, tmp_path, descant_inline):
    data = edited_data(tiny["train"], tmp_path / "wild", one_wild_value, statistics_from=tiny["train"])
    command = (
        "train",
        *flags(tiny, train=data, out=(out := tmp_path / "run"), epochs=8, frames_per_round=4000),
    )
    complaint = descant_inline(*command, status=2).stderr
    assert (
        "key synthetic-train00-0003: 4.7e+11 at row 5, column 2" in complaint
        and not (out / "run.json").exists()
    )
    assert "where the last rounds scored" in descant_inline(*command, "--allow-wild-values", status=1).stderr
    assert not list(out.glob("*.raw")) and "status: failed" in descant_inline("info", out).stdout
    assert "warning: the final model" in descant_inline(*command, "--allow-worse").stderr
    assert (
        json.loads((out / "run.json").read_text())["result"]["valid_accuracy"]
        < metrics(out)[-1]["train_accuracy"] / 2
    )


def test_wild_statistics_are_named_by_speaker(tiny, tmp_path):
    wild = edited_data(tiny["train"], tmp_path / "wild", one_wild_value)
    mended = edited_data(tiny["train"], tmp_path / "mended", lambda *_: None, statistics_from=wild)
    with pytest.raises(InputError, match="speaker synthetic-train00: its CMVN statistics reach"):
        train(tiny, tmp_path / "run", train=mended)


def test_ordinary_features_are_not_wild(corpora, tmp_path, monkeypatch):
    for corpus in ("fsdd", "an4", "mboshi"):
        monkeypatch.chdir(corpora / corpus)
        store = Store(compress("train", tmp_path / corpus).store)
        assert not Survey.of(store).describe_outliers("mean" if store.has_cmvn else "none", ivectors=True)
        assert not (store.has_cmvn and Survey.of(store).blurs_a_column())
    rng = np.random.default_rng(0)
    with StoreWriter(tmp_path / "powers") as writer:  # no logarithm, so loudness spreads them widely
        for number in range(500):
            writer.write(str(number), rng.random((9, 2)) * 10 ** rng.normal(0, 1) * (number > 50))
    assert not Survey.of(Store(tmp_path / "powers")).describe_outliers("none", ivectors=False)


def column_like(level, spread):
    def edit(number, matrix):
        matrix[:, 7] = level + spread * np.random.default_rng(number).standard_normal(len(matrix))

    return edit


@pytest.mark.parametrize(("level", "spread"), [(0, 0), (5, 0), (0, 1e-6), (0.01, 1e-4)])
def test_a_nearly_constant_column_is_what_apply_cmvn_gives(kaldi, tiny, tmp_path, level, spread):
    data = edited_data(tiny["train"], tmp_path / "data", column_like(level, spread))
    kaldi(
        f"apply-cmvn --norm-vars --utt2spk=ark:{data}/utt2spk scp:{data}/cmvn.scp"
        f" scp:{data}/feats.scp ark:{data}/k"
    )
    theirs, specs = dict(read_table(f"{data}/k", Reader.matrix)), []

    def spy(spec, *others):
        specs.append(spec)
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        train(tiny, tmp_path / "run", pool_opener=spy, train=data, cmvn="mean-var")
    dataset = specs[0].datasets["train"]
    for draw in dataset.sampler.draws(range(5)):
        cut = dataset.chunks.cut(draw.group, draw.chunks, draw.live, draw.pass_number)
        fed = dataset.minibatch(Backend(), draw, (0, 0), False).inputs["input"]
        wanted = [
            theirs[dataset.store.key(u)][at : at + len(fed)]
            for u, at in zip(cut.utterances, cut.starts, strict=True)
        ]
        np.testing.assert_allclose(fed, np.stack(wanted, axis=1), atol=0.05)


def test_a_store_restores_a_constant_column_and_refuses_one_that_it_lost(tiny, tmp_path):
    compress(edited_data(tiny["train"], tmp_path / "zeros", column_like(0, 0)), tmp_path / "zeros.store")
    assert not any(
        each.features[:, 7].any() for each in read_utterances(tmp_path / "zeros.store", "mean-var")
    )
    changes = {
        "train": str(tmp_path / "zeros.store"),
        "cmvn": "mean-var",
        "valid": None,
        "valid_targets": None,
    }
    interrupt(tiny, tmp_path / "run", **changes)
    assert train(tiny, tmp_path / "run", **changes)["facts"]["normalises-first"]
    compress(edited_data(tiny["train"], tmp_path / "faint", column_like(0, 1e-6)), tmp_path / "faint.store")
    with pytest.raises(InputError, match=r"column 7 varies by .* give the data folder"):
        train(tiny, tmp_path / "other", **{**changes, "train": str(tmp_path / "faint.store")})


@pytest.mark.parametrize("judge", ["validation", "training"])
def test_fine_tuning_that_ends_worse_than_it_began_exits_1(tiny, tmp_path, descant_inline, judge):
    train(tiny, tmp_path / "base", epochs=4, frames_per_round=4000)
    unjudged = {"valid": None, "valid_targets": None} if judge == "training" else {}
    tuning = {"network": None, "init": tmp_path / "base", "epochs": 0.3, "out": tmp_path / "run", **unjudged}
    done = descant_inline("train", *flags(tiny, **tuning, initial_lr=1, final_lr=1, max_change=1.2), status=1)
    assert (
        f"ends worse than it began: on {judge} data" in done.stderr
        and not (tmp_path / "run/final.raw").exists()
    )


# The final objective and xent, and the rounds' objectives. They follow AN4's model on spoken digits, with
# batch-norm frozen, and are changed so that each row shows one sign.
@pytest.mark.parametrize(
    ("end", "rounds", "complaint"),
    [
        ((-0.052, -0.42), [-0.93, -0.15, -0.05], None),
        ((-0.142, -1.73), [-1.58, -0.38, -0.17], None),
        ((-0.297, -2.92), [-1.9, -1.3, -0.35], "its xent went from -2.32 to -2.92"),
        ((-0.297, -2.3), [-1.9, -10.35, -0.35], "collapsed on the way"),
        ((-1.387, -3.89), [-2.2, -14.2, -5.4], "its objective went from -0.353 to -1.387"),
        ((144.0, -2.0), [-4.6, 242.2, 144.1], "far above 0"),
        ((np.nan, np.nan), [-0.3, -0.3, -0.3], "nan"),
    ],
)
def test_a_chain_model_that_collapsed_does_not_pass_for_a_better_one(monkeypatch, end, rounds, complaint):
    monkeypatch.setattr(
        verdict, "read_metrics", lambda _: [{"train_objective": x, "frames": 10_000} for x in rounds]
    )
    run = SimpleNamespace(folder=None, settings=SimpleNamespace(init="model", allow_worse=False))
    scoring = SimpleNamespace(
        on_training_data=lambda scores, _: dict(zip(("objective", "xent"), scores, strict=True))
    )
    if not complaint:
        assert verdict.judge(run, scoring, (-0.353, -2.32), end, {}, pytest.fail) == {
            "initial_objective": -0.353
        }
        return
    with pytest.raises(RunError, match=complaint):
        verdict.judge(run, scoring, (-0.353, -2.32), end, {}, pytest.fail)


def test_batch_norm_in_test_mode_is_pointed_out(kaldi, tiny, tmp_path):
    train(tiny, tmp_path / "base", epochs=0.5)
    kaldi(f"nnet3-copy --prepare-for-test=true {tmp_path}/base/final.raw {tmp_path}/test.raw")
    train(
        tiny,
        tmp_path / "run",
        (events := []).append,
        network=None,
        init=f"{tmp_path}/test.raw",
        epochs=0.2,
        initial_lr=1e-4,
    )
    assert "are in test mode" in notices(events)


def test_a_mdl_gives_logarithms_though_its_network_closes_with_a_softmax(corpora, tmp_path, monkeypatch):
    monkeypatch.chdir(corpora / "fsdd")
    (tmp_path / "proto").write_text(
        "<AffineTransform> <InputDim> 40 <OutputDim> 240 <ParamStddev>"
        " 0.001\n<Softmax> <InputDim> 240 <OutputDim> 240\n"
    )
    settings = {
        "train": "dev",
        "train-targets": "dev/pdf.ark",
        "transition-model": "gmm/final.mdl",
        "epochs": 0.1,
    }
    train(settings, tmp_path / "run", network=str(tmp_path / "proto"), device="cpu", initial_lr=1e-5)
    closing = [
        list(load_model(tmp_path / "run" / name).network.components.values())[-1].kind
        for name in ("final.mdl", "final.raw")
    ]
    assert closing == ["LogSoftmaxComponent", "SoftmaxComponent"]


@given(st.integers(1, 7), st.lists(st.integers(8, 40), min_size=1, max_size=4), st.integers(1, 5))
def test_joining_rows_undoes_cutting_them(method, lengths, columns):
    whole = CompressedMatrix.encode(np.random.default_rng(0).random((sum(lengths), columns)), method)
    firsts = np.cumsum([0, *lengths]).tolist()
    assert (
        join_rows(
            [whole.submatrix(at, rows, 0, columns).blob for at, rows in zip(firsts, lengths, strict=False)]
        )
        == whole.blob
    )


def test_a_chunk_of_a_long_recording_reads_little_and_trains_the_same(tiny, tmp_path, monkeypatch):
    rng, rows = np.random.default_rng(0), {"long": 30_011, "short": 90}
    data = tmp_path / "data"
    data.mkdir()
    for name, script, shrink, dim in (("f", "feats.scp", 1, DIM), ("i", "ivector_online.scp", 5, 30)):
        for key, count in rows.items():
            np.save(data / f"{name}-{key}.npy", rng.standard_normal((count // shrink, dim)))
        (data / script).write_text("".join(f"{key} {data}/{name}-{key}.npy\n" for key in rows))
    (data / "ivector_period").write_text("5")
    (data / "labels").write_text(
        "".join(f"{key} {' '.join(map(str, rng.integers(PDFS, size=n)))}\n" for key, n in rows.items())
    )
    (data / "net").write_text(
        f"input dim=30 name=ivector\ninput dim={DIM} name=input\n"
        f"output-layer name=output dim={PDFS} input=Append(-3,0,3,ReplaceIndex(ivector,t,0))"
    )
    changes = {
        "train": str(data),
        "train_targets": f"{data}/labels",
        "network": f"{data}/net",
        "valid": None,
        "valid_targets": None,
    }
    changes |= {"epochs": 0.5, "initial_lr": 1e-4, "frames_per_round": 8000}
    sizes, blob = [], Records.blob

    def watching(spec, placement, settings, listener):
        monkeypatch.setattr(Records, "blob", lambda *at: sizes.append(len(found := blob(*at))) or found)
        return nullcontext(LocalPool(Replica(spec), listener))

    train(tiny, tmp_path / "cut", pool_opener=watching, **changes)
    assert 0 < max(sizes) < 4 * rows["long"]
    monkeypatch.setattr(pieces, "LONG_ROWS", 10**6)
    monkeypatch.setattr(pieces, "PIECE_ROWS", 10**6)
    train(tiny, tmp_path / "whole", **changes)
    assert max(sizes) > DIM * rows["long"] and model_digest(tmp_path / "cut") == model_digest(
        tmp_path / "whole"
    )
