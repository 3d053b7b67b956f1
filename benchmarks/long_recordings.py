"""Long recordings with rough text, made of mini LibriSpeech, and what `descant align` makes of them.

    python -m benchmarks.long_recordings make DATA/test.tsv CHAPTERS
    python -m benchmarks.long_recordings kept VOSK_MODEL DATA/test.tsv CHAPTERS WORK
    python -m benchmarks.long_recordings planted VOSK_MODEL DATA/test.tsv WORK
    python -m benchmarks.long_recordings scale VOSK_MODEL CHAPTERS WORK HOURS

`make` joins each chapter into an MP3 file, and spoils its text: a twentieth of the sentences are missing, a
twentieth are added, and 2% of the words are wrong. It has capitals, numerals, and commas at random.
CHAPTERS/text has it as a book, and CHAPTERS/subtitles as cues whose times are up to 2 s off.
`kept` compares the manifest with what was said. The true times are model-labelled, from the clean clips.
`planted` puts one wrong word in a twentieth of the clips' transcripts, and looks for them among the suspects.
`scale` aligns one file of so many hours, whose text never repeats for long, since each copy is spoilt anew.
"""

import argparse
import csv
import json
import textwrap
import time
from collections.abc import Iterator, Sequence
from itertools import cycle, groupby
from pathlib import Path
from typing import NamedTuple

import kaldialign
import numpy as np
import soundfile

from benchmarks.graph import measure
from benchmarks.quality import DESCANT
from benchmarks.support.contenders import processor
from storage.corpus.reading import read_corpus
from storage.text.normaliser import Normaliser

RATE = 16000

_SENTENCE_SHARE = 0.05
_WRONG_SHARE = 0.02
_COMMA_SHARE = 0.06
_CUE_WORDS = 12
_MAX_CUE_ERROR = 2.0  # seconds
_NUMBERS = "two three four five six seven eight nine ten eleven twelve"
_NUMERALS = {word: str(number) for number, word in enumerate(_NUMBERS.split(), 2)}


class Sentence(NamedTuple):
    key: str | None  # None if it is not spoken
    start: float
    end: float
    written: list[str]  # none if the text lacks it


def as_written(words: Sequence[str], vocabulary: Sequence[str], rng: np.random.Generator) -> list[str]:
    written = []
    for word in words:
        if rng.random() < _WRONG_SHARE:
            word = vocabulary[rng.integers(len(vocabulary))]
        written.append(_NUMERALS.get(word, word) + ("," if rng.random() < _COMMA_SHARE else ""))
    written[0] = written[0].capitalize()
    written[-1] = written[-1].rstrip(",") + "."
    return written


def spoilt(
    said: Sequence[Sentence], others: Sequence[list[str]], vocabulary: Sequence[str], rng: np.random.Generator
) -> Iterator[Sentence]:
    for sentence in said:
        if rng.random() < _SENTENCE_SHARE:
            added = as_written(others[rng.integers(len(others))], vocabulary, rng)
            yield Sentence(None, sentence.start, sentence.start + 3, added)
        is_missing = rng.random() < _SENTENCE_SHARE
        yield sentence._replace(written=[] if is_missing else as_written(sentence.written, vocabulary, rng))


def book(sentences: Sequence[Sentence]) -> str:
    return textwrap.fill(" ".join(word for sentence in sentences for word in sentence.written), 72) + "\n"


def subtitles(sentences: Sequence[Sentence], rng: np.random.Generator) -> str:
    def stamp(seconds: float) -> str:
        return f"{time.strftime('%H:%M:%S', time.gmtime(seconds))},{int(seconds % 1 * 1000):03}"

    cues = []
    for sentence in sentences:
        words = sentence.written
        times = np.linspace(sentence.start, sentence.end, len(words) + 1)
        for first in range(0, len(words), _CUE_WORDS):
            stop = min(first + _CUE_WORDS, len(words))
            start = max(0, times[first] + rng.uniform(-_MAX_CUE_ERROR, _MAX_CUE_ERROR))
            end = start + times[stop] - times[first]
            cues.append(f"{len(cues) + 1}\n{stamp(start)} --> {stamp(end)}\n{' '.join(words[first:stop])}\n")
    return "\n".join(cues)


def make(clips: str, chapters: str) -> None:
    rng = np.random.default_rng(0)
    corpus = read_corpus(clips).with_texts(str.lower).by_key()
    vocabulary = [word for utterance in corpus for word in utterance.words]
    truth = {}
    for name in "text", "subtitles":
        Path(chapters, name).mkdir(parents=True)
    for chapter, utterances in groupby(corpus, lambda utterance: utterance.key.rpartition("-")[0]):
        said = []
        audio = Path(chapters, "text", f"{chapter}.mp3")
        with soundfile.SoundFile(audio, "w", RATE, 1) as stream:
            for utterance in utterances:
                start = stream.frames / RATE
                stream.write(soundfile.read(utterance.audio)[0])
                said.append(Sentence(utterance.key, start, stream.frames / RATE, utterance.words))
        others = [utterance.words for utterance in corpus if not utterance.key.startswith(chapter)]
        truth[chapter] = list(spoilt(said, others, vocabulary, rng))
        audio.with_suffix(".txt").write_text(book(truth[chapter]))
        Path(chapters, "subtitles", audio.name).hardlink_to(audio)
        Path(chapters, "subtitles", f"{chapter}.srt").write_text(subtitles(truth[chapter], rng))
    Path(chapters, "truth.json").write_text(json.dumps(truth))


def rows_of(path: Path) -> list[dict[str, str]]:
    with path.open(newline="") as stream:
        return list(csv.DictReader(stream, delimiter="\t"))


def align(model: str, audio: Path | str, out: Path) -> tuple[float, int]:
    out.parent.mkdir(parents=True, exist_ok=True)
    paths = f"{Path(model).resolve()} {Path(audio).resolve()}"
    return measure(out.name, f"{DESCANT} align {paths} --out {out.name} --format json", out.parent)


def kept(model: str, clips: str, chapters: str, work: str) -> None:
    align(model, clips, Path(work, "clips"))
    cpu_seconds, _ = align(model, Path(chapters, "text"), Path(work, "chapters"))
    said = {}
    for path in Path(work, "clips").rglob("*.json"):
        for utterance in json.loads(path.read_text()).get("utterances", ()):
            said[utterance["key"]] = utterance["words"]
    truth = json.loads(Path(chapters, "truth.json").read_text())
    normaliser = Normaliser((), is_open=True, language="en")
    kept_seconds = 0.0
    word_count = 0
    error_count = 0
    for row in rows_of(Path(work, "chapters/manifest.tsv")):
        start = float(row["start"])
        end = float(row["end"])
        reference = []
        for key, first, last, written in truth[Path(row["path"]).stem]:
            if key and written:
                kept_seconds += max(0, min(end, last) - max(start, first))
            words = said.get(key, ())
            reference += [w["word"] for w in words if start <= first + (w["start"] + w["end"]) / 2 < end]
        words = normaliser.scoring_words(row["text"])
        word_count += len(words)
        error_count += kaldialign.edit_distance(normaliser.scoring_words(" ".join(reference)), words)["total"]
    spoken = [Sentence(*values) for chapter in truth.values() for values in chapter if values[0]]
    with_text = sum(sentence.end - sentence.start for sentence in spoken if sentence.written)
    print(f"kept: {kept_seconds / with_text:.1%} of the {with_text:.0f} s that have text")
    print(f"wrong words: {error_count / word_count:.2%} of {word_count:,}")
    print(f"{sum(sentence.end - sentence.start for sentence in spoken) / cpu_seconds:.0f} times real time")


def planted(model: str, clips: str, work: str) -> None:
    rng = np.random.default_rng(0)
    corpus = read_corpus(clips)
    vocabulary = [word for utterance in corpus for word in utterance.words]
    spoilt_keys = set(rng.choice(list(corpus.keys()), len(corpus) // 20, replace=False).tolist())
    lines = ["id\tpath\ttext\n"]
    for utterance in corpus:
        words = utterance.words
        while utterance.key in spoilt_keys and words == utterance.words:
            words[rng.integers(len(words))] = vocabulary[rng.integers(len(vocabulary))]
        lines.append(f"{utterance.key}\t{utterance.audio}\t{' '.join(words)}\n")
    Path(work).mkdir(parents=True, exist_ok=True)
    Path(work, "planted.tsv").write_text("".join(lines))
    align(model, Path(work, "planted.tsv"), Path(work, "planted"))
    top = [row["id"] for row in rows_of(Path(work, "planted/suspects.tsv"))][: len(corpus) // 10]
    found = spoilt_keys.intersection(top)
    print(f"{len(found)} of {len(spoilt_keys)} are among the first {len(corpus) // 10} suspects")


def scale(model: str, chapters: str, work: str, hours: str) -> None:
    rng = np.random.default_rng(0)
    Path(work, "long").mkdir(parents=True)
    words = []
    with soundfile.SoundFile(Path(work, "long/book.flac"), "w", RATE, 1) as stream:
        for path in cycle(sorted(Path(chapters, "text").glob("*.mp3"))):
            if stream.frames > 3600 * float(hours) * RATE:
                break
            stream.write(soundfile.read(path)[0])
            own = path.with_suffix(".txt").read_text().split()
            words += [own[rng.integers(len(own))] if rng.random() < _WRONG_SHARE else word for word in own]
        seconds = stream.frames / RATE
    Path(work, "long/book.txt").write_text(textwrap.fill(" ".join(words), 72))
    cpu_seconds, _ = align(model, Path(work, "long"), Path(work, "aligned"))
    kept_seconds = sum(
        float(row["end"]) - float(row["start"]) for row in rows_of(Path(work, "aligned/manifest.tsv"))
    )
    print(f"{seconds / cpu_seconds:.0f} times real time, and {kept_seconds / seconds:.1%} is kept")


if __name__ == "__main__":
    commands = {"make": make, "kept": kept, "planted": planted, "scale": scale}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("command", choices=commands)
    parser.add_argument("arguments", nargs="+")
    options = parser.parse_args()
    print(processor())
    commands[options.command](*options.arguments)
