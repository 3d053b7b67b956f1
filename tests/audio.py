"""Making small recordings and corpora."""

import numpy as np
import soundfile

from experiments.demo_speech import RATE, say


def voice(seconds=1.0, rate=16000, seed=0):
    """A gliding buzz in noise, so that every band has energy."""
    rng, times = np.random.default_rng(seed), np.arange(round(seconds * rate)) / rate
    phase = 2 * np.pi * rng.uniform(90, 200) * (times + 0.1 * times**2)
    buzz = sum(np.sin(k * phase) / k for k in range(1, 12)) * (1.1 + np.sin(9 * times))
    return 0.1 * buzz + rng.normal(0.002, 0.01, len(times))


def write_spoken(folder, sentences, rate=RATE):
    """Synthesise sentences of the demo's language, with their transcripts. Returns the recordings' paths."""
    rng = np.random.default_rng(5)
    paths = [folder / f"spoken-{number}.wav" for number in range(len(sentences))]
    for path, sentence in zip(paths, sentences, strict=True):
        soundfile.write(path, say(sentence.split(), rng), rate)
        path.with_suffix(".txt").write_text(sentence)
    return paths


def write_folder(folder, recordings, rate=16000, **tables):
    """A Kaldi data folder of WAV files, with absolute paths."""
    folder.mkdir(parents=True, exist_ok=True)
    for key, samples in recordings.items():
        soundfile.write(folder / f"{key}.wav", samples, rate)
    (folder / "wav.scp").write_text("".join(f"{key} {folder / key}.wav\n" for key in recordings))
    for name, text in tables.items():
        (folder / name).write_text(text)
    return folder


def some_of(source, folder, chosen):
    """A data folder of the utterances that a slice chooses from one of the corpora's."""
    folder.mkdir(parents=True)
    for name in ("wav.scp", "text", "utt2spk"):
        lines = (source / name).read_text().splitlines(keepends=True)[chosen]
        (folder / name).write_text("".join(lines).replace(" audio/", f" {source.parent}/"))
    return folder
