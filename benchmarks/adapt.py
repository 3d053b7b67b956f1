"""What `descant adapt` gains on new speech and loses on the model's own, as WER through the vosk package.

    python -m benchmarks.adapt digits RUNS [--seeds 3] [-- flags for descant adapt]

The model is AN4's, and its own speech is AN4's dev set. It needs DESCANT_CORPORA.

digits     FSDD's spoken digits, at 8 kHz
keep       the same, with --keep
speaker    one of FSDD's speakers alone, a minute of audio
strangers  two of them, scored on the other two
room       a sixth of AN4's training set in a simulated noisy room, at 16 kHz, scored on dev in such rooms
"""

import argparse
import json
import re
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import soundfile
from scipy.signal import fftconvolve, lfilter

from benchmarks.quality import corpus
from benchmarks.support.contenders import processor
from runner.recognition.errors import Errors
from storage.audio.spans import Clip
from storage.corpus.reading import read_corpus

DESCANT = [sys.executable, "-m", "descant"]
ECHO_SAMPLES, NOISE_DB = 1100, 15


def in_a_room(samples: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    response = 0.045 * rng.normal(size=6 * ECHO_SAMPLES) * np.exp(-np.arange(6 * ECHO_SAMPLES) / ECHO_SAMPLES)
    response[0] = 1
    heard = lfilter([1, -0.7], [1], fftconvolve(samples, response)[: len(samples) + ECHO_SAMPLES])
    noise = lfilter([1], [1, -0.9], rng.normal(size=len(heard)))
    heard += noise * heard.std() / noise.std() * 10 ** (-NOISE_DB / 20)
    return 0.5 * heard / np.abs(heard).max()


def write(folder: Path, clips: list[Clip], has_room: bool) -> Path:
    folder.mkdir(parents=True, exist_ok=True)
    rng = np.random.default_rng(len(clips))
    for clip in clips:
        samples, rate = soundfile.read(clip.span.recording.path)
        soundfile.write(folder / f"{clip.key}.wav", in_a_room(samples, rng) if has_room else samples, rate)
        (folder / f"{clip.key}.txt").write_text(clip.text or "")
    return folder


def material(case: str, runs: Path) -> tuple[Path, Path]:
    """The audio to adapt on, and that to score."""
    names = (
        ("an4/audio/train", "an4/audio/dev") if case == "room" else ("fsdd/audio/adapt", "fsdd/audio/test")
    )
    folders = [corpus(name[: name.index("/")]).parent / name for name in names]
    if case in ("digits", "keep"):
        return folders[0], folders[1]
    own, test = (list(read_corpus([str(folder)])) for folder in folders)
    if case == "speaker":
        own, test = ([clip for clip in clips if clip.speaker == own[-1].speaker] for clips in (own, test))
    if case == "strangers":
        known = sorted({clip.speaker for clip in own})[:2]
        own, test = [c for c in own if c.speaker in known], [c for c in own + test if c.speaker not in known]
    chosen = {"own": own[::6] if case == "room" else own, "test": test}
    first, second = (write(runs / f"{case}-{name}", clips, case == "room") for name, clips in chosen.items())
    return first, second


def wer(model: Path, audio: Path) -> float:
    """AN4's homophones O and OH count as one word."""
    done = subprocess.run([*DESCANT, "transcribe", model, audio, "--json"], check=True, capture_output=True)
    errors = Errors()
    for utterance in json.loads(done.stdout)["utterances"]:
        errors.add(*(re.sub(r"(?i)\boh\b", "o", utterance[name]) for name in ("transcript", "text")))
    return errors.wer


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("case", choices=["digits", "keep", "speaker", "strangers", "room"])
    parser.add_argument("runs", type=Path)
    parser.add_argument("--seeds", type=int, default=3)
    own, _, flags = " ".join(sys.argv[1:]).partition(" -- ")
    options, an4 = parser.parse_args(own.split()), corpus("an4")
    audio, test = material(options.case, options.runs)
    tests, rows = (test, an4 / "audio/dev"), []
    keep = ["--keep", an4 / "audio/train"] * (options.case == "keep")
    print(
        f"{processor()}\nbefore: new {wer(an4 / 'vosk', tests[0]):.2f}, own {wer(an4 / 'vosk', tests[1]):.2f}"
    )
    for seed in range(options.seeds):
        out, began = options.runs / "".join([options.case, *flags.split(), f"-{seed}"]), time.perf_counter()
        command = [
            *DESCANT,
            "adapt",
            an4 / "vosk",
            audio,
            "--out",
            out,
            "--seed",
            str(seed),
            *keep,
            *flags.split(),
        ]
        if (done := subprocess.run(command, capture_output=True, text=True)).returncode:
            raise SystemExit(done.stderr)
        rows.append((time.perf_counter() - began, *(wer(out / "vosk", each) for each in tests)))
        print("seed {}: {:.0f} s, new {:.2f}, own {:.2f}".format(seed, *rows[-1]), flush=True)
    print("mean: {:.0f} s, new {:.2f}, own {:.2f}".format(*np.mean(rows, axis=0)))


if __name__ == "__main__":
    main()
