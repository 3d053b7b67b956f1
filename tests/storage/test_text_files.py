"""Text as editors and spreadsheets save it."""

import gzip

import pytest
from hypothesis import given
from hypothesis import strategies as st

from storage.errors import InputError
from storage.io.text import IfUnsure, decode_text, text_lines
from storage.kaldi.options import read_config
from storage.kaldi.tables import read_lines

SENTENCES = {
    "cp1252": "Où est la bibliothèque ? Elle est déjà fermée, près de la fenêtre du château.",
    "cp1250": "Proszę zamknąć okno, bo w pokoju jest już bardzo zimno i śnieg pada na łóżko.",
    "cp1251": "Пожалуйста, закройте окно, потому что в комнате уже очень холодно.",
    "cp1253": "Σε παρακαλώ κλείσε το παράθυρο, γιατί κάνει πολύ κρύο στο δωμάτιο.",
    "cp932": "部屋がとても寒いので、窓を閉めてください。",
    "cp936": "房间里已经很冷了。请把窗户关上。",
}
ASCII_LINES = "word W ER D\n" * 200_000


def saved(tmp_path, data, name="a.txt"):
    (tmp_path / name).write_bytes(data)
    return str(tmp_path / name)


@pytest.mark.parametrize("case", [str, str.upper])
@pytest.mark.parametrize("encoding", SENTENCES)
def test_a_windows_code_page_is_read(encoding, case):
    text = case(SENTENCES[encoding])
    assert decode_text(f"{text}\r\n".encode(encoding), "a") == f"{text}\n"


@pytest.mark.parametrize("end", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "cp1252"])
def test_tables_and_options_are_read_however_they_are_saved(tmp_path, encoding, end):
    french = SENTENCES["cp1252"]
    table = saved(tmp_path, f"a go{end}{end}b {french}{end}".encode(encoding))
    assert list(read_lines(table)) == [(1, "a", "go"), (3, "b", french)]
    assert list(read_lines(f"cat {table} |")) == [(1, "a", "go"), (3, "b", french)]
    config = saved(tmp_path, f"--dither=0 # à{end}--num-ceps=13{end}".encode(encoding))
    assert read_config(config) == [("dither", "0"), ("num-ceps", "13")]


def test_a_bad_option_is_refused_by_line(tmp_path):
    config = saved(tmp_path, "# pasted\n\n\N{EN DASH}dither=0\n".encode(), "mfcc.conf")
    with pytest.raises(InputError, match=r"mfcc\.conf line 3: expected an option"):
        read_config(config)


@given(st.text(st.characters(codec="utf-8", exclude_characters="\0\r\ufeff")))
def test_unicode_is_never_respelt(text):
    for encoding in ("utf-8", "utf-8-sig", "utf-16"):
        assert decode_text(text.encode(encoding), "a") == text


@given(st.binary(max_size=40))
def test_any_bytes_are_read_or_refused(data):
    try:
        decode_text(data, "a.txt").encode()
    except InputError as error:
        assert "a.txt" in str(error)


def test_one_late_line_in_a_code_page_is_read(tmp_path):
    text = f"{ASCII_LINES}{SENTENCES['cp1252']}\nend\n"
    assert "".join(text_lines(saved(tmp_path, gzip.compress(text.encode("cp1252"), 1), "a.gz"))) == text


@pytest.mark.parametrize(
    "data",
    [
        "go\nDÉJÀ  D EY2 JH AA1\n".encode("cp1252"),
        f"{SENTENCES['cp1251']}\n".encode() + SENTENCES["cp1252"].encode("cp1252"),
        f"go\n{SENTENCES['cp1251']}".encode()[:-2],
        f"go\n{SENTENCES['cp1251']}".encode("koi8-r"),
        f"go\n{SENTENCES['cp1252']}".encode("mac-roman"),
    ],
)
def test_a_doubt_is_refused_by_line(data):
    with pytest.raises(InputError, match=r"a\.txt line 2 is not UTF-8 text.*save it as UTF-8"):
        decode_text(data, "a.txt")


def test_a_few_doubtful_lines_may_be_named_and_left_out(caplog):
    good = "été\n".encode()
    bad = "DÉJÀ\n".encode("cp1252")
    assert decode_text(good + bad + good, "a.txt", IfUnsure.SKIP) == "été\n\nété\n"
    assert "a.txt line 2" in caplog.text
    with pytest.raises(InputError, match="line 22 "):
        decode_text((good + bad) * 11, "a.txt", IfUnsure.SKIP)


@pytest.mark.parametrize(
    ("name", "data"),
    [("a.txt", "go on".encode("utf-16")[:-1]), ("a.gz", gzip.compress(b"go\n" * 9999, mtime=0)[:-9])],
)
def test_a_file_that_is_cut_short_is_named(tmp_path, name, data):
    with pytest.raises(InputError, match=f"{name}.*cut short"):
        list(text_lines(saved(tmp_path, data, name)))
