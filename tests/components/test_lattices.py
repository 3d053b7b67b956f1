"""Reading lattices and trees."""

import contextlib
import gzip
import io

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from components.formats.files import load_transition_model
from components.hmm.tree import load_tree, read_tree
from components.supervision.lattice import prune, read_lattice
from components.supervision.phone_lattice import PhoneFinder
from storage.errors import InputError
from storage.kaldi.tables import next_key, read_ints, read_table
from storage.kaldi.wire import Reader

# State 4 leads nowhere, and the states are not in order.
TEXT = "café \n0\t2\t7\t1,10,3_4\n0\t1\t8\t2,40,5\n0\t4\t9\t0,0,6\n2\t3\t0\n1\t2\t0\t0,0,6\n3\t0.5,0,9\n\n"


def read(tmp_path, text):
    (tmp_path / "ark").write_bytes(text.encode())
    return dict(read_table(tmp_path / "ark", read_lattice))


@pytest.mark.parametrize(
    "text", [TEXT, TEXT.replace("\n", "\r\n"), "\ufeff" + TEXT, TEXT.replace("\t", "  "), TEXT.strip()]
)
def test_text(tmp_path, text):
    lattice = read(tmp_path, text)["café"]
    assert (lattice.sources.tolist(), lattice.targets.tolist()) == ([0, 0, 1, 2, 3], [2, 1, 2, 3, 4])
    assert (lattice.ids.tolist(), lattice.times.tolist()) == ([3, 4, 5, 6, 9], [0, 1, 2, 2, 3])
    assert prune(lattice, 3.9, 0.1).ids.tolist() == [3, 4, 9]
    assert prune(lattice, 4, 0.1).ids.tolist() == [3, 4, 5, 6, 9]


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ("2\t3\t0\n", "2\t3\t0\n2\t1\t0\n", "a cycle"),
        ("3_4", "3", "differ in length"),
        ("1,10,3_4", "1,10", "a line of a compact lattice"),
        ("café \n", "café 1 2 3\n", "expected a compact lattice"),
    ],
)
def test_faults_are_named(tmp_path, old, new, cause):
    with pytest.raises(InputError, match=f"key café: .*{cause}"):
        read(tmp_path, TEXT.replace(old, new))


def test_one_with_no_path_is_none(tmp_path):
    assert read(tmp_path, "empty \n\nendless \n0 1 2 0,0,5\n\n") == {"empty": None, "endless": None}


def test_kaldis_binary_and_text_agree_and_hold_its_phones(kaldi, corpora, tmp_path):
    path, model = corpora / "an4/dev/lat.1.gz", corpora / "an4/lats/final.mdl"
    kaldi(f"gunzip -c {path} | lattice-copy ark:- ark,t:text", cwd=tmp_path)
    kaldi(
        f"lattice-best-path ark:text ark:/dev/null ark:- | ali-to-phones {model} ark:- ark:phones",
        cwd=tmp_path,
    )
    text, phones = (
        dict(read_table(tmp_path / "text", read_lattice)),
        dict(read_table(tmp_path / "phones", read_ints)),
    )
    finder = PhoneFinder(load_transition_model(model))
    for key, lattice in read_table(path, read_lattice):
        for name, value in vars(text.pop(key)).items():
            np.testing.assert_allclose(value, getattr(lattice, name), rtol=1e-5)
        graph = finder.in_lattice(prune(lattice, 0, 1)).graph
        assert graph.labels.tolist() == phones[key].tolist()
    assert not text
    kaldi("lattice-copy --write-compact=false ark:text ark:loose", cwd=tmp_path)
    with pytest.raises(InputError, match="not compact; lattice-copy"):
        dict(read_table(tmp_path / "loose", read_lattice))


def damaged(data, position, patch):
    position %= len(data) - 1
    return data[:position] + (patch + data[position + len(patch) :] if patch else b"")


# Of the first lattice of AN4's dev set, by Kaldi's lattice-best-path and ali-to-phones.
FIRST_FRAMES = 378
FIRST_PHONES = [
    1,
    102,
    16,
    32,
    24,
    111,
    1,
    106,
    71,
    126,
    27,
    6,
    103,
    30,
    71,
    106,
    44,
    124,
    16,
    91,
    1,
    50,
    111,
    1,
]

damage = given(st.integers(0, 100_000), st.one_of(st.none(), st.binary(min_size=1, max_size=4)))


@pytest.fixture(scope="module")
def first_lattice(corpora):
    reader = Reader(io.BytesIO(data := gzip.decompress((corpora / "an4/dev/lat.1.gz").read_bytes())), False)
    next_key(reader)
    start = reader.tell()
    lattice = read_lattice(reader)
    return (
        data[start : reader.tell()],
        lattice,
        PhoneFinder(load_transition_model(corpora / "an4/lats/final.mdl")),
    )


@damage
def test_a_damaged_lattice_is_an_input_error_or_harmless(first_lattice, position, patch):
    data, expected, finder = first_lattice
    whole = read_lattice(Reader(io.BytesIO(data), True))
    assert whole.frames == FIRST_FRAMES and np.array_equal(whole.ids, expected.ids)
    assert finder.in_lattice(prune(whole, 0, 1)).graph.labels.tolist() == FIRST_PHONES
    with contextlib.suppress(InputError) if patch else pytest.raises(InputError):
        if lattice := read_lattice(Reader(io.BytesIO(damaged(data, position, patch)), True)):
            finder.in_lattice(prune(lattice, 10, 0.1))


@damage
def test_a_damaged_tree_is_an_input_error_or_harmless(corpora, position, patch):
    data = (corpora / "an4/tree/tree").read_bytes()[:-1]
    tree = read_tree(Reader.open(io.BytesIO(data + b" ")))
    assert (tree.width, tree.centre, tree.pdf_count) == (2, 1, 192) and 0 <= tree.pdf((5, 6), 0) < 192
    with contextlib.suppress(InputError) if patch else pytest.raises(InputError):
        read_tree(Reader.open(io.BytesIO(damaged(data, position, patch)))).pdf((5, 6), 0)


def test_a_tree_reads_the_same_in_text(kaldi, corpora, tmp_path):
    kaldi(f"copy-tree --binary=false {corpora}/an4/tree/tree {tmp_path}/tree")
    tree = load_tree(str(tmp_path / "tree"))
    assert tree == load_tree(str(corpora / "an4/tree/tree"))
    assert (tree.width, tree.centre, tree.pdf_count) == (2, 1, 192)
