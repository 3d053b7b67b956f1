"""Each kind of FST file that is written is read back by the one reader."""

import numpy as np
import pytest

from components.fst import reading, writing
from components.fst.fst import Arcs, Fst
from components.fst.lookahead_file import lookahead_blocks
from components.fst.reading import load_fst, read_fst
from components.fst.writing import const_blocks, vector_bytes
from storage.errors import InputError
from storage.kaldi.tables import read_table

WORDS = 9
WRITERS = {
    "vector": vector_bytes,
    "const": lambda fst: b"".join(const_blocks(fst)),
    "lookahead": lambda fst: b"".join(lookahead_blocks(fst, WORDS + 1)),
}


def random_transducer(state_count, arc_count):
    rng = np.random.default_rng([state_count, arc_count])
    sources, targets = rng.integers(state_count, size=(2, arc_count))
    inputs, outputs = rng.integers(WORDS + 1, size=(2, arc_count))
    finals = np.where(rng.random(state_count) < 0.3, rng.random(state_count), np.inf)
    arcs = Arcs(sources, targets, inputs, outputs, rng.normal(size=arc_count))
    return Fst.from_arcs(rng.integers(state_count), finals, [arcs])


def assert_same(fst, expected):
    for name, value, expected_value in zip(Fst._fields, fst, expected, strict=True):
        np.testing.assert_array_equal(value, expected_value, err_msg=name, strict=True)


@pytest.mark.parametrize("kind", WRITERS)
@pytest.mark.parametrize(("state_count", "arc_count"), [(1, 0), (1, 500), (300, 20), (50, 400)])
@pytest.mark.parametrize("has_small_blocks", [False, True])
def test_a_file_round_trips(tmp_path, monkeypatch, kind, state_count, arc_count, has_small_blocks):
    if has_small_blocks:
        monkeypatch.setattr(reading, "_BLOCK_BYTES", 102)
        monkeypatch.setattr(writing, "_RECORDS_PER_BLOCK", 7)
    fst = random_transducer(state_count, arc_count)
    (tmp_path / "a.fst").write_bytes(WRITERS[kind](fst))
    assert_same(load_fst(tmp_path / "a.fst"), fst)


def test_a_vector_file_that_is_larger_than_a_block(tmp_path):
    fst = random_transducer(300_000, 1_000_000)
    assert (tmp_path / "a.fst").write_bytes(vector_bytes(fst)) > reading._BLOCK_BYTES  # noqa: SLF001
    assert_same(load_fst(tmp_path / "a.fst"), fst)


@pytest.mark.parametrize("kind", ["vector", "const"])
@pytest.mark.parametrize("marker", [b"", b"\0B"])
def test_each_in_an_ark_ends_where_the_next_begins(tmp_path, kind, marker):
    """Those with few arcs make the reader look ahead into the next, and those with many make it go on."""
    sizes = [(40, 3), (1, 0), (2, 300), (3000, 20_000), (500, 0), (3, 3)]
    fsts = {f"u{number}": random_transducer(*size) for number, size in enumerate(sizes)}
    entries = (f"{key} ".encode() + marker + WRITERS[kind](fst) for key, fst in fsts.items())
    (tmp_path / "ark").write_bytes(b"".join(entries))
    table = dict(read_table(tmp_path / "ark", read_fst))
    assert list(table) == list(fsts)
    for key, fst in fsts.items():
        assert_same(table[key], fst)


@pytest.mark.parametrize("kind", ["vector", "const"])
def test_a_file_that_is_cut_anywhere_is_refused(tmp_path, kind):
    fst = random_transducer(3, 5)
    data = WRITERS[kind](fst)
    for size in range(len(data)):
        (tmp_path / f"{size}.fst").write_bytes(data[:size])
        with pytest.raises(InputError, match=rf"{size}\.fst"):
            load_fst(tmp_path / f"{size}.fst")
    (tmp_path / "whole.fst").write_bytes(data)
    assert_same(load_fst(tmp_path / "whole.fst"), fst)
