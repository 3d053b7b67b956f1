"""Reading FSTs and supervision."""

import contextlib
import io

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from components.formats.supervision import read_supervision
from components.fst.reading import load_acceptor, load_fst, read_acceptor
from components.fst.writing import vector_bytes
from components.objectives.chain.denominator import denominator_from_fst
from components.objectives.chain.numerator import Trellis
from storage.errors import InputError
from storage.kaldi.tables import read_table
from storage.kaldi.wire import Reader
from tests.components.chain_support import random_fst, random_supervision, supervision_bytes

TEXT = (
    "café <Supervision> <Weight> 0.5 <NumSequences> 1 <FramesPerSeq> 2 <LabelDim> 9 <End2End> F \n"
    "0\t1\t3\t3\n0\t1\t4\t4\t0.25\n1\t2\t9\t9\n2\t1.5\n\n</Supervision> \n"
)


def same(fst, other):
    return all(np.array_equal(*pair) for pair in zip(fst, other, strict=True))


def binary(data):
    return Reader(io.BytesIO(data), True)


@given(st.integers(0, 1000), st.integers(1, 20), st.integers(0, 40))
def test_vector_files_round_trip(seed, states, extra_arcs):
    fst = random_fst(np.random.default_rng(seed), states, states + extra_arcs, 7)
    assert same(read_acceptor(binary(vector_bytes(fst))), fst)


@given(st.booleans(), st.integers(0, 10_000), st.one_of(st.none(), st.binary(min_size=1, max_size=4)))
def test_damage_is_an_input_error_or_harmless(compact, position, patch):
    def use(data):
        if compact:
            return Trellis.from_supervision(read_supervision(binary(data))).arcs
        return denominator_from_fst(read_acceptor(binary(data)), 5).pdfs

    if compact:
        supervision = random_supervision(np.random.default_rng(0), 4, 5)
        data = supervision_bytes(supervision)
        assert same(read_supervision(binary(data)).fst, supervision.fst)
        assert np.array_equal(use(data), Trellis.from_supervision(supervision).arcs)
    else:
        fst = random_fst(np.random.default_rng(0), 6, 14, 5)
        data = vector_bytes(fst)
        assert same(read_acceptor(binary(data)), fst)
        assert np.array_equal(use(data), denominator_from_fst(fst, 5).pdfs)
    position %= len(data) - 1
    data = data[:position] + (patch + data[position + len(patch) :] if patch else b"")
    with contextlib.suppress(InputError) if patch else pytest.raises(InputError):
        use(data)


def test_openfst_files(kaldi, tmp_path):
    (tmp_path / "symbols").write_text("<eps> 0\na 1\nb 2\n")
    (tmp_path / "text").write_text("1 0 b 0.5\n0 0 a\n0 2.0\n")
    flags = "--acceptor --keep_state_numbering --isymbols=symbols --keep_isymbols"
    kaldi(f"fstcompile {flags} text vector && fstconvert --fst_type=const vector const", cwd=tmp_path)
    kaldi("echo '0 0 1 2' | fstcompile - transducer", cwd=tmp_path)
    fst = load_acceptor(tmp_path / "vector")
    assert (fst.start, fst.finals.tolist()) == (1, [2, np.inf])
    assert np.array([fst.sources(), fst.targets, fst.labels, fst.costs]).T.tolist() == [
        [0, 0, 1, 0],
        [1, 0, 2, 0.5],
    ]
    assert same(load_acceptor(tmp_path / "const"), fst)
    transducer = load_fst(tmp_path / "transducer")
    assert (transducer.inputs.tolist(), transducer.outputs.tolist()) == ([1], [2])
    (tmp_path / "other").write_bytes((tmp_path / "const").read_bytes().replace(b"const", b"other"))
    for name, cause in [("other", "fstconvert"), ("transducer", "a transducer"), ("text", "binary OpenFst")]:
        with pytest.raises(InputError, match=f"{name}: .*{cause}"):
            load_acceptor(tmp_path / name)


@pytest.mark.parametrize(
    "text",
    [
        TEXT,
        TEXT.replace("\n", "\r\n"),
        "\ufeff" + TEXT,
        TEXT.replace("\t", "  "),
        f"\n{TEXT}\n\n",
        TEXT.strip(),
    ],
)
def test_text_supervision(tmp_path, text):
    (tmp_path / "ark").write_bytes(text.encode())
    ((key, supervision),) = read_table(tmp_path / "ark", read_supervision)
    trellis = Trellis.from_supervision(supervision)
    assert (key, trellis.weight, trellis.costs.tolist()) == ("café", 0.5, [0, 0.25, 1.5])
    assert trellis.arcs.tolist() == [[0, 0, 1, 2], [0, 0, 1, 3], [1, 1, 2, 8]]


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ("<End2End> F", "<End2End> T", "expected <Fsts>"),
        ("<FramesPerSeq> 2", "<FramesPerSeq> 3", "its 3 frames"),
        ("<LabelDim> 9", "<LabelDim> 8", "between 1 and its 8"),
        ("3\t3", "3\t4", "line of an acceptor"),
        ("0.25", "nan", "not a number"),
        ("0\t1\t3", "0\t3\t3", "on no path"),
        ("<Supervision>", "1 2 3", "chain-get-supervision"),
    ],
)
def test_bad_supervision_names_the_cause(tmp_path, old, new, cause):
    (tmp_path / "ark").write_bytes(TEXT.replace(old, new).encode())
    with pytest.raises(InputError, match=cause):
        [Trellis.from_supervision(value) for _, value in read_table(tmp_path / "ark", read_supervision)]


def test_a_denominator_must_go_on_for_ever():
    fst = random_supervision(np.random.default_rng(0), 4, 5).fst
    with pytest.raises(InputError, match="paths of every length"):
        denominator_from_fst(fst, 5)
    with pytest.raises(InputError, match="no epsilons"):
        denominator_from_fst(fst.with_labels(0 * fst.labels), 5)
