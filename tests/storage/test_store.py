import json
import multiprocessing
import pickle
import re
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
import zarr
from zarr.codecs import Crc32cCodec
from zarr.dtype import VariableLengthBytes

from descant import CompressedMatrix, InputError, Store, StoreWriter
from storage.io.locations import open_folder
from storage.store.arrays import read_array, write_array, write_group
from storage.store.reader import is_store
from storage.store.shards import SHARD_SLOTS, Records, write_records
from tests.s3 import s3  # noqa: F401
from tests.samples import SAMPLES

pytestmark = pytest.mark.filterwarnings("ignore::zarr.errors.UnstableSpecificationWarning")

ROOT = Path(__file__).parents[2]
RANDOM = np.random.default_rng(0)
# "plumless" and "buckeroo" have the same CRC-32, which is the index's hash.
KEYS = ["plumless", "buckeroo", "雪", "a", "b", "c"]
FEATURES = {key: RANDOM.normal(size=(5 + 9 * i, 6)).astype(np.float32) for i, key in enumerate(KEYS)}
DECODED = {key: CompressedMatrix.encode(matrix).decode().tolist() for key, matrix in FEATURES.items()}


def write(url, features=FEATURES, **options):
    with StoreWriter(url, **options) as writer:
        for key, matrix in features.items():
            writer.write(key, matrix)
    return Store(url)


def contents(store):
    return {key: store[key].tolist() for key in store}


@pytest.fixture(params=["disk", "s3"])
def url(request, tmp_path):
    return f"{tmp_path if request.param == 'disk' else request.getfixturevalue('s3')}/{tmp_path.name}"


def test_a_store_is_a_mapping(url, tmp_path):
    assert not is_store(url)
    store = write(url, FEATURES | {"empty": np.zeros((0, 6))})
    assert is_store(url) and list(store) == [*KEYS, "empty"]
    assert contents(store) == {key: value.tolist() for key, value in store.items()} == DECODED | {"empty": []}
    assert store.read("c", 3, -4).tolist() == DECODED["c"][3:-4] and store["empty"].shape == (0, 6)
    assert store.compressed("a") == CompressedMatrix.encode(FEATURES["a"])
    assert store.get("absent") is None and 3 not in store and store.key(store.index("雪")) == "雪"
    assert store.digest == write(tmp_path / "copy", FEATURES | {"empty": np.zeros((0, 6))}).digest
    assert store.digest != write(tmp_path / "other").digest


def send_contents(store, queue):
    queue.put(contents(store))


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_a_store_works_in_data_loader_workers(url, monkeypatch):
    monkeypatch.setenv("DESCANT_S3_CACHE_MB", "0")
    store = write(url)
    assert contents(store) == contents(pickle.loads(pickle.dumps(store))) == DECODED
    with ThreadPoolExecutor(3) as threads:
        assert list(threads.map(contents, [store] * 3)) == [DECODED] * 3
    context = multiprocessing.get_context("fork")
    worker = context.Process(target=send_contents, args=(store, queue := context.Queue()), daemon=True)
    worker.start()
    assert queue.get(timeout=30) == DECODED
    worker.join()


def test_a_change_is_all_or_nothing(url):
    before = write(url)
    for options, features, message in [
        ({}, {"new": FEATURES["a"]}, "already a store"),
        ({"append": True}, {"new": FEATURES["a"], "a": FEATURES["a"]}, "key a: a duplicate"),
        ({"append": True}, {"new": np.ones((3, 7))}, "dimension 7"),
        ({"overwrite": True}, {"new": np.full((3, 7), np.nan)}, "key new: NaN"),
    ]:
        with pytest.raises(InputError, match=message):
            write(url, features, **options)
        assert contents(Store(url)) == DECODED
    assert contents(write(url, {"new": FEATURES["a"]}, append=True)) == DECODED | {"new": DECODED["a"]}
    assert contents(pickle.loads(pickle.dumps(before))) == DECODED
    assert contents(write(url, {"only": FEATURES["b"]}, overwrite=True)) == {"only": DECODED["b"]}
    assert open_folder(url).names() == ["features", "index-3", "zarr.json"]
    assert (open_folder(url) / "features").names() == ["c.2", "zarr.json"]


@pytest.mark.parametrize("harm", ["missing", "cut", "flipped", "foreign"])
def test_a_harmed_shard_is_never_read_as_data(url, tmp_path, harm):
    store, folder = write(url), open_folder(url)
    shard = folder.read("features/c.0")
    if harm == "missing":
        folder.delete("features/c.0")
    elif harm == "foreign":
        other = write(tmp_path / "other", {key: -matrix for key, matrix in FEATURES.items()})
        folder.write("features/c.0", other.folder.read("features/c.0"))
    else:
        folder.write("features/c.0", shard[:40] + (b"" if harm == "cut" else b"\x55" + shard[41:]))
    for read in (lambda: store["plumless"], lambda: list(store.items())):
        with pytest.raises(InputError, match=r"key plumless: the shard .*features/c\.0"):
            read()
    assert [key for key, _ in store.damage() if key] == (KEYS[:1] if harm == "flipped" else KEYS)


def test_damage_to_the_index_or_a_footer_is_found(tmp_path):
    store = write(tmp_path)
    assert list(store.damage()) == []
    for path in [*tmp_path.glob("index-1/*/c.*"), tmp_path / "features/c.0"]:
        good = path.read_bytes()
        path.write_bytes(good[:-9] + bytes([good[-9] ^ 1]) + good[-8:])
        with pytest.raises(InputError, match=path.parent.name):
            raise InputError(*(why for _, why in Store(tmp_path).damage()))
        path.write_bytes(good)


@pytest.mark.parametrize("value", [0, 7])
def test_an_array_that_lost_its_chunk_or_its_shape_is_never_read_as_zeros(tmp_path, value):
    folder = open_folder(tmp_path)
    write_array(folder, np.full((3, 2), value, np.int32))
    assert read_array(folder).tolist() == [[value] * 2] * 3
    good = json.loads(folder.read("zarr.json"))
    for harmed in (
        {**good, "shape": [4, 2]},
        {**good, "shape": [2, 2]},
        {**good, "data_type": "int64"},
        {},
        [],
    ):
        folder.write("zarr.json", json.dumps(harmed).encode())
        with pytest.raises(InputError, match="damaged"):
            read_array(folder)
    folder.write("zarr.json", json.dumps(good).encode())
    folder.delete("c.0.0")
    with pytest.raises(InputError, match=r"c\.0\.0 is missing"):
        read_array(folder)


def test_records_are_the_bytes_that_zarr_writes(tmp_path):
    blobs = [b"%d\0" % i for i in range(SHARD_SLOTS + 3)]
    write_records(open_folder(tmp_path / "ours"), blobs)
    assert list(pickle.loads(pickle.dumps(Records.open(open_folder(tmp_path / "ours")))).scan()) == blobs
    layout = {"chunks": (1,), "shards": (SHARD_SLOTS,), "compressors": [Crc32cCodec()]}
    theirs = zarr.create_array(
        tmp_path / "theirs", shape=(SHARD_SLOTS,), dtype=VariableLengthBytes(), **layout
    )
    theirs[:3] = np.array(blobs[-3:], object)
    assert (tmp_path / "ours/c.1").read_bytes() == (tmp_path / "theirs/c/0").read_bytes()


DOTTED = {"chunk_key_encoding": {"name": "default", "separator": "."}}


def metadata(folder):
    """Its zarr.json, without the optional members that zarr writes empty."""
    members = json.loads((folder / "zarr.json").read_text())
    optional = ("attributes", "storage_transformers", "consolidated_metadata")
    return {name: value for name, value in members.items() if value or name not in optional}


@pytest.mark.parametrize("dtype", ["uint8", "uint32", "int32", "int64", "float64"])
@pytest.mark.parametrize("shape", [(5,), (3, 4), (2, 2, 3), (0, 4)])
def test_an_array_has_the_metadata_and_the_chunk_that_zarr_writes(tmp_path, dtype, shape):
    array = np.arange(np.prod(shape), dtype=dtype).reshape(shape)
    write_array(open_folder(tmp_path / "descant"), array)
    chunks = tuple(max(length, 1) for length in shape)
    zarr.create_array(tmp_path / "zarr", data=array, chunks=chunks, compressors=[Crc32cCodec()], **DOTTED)
    written, expected = metadata(tmp_path / "descant"), metadata(tmp_path / "zarr")
    if dtype == "uint8":  # zarr leaves out the byte order of single bytes
        del written["codecs"][0]["configuration"]
    assert written == expected
    if array.size:
        chunk = "c" + ".0" * array.ndim
        assert (tmp_path / "descant" / chunk).read_bytes() == (tmp_path / "zarr" / chunk).read_bytes()


def test_groups_and_records_have_the_metadata_that_zarr_writes(tmp_path):
    attributes = {"descant": {"format": 1}}
    write_group(open_folder(tmp_path / "group"), attributes)
    zarr.create_group(tmp_path / "zarr-group", attributes=attributes)
    assert metadata(tmp_path / "group") == metadata(tmp_path / "zarr-group")

    write_records(open_folder(tmp_path / "records"), [b"one"])
    layout = {"chunks": (1,), "shards": (SHARD_SLOTS,), "compressors": [Crc32cCodec()], **DOTTED}
    zarr.create_array(tmp_path / "zarr-records", shape=(SHARD_SLOTS,), dtype=VariableLengthBytes(), **layout)
    assert metadata(tmp_path / "records") == metadata(tmp_path / "zarr-records")


@pytest.mark.parametrize("page", ["reference/store-format.md", "features.md"])
def test_the_documented_examples_run(tmp_path, monkeypatch, page):
    monkeypatch.chdir(tmp_path)
    write("feats.store", {"first": FEATURES["a"]})
    write("feats.store", {"utt-1": FEATURES["c"]}, append=True)
    names = {}
    for example in re.findall(r"```python\n(.*?)```", (ROOT / "docs" / page).read_text(), re.DOTALL):
        exec(example, names)
    np.testing.assert_allclose(names["matrix"], DECODED["c"], atol=1e-5)


def test_a_store_of_format_1_still_opens_and_a_later_format_is_refused(tmp_path):
    shutil.unpack_archive((SAMPLES / "store-format-1.zip"), tmp_path)
    store = Store(tmp_path)
    assert {key: value.tolist() for key, value in store.items()} == {"a": [[1, 2], [3, 4]], "b": [[5, 6]]}
    assert list(store.damage()) == [] and store.speakers.tolist() == [0, 0]
    assert store.cmvn("mean")[0].tolist() == [[-3, -4]] and store.ivectors.dim == 1
    manifest = json.loads((tmp_path / "zarr.json").read_text())
    manifest["attributes"]["descant"]["format"] = 2
    (tmp_path / "zarr.json").write_text(json.dumps(manifest))
    with pytest.raises(InputError, match="upgrade"):
        Store(tmp_path)


def test_opening_a_store_loads_no_cupy_and_zarr_can_still_reach_it(tmp_path):
    (tmp_path / "cupy.py").write_text("from numpy import array, asarray, ndarray")
    script = f"""
import sys
sys.path.insert(0, {str(tmp_path)!r})
from descant import Store
Store({write(str(tmp_path / "store")).url!r})
assert "zarr" in sys.modules and "cupy" not in sys.modules
from zarr.buffer import gpu
assert len(gpu.Buffer.create_zero_length()) == 0 and sys.modules["cupy"].__file__.startswith(sys.path[0])
"""
    subprocess.run([sys.executable, "-c", script], check=True, cwd=ROOT)
