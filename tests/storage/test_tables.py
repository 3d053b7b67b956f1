import gzip
import io
from contextlib import redirect_stdout
from pathlib import Path

import numpy as np
import pytest

from descant import CompressedMatrix, InputError
from storage.kaldi.tables import TableWriter, read_ints, read_posterior, read_table
from storage.kaldi.wire import Reader

MATRIX = np.arange(200, dtype=np.float32).reshape(10, 20)


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with TableWriter("ark,scp:a b:c.ark,a.scp") as table:
        table.write("one", MATRIX)
        table.write("两", -MATRIX)


def matrices(source, **options):
    return {key: matrix.tolist() for key, matrix in read_table(source, Reader.matrix, **options)}


def script(text):
    Path("x.scp").write_bytes(text.encode())
    return "x.scp"


def test_every_way_to_name_a_table_gives_the_same():
    Path("a.ark.gz").write_bytes(gzip.compress(Path("a b:c.ark").read_bytes()))
    untidy = "\ufeff" + Path("a.scp").read_text().replace(" a b", "\t a b").replace("\n", " \r\n\r\n")
    for source in ["a b:c.ark", "ark,s,cs:a.ark.gz", "t,scp:a.scp", "ark:zcat <a.ark.gz |", script(untidy)]:
        assert matrices(source) == {"one": MATRIX.tolist(), "两": (-MATRIX).tolist()}


def test_one_ark_may_mix_formats(kaldi):
    kinds = [MATRIX, MATRIX.astype(float), *(CompressedMatrix.encode(MATRIX, n) for n in (2, 3, 5))]
    with TableWriter("ark:binary.ark") as table, TableWriter("ark,t:text.ark") as text:
        for i, matrix in enumerate([CompressedMatrix(), *kinds]):
            table.write(f"b{i}", matrix)
        text.write("t", MATRIX)
    kaldi("cat text.ark binary.ark >mixed.ark && copy-feats ark:mixed.ark ark:plain.ark")
    assert matrices("mixed.ark") == matrices("plain.ark") and len(matrices("mixed.ark")) == 7


@pytest.mark.parametrize("part", ["3:5", "3:5,0:12", ":,2:2", "8:12"])
def test_ranges_equal_kaldis(kaldi, caplog, part):
    kaldi(f"copy-feats scp:{script(f'k a b:c.ark:4[{part}]')} ark:theirs.ark")
    assert matrices("x.scp") == matrices("theirs.ark")
    assert ("past the last row" in caplog.text) == (part == "8:12")


def test_offsets_have_64_bits():
    with Path("sparse.ark").open("wb") as stream:
        stream.seek(2**32 + 5)
        stream.write(b" [ 1 2 ]")
    assert matrices(script(f"k sparse.ark:{2**32 + 5}")) == {"k": [[1, 2]]}


@pytest.mark.parametrize(
    ("place", "message"),
    [
        ("a b:c.ark", "needs the offset"),
        ("a b:c.ark:9", r"c\.ark:9: expected a matrix"),
        ("a b:c.ark:99999", "has only"),
        ("a b:c.ark:4[8:13]", "outside the matrix"),
        ("a b:c.ark:4[3-5]", "expected a range"),
        ("absent.ark:4", r"absent\.ark: No such file"),
        ("touch ran |", "--allow-commands"),
        ("", "no file"),
    ],
)
def test_a_bad_scp_line_is_named(place, message):
    source = script(f"good a b:c.ark:4\nbad {place}\n")
    with pytest.raises(InputError, match=rf"x\.scp line 2: key bad: .*{message}"):
        matrices(source)
    assert list(matrices(f"scp,p:{source}")) == ["good"] and not Path("ran").exists()


def test_commands_in_scp_files_run_when_allowed():
    assert matrices(script("k echo [ 1 2 ] |"), allow_commands=True) == {"k": [[1, 2]]}
    with pytest.raises(InputError, match="status 3"):
        matrices(script("k echo [ 1 2 ]; exit 3 |"), allow_commands=True)


@pytest.mark.parametrize("command", ["cat a*.ark; exec >&-; sleep 0.1; exit 3", "(cat a*.ark; exit 3) | cat"])
def test_a_pipe_that_fails_late_is_an_error(command):
    with pytest.raises(InputError, match="status 3"):
        matrices(f"ark:{command} |")


def test_cut_gzip_is_an_error():
    Path("cut.gz").write_bytes(gzip.compress(Path("a b:c.ark").read_bytes())[:-5])
    with pytest.raises(InputError, match=r"cut\.gz.*cut short"):
        matrices("cut.gz")


@pytest.mark.parametrize("mode", ["ark", "ark,t"])
def test_alignments_and_posteriors_from_kaldi(kaldi, mode):
    Path("ali").write_text("a 3 1 2\nempty\nb 7\n")
    Path("post").write_text("a [ 3 0.25 4 0.75 ] [ ] [ 1 1 ]\n")
    kaldi(f"copy-int-vector ark:ali {mode}:ali2 && copy-post ark:post {mode}:post2")
    for name in ("ali", "ali2"):
        found = {key: value.tolist() for key, value in read_table(name, read_ints)}
        assert found == {"a": [3, 1, 2], "empty": [], "b": [7]}
    [(_, posterior)] = read_table("post2", read_posterior)
    assert [array.tolist() for array in posterior] == [[2, 0, 1], [3, 4, 1], [0.25, 0.75, 1]]


def test_standard_streams_that_are_not_files_take_text_and_refuse_the_rest(monkeypatch):
    with redirect_stdout(io.StringIO()) as shown:
        with TableWriter("ark,t:-") as table:
            table.write("两", [[1, 2]])
        assert shown.getvalue().split() == ["两", "[", "1", "2", "]"]
        with pytest.raises(InputError, match="only text"), TableWriter("ark:-") as table:
            table.write("key", MATRIX)
    monkeypatch.setattr("sys.stdin", io.StringIO())
    with pytest.raises(InputError, match="no standard input"):
        matrices("ark:-")


def test_a_failed_write_leaves_the_old_files():
    before = {path: path.read_bytes() for path in Path().iterdir()}
    with pytest.raises(InputError, match="cannot be a key"), TableWriter("ark,scp:a b:c.ark,a.scp") as table:
        table.write("fine", MATRIX)
        table.write("two words", MATRIX)
    assert {path: path.read_bytes() for path in Path().iterdir()} == before


@pytest.mark.parametrize(
    ("target", "message"), [("| cat >/dev/null; exit 4", "status 4"), ("/dev/full", "No space left")]
)
def test_a_failed_output_is_an_error(target, message):
    with pytest.raises(InputError, match=message), TableWriter(f"ark:{target}") as table:
        table.write("key", MATRIX)
