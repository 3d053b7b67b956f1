"""Reading what --lm names: books, lists of commands, folders, and what is none of these."""

import gzip
import random
import textwrap

import pytest

from runner.events import Notice
from runner.pipeline import texts
from storage.errors import InputError
from storage.text.normaliser import Normaliser

LEXICON = [
    "the",
    "a",
    "boat",
    "came",
    "in",
    "late",
    "and",
    "we",
    "went",
    "home",
    "to",
    "tea",
    "mulberry",
    "tree",
    "example",
    "mr",
    "said",
    "he",
]
ARPA = "\\data\\\nngram 1=5\n\\1-grams:\n-99 <s>\n-0.5 </s>\n-1 Fayle\n-1 FAYLE\n-0.5 THE\n\\end\\\n"


def sentences(tmp_path, data):
    (path := tmp_path / "text").write_bytes(data.encode() if isinstance(data, str) else data)
    return [
        " ".join(words) for words in texts.read_sentences("it", [str(path)], Normaliser(LEXICON)) if words
    ]


def read(path, listener=lambda event: None):
    return texts.read_source(str(path), Normaliser(LEXICON), None, listener, LEXICON)


def random_sentences(rng, count):
    return [" ".join(rng.choices(LEXICON[2:15], k=rng.randint(2, 25))) for _ in range(count)]


@pytest.mark.parametrize("seed", range(8))
def test_a_book_gives_its_sentences_however_it_is_wrapped(tmp_path, seed):
    rng = random.Random(seed)
    expected = []
    paragraphs = []
    for number in range(60):
        said = random_sentences(rng, rng.randint(1, 6))
        forms = ["{}.", '"{}!"', "\u201c{}?\u201d", "_{}._"]
        paragraph = " ".join(rng.choice(forms).format(sentence.capitalize()) for sentence in said)
        if number % 20 == 0:
            paragraphs.append("THE BOAT")
            expected.append("the boat")
        paragraphs.append(textwrap.fill(paragraph, [50, 72, 100, 10**6][seed % 4]))
        expected += said
    book = ("\n\n" if seed < 4 else "\n").join(paragraphs)
    assert sentences(tmp_path, book.replace("\n", "\r\n").encode("utf-8-sig")) == expected


@pytest.mark.parametrize("end", ["", ".", "?"])
def test_commands_of_one_length_stay_a_line_each(tmp_path, end):
    commands = [sentence for sentence in random_sentences(random.Random(0), 400) if 55 < len(sentence) < 65]
    assert sentences(tmp_path, "".join(f"{command}{end}\n" for command in commands)) == commands


def test_messages_of_any_length_stay_a_line_each_though_they_have_sentences_inside(tmp_path):
    said = random_sentences(random.Random(0), 400)
    lines = (f"{first}. {second}\n" for first, second in zip(said[::2], said[1::2], strict=True))
    assert sentences(tmp_path, "".join(lines)) == said


def test_titles_dashes_and_broken_words(tmp_path):
    book = (
        '"We went home," said Mr. Fayle. The boat--a _late_ exam-\n'
        "ple--came in.--He went home to the tea and a mulberry-\n"
        "tree came in late, and FAYLE said he went home to the\n\n"
        "boat.\n"
    )
    assert sentences(tmp_path, book) == [
        "we went home said mr fayle",
        "the boat a late example came in",
        "he went home to the tea and a mulberry tree came in late and fayle said he went home to the boat",
    ]


def test_a_folder_is_read_whole_but_for_what_is_hidden_or_no_text(tmp_path):
    (tmp_path / "inner/.git").mkdir(parents=True)
    (tmp_path / "inner/.git/config").write_text("hidden")
    (tmp_path / "inner/b.txt.gz").write_bytes(gzip.compress(b"The boat\n"))
    (tmp_path / "a.txt").write_text("the tea, Fayle\n", encoding="utf-16")
    (tmp_path / "empty").touch()
    (tmp_path / "model").write_text(ARPA)
    (tmp_path / "scan.pdf").write_bytes(b"%PDF-1.4\nwords")
    events = []
    source = read(tmp_path, events.append)
    assert dict(source.word_counts) == {"fayle": 1, "the": 2, "tea": 1, "boat": 1}
    assert set(source.model.words) == source.word_counts.keys()
    (notice,) = (event.text for event in events if isinstance(event, Notice))
    assert "scan.pdf is a PDF file" in notice


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (b"", "has no words"),
        (b"\xef\xbb\xbf \r\n... [music]\n", "has no words"),
        (b"PK\x03\x04\x14\0", "is a zip archive"),
        (bytes(range(256)), "is a binary file"),
        (gzip.compress(b"the boat", mtime=0), "its name does not end in .gz"),
        ("\u043c\u044b \u0434\u043e\u043c\u0430 tea".encode(), r"script \(Cyrillic\) .* \(Latin\)"),
        (ARPA.replace("THE", "\u03c4\u03bf").encode(), r"script \(Greek\)"),
    ],
)
def test_what_cannot_be_used_is_named(tmp_path, data, cause):
    (path := tmp_path / "text").write_bytes(data)
    with pytest.raises(InputError, match=cause):
        read(path)


def test_an_empty_folder_is_named(tmp_path):
    with pytest.raises(InputError, match="has no files"):
        read(tmp_path)


def test_a_huge_text_is_refused_from_its_start_and_its_size(tmp_path):
    with (path := tmp_path / "text").open("wb") as stream:
        stream.write(b"the boat came in late and we went home to tea\n" * 100_000)
        stream.truncate(10**10)  # a hole, which would be refused as no text if it were read
    with pytest.raises(InputError, match="has more than 1,000,000,000 words"):
        read(path)


def test_a_text_that_unpacks_to_too_much_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(texts, "MAX_TEXT_WORDS", 1000)
    (path := tmp_path / "text.gz").write_bytes(gzip.compress(b"the boat\n" * 501))
    with pytest.raises(InputError, match="has more than 1,000 words"):
        read(path)
