"""Audio with no transcripts: the inputs for trying a teacher, and how fast `descant label` is.

    python -m benchmarks.teachers chapters DATA/train.tsv MUSIC CHAPTERS
    python -m benchmarks.teachers non-speech CHAPTERS RUN
    python -m benchmarks.teachers half DATA/train.tsv OUT
    python -m benchmarks.teachers common-voice DATASET OUT
    python -m benchmarks.teachers speed TEACHER AUDIO_FOLDER WORK

`chapters` joins each chapter of mini LibriSpeech into an MP3 file with no text. It adds ten minutes that are
not speech: six of the music in the folder MUSIC, three of noise and one of silence. Six of those minutes lie
inside chapters, and the others are files. `non-speech` adds up how much of them a build trained on.
`half` keeps the text of every ninth utterance, as transcribed.tsv, and lists the rest as untranscribed.tsv.
`common-voice` lists the clips that no list of DATASET has as untranscribed.tsv, and as dev.tsv and test.tsv
the validated ones of two sets of speakers, with six clips of each at most.
`speed` labels a folder of English recordings, and then has faster-whisper alone transcribe it.
"""

import argparse
import csv
import json
import os
import shlex
import shutil
import subprocess
import time
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from itertools import groupby
from pathlib import Path

import numpy as np
import soundfile

from benchmarks.quality import DESCANT
from benchmarks.support.contenders import processor
from runner.cluster.cores import local_cores
from runner.pipeline.clean import left_out_labels
from runner.teachers.finding import find_teacher
from runner.teachers.speech import RATE
from runner.teachers.teacher import as_heard
from runner.teachers.whisper import WhisperTeacher
from runner.teachers.whisper_decoding import keep_freed_memory
from storage.audio.decoding import Audio
from storage.audio.excerpts import read_spans
from storage.corpus.lists.writing import table_bytes
from storage.corpus.reading import read_corpus
from storage.corpus.utterance import Utterance
from storage.io.locations import open_folder

_MINUTE = 60 * RATE
_INSIDE_CHAPTERS = 6
_CLIPS_PER_SPEAKER = 6


def samples_of(path: str | os.PathLike[str]) -> np.ndarray:
    ((_, audio),) = read_spans([Utterance("any", path).span], None)
    assert isinstance(audio, Audio), audio
    return as_heard(audio)


def non_speech_minutes(music: Path) -> list[np.ndarray]:
    rng = np.random.default_rng(0)
    tunes = (samples_of(path) for path in sorted(music.glob("*.ogg")))
    minutes = [tune[:_MINUTE] for tune in tunes if len(tune) >= _MINUTE][:6]
    for slope in 0, 0.5, 1:  # white, pink and brown
        spectrum = np.fft.rfft(rng.standard_normal(_MINUTE))
        noise = np.fft.irfft(spectrum / np.arange(1200, len(spectrum) + 1200) ** slope)
        minutes.append(0.05 * noise / noise.std())
    minutes.append(np.zeros(_MINUTE))
    return [minutes[number] for number in rng.permutation(len(minutes))]


def chapters(manifest: Path, music: Path, out: Path) -> None:
    out.mkdir(parents=True)
    minutes = non_speech_minutes(music)
    starts = {}
    by_chapter = groupby(read_corpus(manifest), lambda utterance: utterance.key.rpartition("-")[0])
    for name, utterances in by_chapter:
        clips = [samples_of(utterance.audio) for utterance in utterances]
        if len(starts) < _INSIDE_CHAPTERS:
            middle = len(clips) // 2
            starts[name] = sum(map(len, clips[:middle])) / RATE
            clips.insert(middle, minutes.pop())
        with soundfile.SoundFile(out / f"{name}.mp3", "w", RATE, 1) as file:
            for clip in clips:
                file.write(clip)
    for number, minute in enumerate(minutes):
        starts[f"other-{number}"] = 0.0
        soundfile.write(out / f"other-{number}.mp3", minute, RATE)
    out.with_suffix(".json").write_text(json.dumps(starts))


def non_speech(chapters: Path, run: Path) -> None:
    starts = json.loads(chapters.with_suffix(".json").read_text())
    left_out = left_out_labels(open_folder(str(run)))
    seconds = 0.0
    for utterance in read_corpus(run / "labels.tsv"):
        start = starts.get(Path(utterance.audio).stem)
        if start is not None and utterance.key not in left_out:
            seconds += max(min(utterance.end, start + 60) - max(utterance.start, start), 0)
    print(f"trained on {seconds:.1f} of {60 * len(starts)} s ({100 * seconds / 60 / len(starts):.2f}%)")


def write_list(path: Path, rows: Iterable[Sequence[str]]) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(table_bytes([("id", "path", "speaker", "text"), *rows]))


def half(manifest: Path, out: Path) -> None:
    rows = [(u.key, str(u.audio), u.speaker or "", u.text or "") for u in read_corpus(manifest)]
    write_list(out / "transcribed.tsv", rows[::9])
    write_list(out / "untranscribed.tsv", ((*row[:3], "") for number, row in enumerate(rows) if number % 9))


def common_voice(dataset: Path, out: Path) -> None:
    def rows_of(name: str) -> Iterator[dict[str, str]]:
        with (dataset / name).open(encoding="utf-8") as file:
            yield from csv.DictReader(file, delimiter="\t", quoting=csv.QUOTE_NONE)

    clips = {path.name: path for path in sorted((dataset.resolve() / "clips").iterdir())}
    by_speaker = defaultdict(list)
    for row in rows_of("validated.tsv"):
        if path := clips.pop(row["path"], None):
            by_speaker[row["client_id"]].append((path.stem, str(path), row["client_id"], row["sentence"]))
    for row in rows_of("invalidated.tsv"):
        clips.pop(row["path"], None)
    write_list(out / "untranscribed.tsv", ((path.stem, str(path), "", "") for path in clips.values()))
    speakers = sorted(by_speaker)
    for name, is_chosen in ("dev", lambda number: number % 3 == 0), ("test", lambda number: number % 3):
        chosen = (speaker for number, speaker in enumerate(speakers) if is_chosen(number))
        write_list(
            out / f"{name}.tsv", (row for one in chosen for row in by_speaker[one][:_CLIPS_PER_SPEAKER])
        )


def time_library(folder: Path, paths: Sequence[Path]) -> float:
    """Run faster-whisper at its fastest: int8, greedy, in batches, with a recording on each core."""
    from faster_whisper import BatchedInferencePipeline, WhisperModel

    began = time.monotonic()
    model = WhisperModel(str(folder), compute_type="int8", cpu_threads=1, num_workers=local_cores())

    def transcribe(path: Path) -> list:
        segments, _ = BatchedInferencePipeline(model).transcribe(
            samples_of(path), "en", beam_size=1, batch_size=8
        )
        return list(segments)

    with ThreadPoolExecutor(local_cores()) as threads:
        list(threads.map(transcribe, paths))
    return time.monotonic() - began


def speed(teacher: str, audio: Path, work: Path) -> None:
    whisper = find_teacher(teacher, "en", print)
    assert isinstance(whisper, WhisperTeacher)
    folder = whisper.converted()
    paths = sorted(audio.iterdir(), key=lambda path: -path.stat().st_size)
    seconds = sum(soundfile.info(path).duration for path in paths)

    shutil.rmtree(work / "labels", ignore_errors=True)
    began = time.monotonic()
    command = [
        *shlex.split(DESCANT),
        "label",
        audio,
        "--teacher",
        teacher,
        "--language",
        "en",
        "--out",
        work / "labels",
    ]
    subprocess.run(command, check=True, capture_output=True)
    ours = time.monotonic() - began
    print(f"{processor()}, {local_cores()} cores, {seconds / 60:.0f} minutes")
    print(f"descant label: {seconds / ours:.1f} times real time")

    def compare(name: str) -> None:
        theirs = time_library(folder, paths)
        print(f"faster-whisper {name}: {seconds / theirs:.1f}; Descant has {theirs / ours:.2f} of its speed")

    compare("as installed")
    keep_freed_memory()
    compare("with Descant's malloc settings")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    commands = parser.add_subparsers(required=True)
    for command in chapters, non_speech, half, common_voice, speed:
        subparser = commands.add_parser(command.__name__.replace("_", "-"))
        subparser.set_defaults(command=command)
        for name, kind in command.__annotations__.items():
            if name != "return":
                subparser.add_argument(name, type=kind)
    options = vars(parser.parse_args())
    options.pop("command")(**options)


if __name__ == "__main__":
    main()
