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
from components.formats.model_folder import ModelFolder
from runner.recognition.scoring import Scorer, scoring_normaliser
from storage.corpus.reading import read_corpus
from storage.corpus.utterance import Utterance

DESCANT = [sys.executable, "-m", "descant"]
ECHO_SAMPLES = 1100
NOISE_DB = 15


def in_a_room(samples: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Add a random echo and noise."""
    response = 0.045 * rng.normal(size=6 * ECHO_SAMPLES) * np.exp(-np.arange(6 * ECHO_SAMPLES) / ECHO_SAMPLES)
    response[0] = 1
    heard = lfilter([1, -0.7], [1], fftconvolve(samples, response)[: len(samples) + ECHO_SAMPLES])
    noise = lfilter([1], [1, -0.9], rng.normal(size=len(heard)))
    heard += noise * heard.std() / noise.std() * 10 ** (-NOISE_DB / 20)
    return 0.5 * heard / np.abs(heard).max()


def write_audio(folder: Path, utterances: list[Utterance], has_room: bool) -> Path:
    """Write a folder of recordings, each with its transcript beside it."""
    folder.mkdir(parents=True, exist_ok=True)
    rng = np.random.default_rng(len(utterances))
    for utterance in utterances:
        samples, rate = soundfile.read(utterance.audio)
        soundfile.write(
            folder / f"{utterance.key}.wav", in_a_room(samples, rng) if has_room else samples, rate
        )
        (folder / f"{utterance.key}.txt").write_text(utterance.text or "")
    return folder


def choose_audio(case: str, runs: Path) -> tuple[Path, Path]:
    """Return the folder of audio to adapt on, and the one to score."""
    has_room = case == "room"
    train_folder = corpus("an4") / "audio/train" if has_room else corpus("fsdd") / "audio/adapt"
    test_folder = corpus("an4") / "audio/dev" if has_room else corpus("fsdd") / "audio/test"
    if case in ("digits", "keep"):
        return train_folder, test_folder
    train = list(read_corpus(train_folder))
    test = list(read_corpus(test_folder))
    if case == "speaker":
        speaker = train[-1].speaker
        train = [utterance for utterance in train if utterance.speaker == speaker]
        test = [utterance for utterance in test if utterance.speaker == speaker]
    if case == "strangers":
        known = sorted({utterance.speaker for utterance in train})[:2]
        test = [utterance for utterance in train + test if utterance.speaker not in known]
        train = [utterance for utterance in train if utterance.speaker in known]
    if has_room:
        train = train[::6]
    return write_audio(runs / f"{case}-train", train, has_room), write_audio(
        runs / f"{case}-test", test, has_room
    )


def join_homophones(text: str) -> str:
    return re.sub(r"(?i)\boh\b", "o", text)


def wer(model: Path, audio: Path) -> float:
    """Return a Vosk model's word error rate. AN4's homophones O and OH count as one word."""
    done = subprocess.run([*DESCANT, "transcribe", model, audio, "--json"], check=True, capture_output=True)
    words = ModelFolder.for_vosk(str(model)).vosk_layout.word_symbols().values()
    scorer = Scorer(scoring_normaliser(words))
    for utterance in json.loads(done.stdout)["utterances"]:
        scorer.add(
            utterance["key"], join_homophones(utterance["transcript"]), join_homophones(utterance["text"])
        )
    return scorer.counts.wer


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("case", choices=["digits", "keep", "speaker", "strangers", "room"])
    parser.add_argument("runs", type=Path)
    parser.add_argument("--seeds", type=int, default=3)
    arguments, _, flags = " ".join(sys.argv[1:]).partition(" -- ")
    options = parser.parse_args(arguments.split())
    an4 = corpus("an4")
    base = an4 / "vosk"
    original_test = an4 / "audio/dev"
    audio, new_test = choose_audio(options.case, options.runs)
    keep = ["--keep", an4 / "audio/train"] if options.case == "keep" else []
    print(f"{processor()}\nbefore: new {wer(base, new_test):.2f}, own {wer(base, original_test):.2f}")
    rows = []
    for seed in range(options.seeds):
        out = options.runs / "".join([options.case, *flags.split(), f"-{seed}"])
        command = [*DESCANT, "adapt", base, audio, "--out", out, "--seed", str(seed), *keep, *flags.split()]
        began = time.perf_counter()
        done = subprocess.run(command, capture_output=True, text=True)
        seconds = time.perf_counter() - began
        if done.returncode:
            raise SystemExit(done.stderr)
        rows.append((seconds, wer(out / "vosk", new_test), wer(out / "vosk", original_test)))
        print("seed {}: {:.0f} s, new {:.2f}, own {:.2f}".format(seed, *rows[-1]), flush=True)
    print("mean: {:.0f} s, new {:.2f}, own {:.2f}".format(*np.mean(rows, axis=0)))


if __name__ == "__main__":
    main()
