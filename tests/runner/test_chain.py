"""Cutting supervision into chunks, and the store that holds their numerators."""

import json
import pickle
import shutil
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from components.backends.chain_arguments import FRAME, PDF, Coefficients
from components.fst.fst import Fst
from components.fst.writing import vector_bytes
from components.objectives.chain.numerator import Trellis
from runner.cluster.tasks import Processes
from runner.data.chain_chunks import ChainChunks
from runner.data.chunks import Group
from runner.features.compress import compress
from runner.targets import chain_records, chain_shards, chain_store
from runner.targets.chain_cuts import chunk_sizes, cut_utterance
from runner.targets.chain_sources import SupervisionTable
from runner.targets.matching import TargetTable
from storage.errors import InputError
from storage.io.locations import open_folder
from storage.store.reader import Store
from tests.components.chain_support import random_supervision, supervision_bytes
from tests.components.support import write_ark
from tests.s3 import s3  # noqa: F401
from tests.samples import SAMPLES

PDFS = 6
LENGTHS = {f"u{index:02}": frames for index, frames in enumerate([3, 5, 7, 8, 9, 12, 14, 19, 23, 31])}


def write_supervision(path, lengths, pdfs=PDFS, banned=()):
    """The utterances in `banned` use only the last pdf, which the language model lacks."""
    with path.open("wb") as stream:
        for key, frames in lengths:
            supervision = random_supervision(np.random.default_rng(frames), frames, PDFS - 1)
            if key in banned:
                supervision.fst.labels[:] = PDFS
            stream.write(f"{key} \0B".encode() + supervision_bytes(replace(supervision, pdf_count=pdfs)))


def make_corpus(folder):
    zeros, labels = np.zeros(PDFS - 1, int), np.arange(1, PDFS)
    loop = vector_bytes(Fst.acceptor(0, np.zeros(1), zeros, zeros, labels, labels / 2))
    for name in ("den.fst", "normalization.fst"):
        (folder / name).write_bytes(loop)
    write_ark(
        folder / "feats.ark", {key: np.ones((3 * n - n % 3, 2), np.float32) for key, n in LENGTHS.items()}
    )
    compress(folder / "feats.ark", folder / "store", local=True)
    write_supervision(folder / "supervision.ark", LENGTHS.items())
    return folder


@pytest.fixture(scope="module")
def corpus(tmp_path_factory):
    return make_corpus(tmp_path_factory.mktemp("corpus"))


def prepare(corpus, out, source=None, widths=(20, 15), runner=None, derivative_weights=False, **changes):
    table = replace(TargetTable(str(source or corpus / "supervision.ark"), PDFS, stride=3), **changes)
    store, folder = Store(corpus / "store"), open_folder(out)
    manifest = chain_store.store_supervision(
        store, SupervisionTable(table), folder, open_folder(corpus), widths, runner or Processes(1)
    )
    return ChainChunks(folder, manifest, Coefficients(), derivative_weights)


def cut_all(chunks, group, pass_number=0):
    count = chunks.groups[group].count
    return chunks.cut(group, np.arange(count), np.ones(count, bool), pass_number)


def contents(chunks):
    cuts = [cut_all(chunks, group) for group in range(len(chunks.groups))]
    return [a.tolist() for cut in cuts for a in (cut.utterances, cut.starts, *vars(cut.supervision).values())]


def files(folder):
    return {path.relative_to(folder): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.fixture
def tasks(monkeypatch):
    """Makes shards of five chunks, in this process, and lists the size of each task."""
    sizes, make = [], chain_shards.make_records

    def counted(source, normalization, task):
        sizes.append(len(task.chunks))
        return make(source, normalization, task)

    monkeypatch.setattr(chain_shards, "CHUNKS_PER_SHARD", 5)
    monkeypatch.setattr(chain_shards, "make_records", counted)
    return sizes


@given(st.integers(1, 900), st.lists(st.integers(1, 60), min_size=1, max_size=4, unique=True))
def test_chunks_fit_and_share_out_each_frames_weight(length, widths):
    cuts, weights = cut_utterance("key", length, tuple(widths)), np.zeros(length)
    for first, own in cuts:
        assert first >= 0 and (len(own) in widths or len(own) == length < min(widths))
        weights[first : first + len(own)] += own
    assert np.allclose(weights[weights > 0], 1)
    assert (weights == 0).sum() <= max(length - sum(len(own) for _, own in cuts), 0)


@pytest.mark.parametrize(
    ("length", "sizes"), [(20, [20]), (36, [34]), (60, [34, 34]), (94, [47, 47]), (242, [47, 47, 47, 47, 54])]
)
def test_the_first_width_is_preferred_and_little_is_wasted(length, sizes):
    assert sorted(chunk_sizes(length, (47, 34, 54))) == sizes


@given(st.integers(0, 1000), st.integers(1, 30))
def test_records_round_trip(seed, frames):
    rng = np.random.default_rng(seed)
    trellis = Trellis.from_supervision(random_supervision(rng, frames, 100_000, 9, weight=0.25))
    weights = rng.random(frames, np.float32)
    found, found_weights = chain_records.decode(chain_records.encode(trellis, weights))
    assert (found.arcs == trellis.arcs).all() and (found.costs == trellis.costs).all()
    assert found.weight == 0.25 and (found_weights == weights).all()


def test_chunks_hold_their_own_frames_of_the_supervision(corpus, tmp_path):
    chunks = prepare(corpus, tmp_path)
    assert [group.frames for group in chunks.groups] == [5, 7] and chunks.passes_per_epoch == 3
    assert chunks.notes == ("padded 1 utterances that are shorter than every chunk width",)
    for group in range(2):
        cut = cut_all(chunks, group)
        numerators = cut.supervision
        for index, (utterance, start) in enumerate(zip(cut.utterances, cut.starts, strict=True)):
            frames = list(LENGTHS.values())[utterance]
            whole = Trellis.from_supervision(
                random_supervision(np.random.default_rng(frames), frames, PDFS - 1)
            )
            length = numerators.lengths[index]
            assert length == min(frames, chunks.groups[group].frames) and start % 3 == 0
            expected = {(t - start // 3, pdf) for t, pdf in whole.arcs[:, [FRAME, PDF]].tolist()}
            own = numerators.arcs[numerators.sequence_of_arc() == index]
            assert set(map(tuple, own[:, [FRAME, PDF]].tolist())) == {
                p for p in expected if 0 <= p[0] < length
            }
        shifts = [set(cut_all(chunks, group, number).starts - cut.starts) for number in range(4)]
        assert shifts == [{0}, {1}, {-1}, {0}]


def test_fillers_get_no_weight_and_derivative_weights_are_a_choice(corpus, tmp_path):
    plain, weighted = (prepare(corpus, tmp_path, derivative_weights=on) for on in (False, True))
    cut = plain.cut(1, np.array([2, 2, 0]), np.array([True, False, True]), 0)
    assert cut.l2_count == 2 and cut.supervision.weights.tolist() == [1, 0, 1]
    assert plain.frame_labels(cut.supervision).weights.sum(axis=(0, 2)) == pytest.approx([7, 0, 7])
    assert set(cut_all(plain, 0).supervision.derivative_weights.flat) == {0, 1}
    assert set(cut_all(weighted, 0).supervision.derivative_weights.flat) == {0, 0.5, 1}


def test_it_travels_small_and_needs_only_its_folder(corpus, tmp_path):
    chunks = prepare(corpus, tmp_path)
    expected = contents(chunks), chunks.objective().graph.pdfs.tolist()
    assert len(pickle.dumps(chunks)) < 1000
    copy = pickle.loads(pickle.dumps(chunks))
    assert (contents(copy), copy.objective().graph.pdfs.tolist()) == expected
    assert copy.objective() is copy.objective()


def test_what_is_skipped_is_counted(corpus, tmp_path):
    lengths = {**LENGTHS, "u03": 11, "stranger": 9}
    del lengths["u01"]
    write_supervision(tmp_path / "ark", lengths.items(), banned=["u06"])
    chunks = prepare(corpus, tmp_path / "out", tmp_path / "ark")
    kept = sum(group.count for group in chunks.groups)
    assert chunks.notes == (
        f"{tmp_path}/ark: skipped 1 utterances whose lengths do not match:"
        " key u03 has 22 frames of features and 11 of targets",
        f"{tmp_path}/ark: skipped 1 of 10 utterances that have no targets, such as u01",
        f"{tmp_path}/ark: ignored the targets of 1 utterances that have no features, such as stranger",
        "padded 1 utterances that are shorter than every chunk width",
        f"dropped 2 of {kept + 2} chunks that the phone language model rejects, such as one of u06",
    )


@pytest.mark.parametrize(
    ("written", "changes", "cause"),
    [
        ({"pdfs": 9}, {}, "key u00: the supervision has 9 pdfs and the network's output has 6"),
        ({}, {"output_dim": 4}, "den.fst: the graph uses 5 pdfs and the network's output has 4"),
        ({}, {"stride": 1}, "at a subsampling factor of 1; key u00 .* --frame-subsampling-factor 3"),
        (
            {"lengths": [(key, 3 * n) for key, n in LENGTHS.items()]},
            {},
            "factor of 3; .*-factor 1, or give chain-get-supervision",
        ),
        (
            {"lengths": [("other", 5)]},
            {},
            "none of its keys is among the features' keys: its first key is other",
        ),
        ({"lengths": []}, {}, "it is empty"),
        ({"lengths": [("u00", 3)] * 2}, {}, "u00 appears twice"),
        ({"banned": LENGTHS}, {}, "rejects all"),
        ({}, {"widths": ()}, "chunk widths"),
    ],
)
def test_bad_input_stops_with_the_cause(corpus, tmp_path, written, changes, cause):
    write_supervision(tmp_path / "ark", **{"lengths": LENGTHS.items(), **written})
    with pytest.raises(InputError, match=cause):
        prepare(corpus, tmp_path / "out", tmp_path / "ark", **changes)
    assert not (tmp_path / "out" / chain_store.MANIFEST).exists()


def test_only_missing_or_changed_work_is_done(corpus, tmp_path, tasks):
    first = prepare(corpus, tmp_path)
    expected, before, shards = contents(first), files(tmp_path), len(tasks)
    assert shards > 3
    written = (tmp_path / chain_store.MANIFEST).stat().st_mtime_ns
    assert prepare(corpus, tmp_path).digest == first.digest
    assert (tmp_path / chain_store.MANIFEST).stat().st_mtime_ns == written
    assert prepare(corpus, tmp_path, f"ark:cat {corpus}/supervision.ark |").digest == first.digest
    assert len(tasks) == shards

    for name in (chain_store.MANIFEST, "receipts/1.json", "c.2"):  # as an interrupted job leaves it
        (tmp_path / name).unlink()
    assert contents(prepare(corpus, tmp_path)) == expected
    assert len(tasks) == shards + 2 and files(tmp_path) == before

    other = prepare(corpus, tmp_path, widths=(12,))
    assert other.digest != first.digest and [group.frames for group in other.groups] == [4]
    assert contents(prepare(corpus, tmp_path)) == expected


def test_a_changed_source_is_noticed(corpus, tmp_path):
    write_supervision(tmp_path / "ark", LENGTHS.items())
    first = prepare(corpus, tmp_path / "out", tmp_path / "ark")
    write_supervision(tmp_path / "ark", LENGTHS.items(), banned=["u06"])
    second = prepare(corpus, tmp_path / "out", tmp_path / "ark")
    assert second.digest != first.digest and "dropped 2" in second.notes[-1]


def test_commands_in_an_scp_file_run_only_if_allowed(corpus, tmp_path):
    write_supervision(tmp_path / "ark", [("u09", LENGTHS["u09"])])
    (tmp_path / "scp").write_text(f"u09 tail -c +5 {tmp_path}/ark |\n")
    with pytest.raises(InputError, match="--allow-commands"):
        prepare(corpus, tmp_path / "out", f"scp:{tmp_path}/scp")
    allowed = prepare(corpus, tmp_path / "out", f"scp:{tmp_path}/scp", allow_commands=True)
    assert contents(allowed) == contents(prepare(corpus, tmp_path / "direct", tmp_path / "ark"))


def test_on_s3(corpus, tmp_path, s3, tasks):  # noqa: F811
    open_folder(s3).write("supervision.ark", (corpus / "supervision.ark").read_bytes())
    remote = prepare(corpus, f"{s3}/chain", f"{s3}/supervision.ark")
    done = len(tasks)
    assert (
        prepare(corpus, f"{s3}/chain", f"{s3}/supervision.ark").digest == remote.digest and len(tasks) == done
    )
    assert contents(remote) == contents(prepare(corpus, tmp_path))
    assert remote.objective().graph.pdf_count == PDFS


def test_damage_is_named(corpus, tmp_path):
    chunks = prepare(corpus, tmp_path)
    data = bytearray((tmp_path / "c.0").read_bytes())
    data[30] ^= 1
    (tmp_path / "c.0").write_bytes(data)
    with pytest.raises(InputError, match=r"c\.0 is damaged"):
        contents(chunks)
    (tmp_path / chain_store.MANIFEST).write_text(json.dumps({"format": 3}))
    with pytest.raises(InputError, match="has format 3"):
        prepare(corpus, tmp_path)


def test_format_1_stays_readable(tmp_path):
    shutil.unpack_archive((SAMPLES / "chain-store-format-1.zip"), tmp_path)
    chunks = ChainChunks(
        open_folder(tmp_path), chain_store.read_manifest(open_folder(tmp_path)), Coefficients()
    )
    assert chunks.groups == (Group(5, 10), Group(7, 12))
    numerators = cut_all(chunks, 1).supervision
    assert numerators.arcs.sum(axis=0).tolist() == [886, 23136, 23705, 609]
    assert numerators.costs.sum() == pytest.approx(597.373)
