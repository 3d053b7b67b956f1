"""From WAV files to a store, beside Kaldi's programs, in CPU seconds.

    python -m benchmarks.features [--copies 12]

It needs Kaldi on PATH, and DESCANT_CORPORA. The two run at once on one core, so that slow spells hit both.
The audio is AN4's training set, linked under several names. Descant's time includes start-up and compression.
Kaldi writes plain floats to /dev/null, which is its fastest.
"""

import argparse
import sys
import tempfile
from itertools import product
from pathlib import Path

import soundfile

from benchmarks.quality import corpus
from benchmarks.recipe import cpu_seconds, start
from benchmarks.support.contenders import processor, speed_ratio

TURNS = 3


def lay_out(folder: Path, copies: int) -> float:
    """Write copies of AN4 as WAV files, with a wav.scp. Returns their hours."""
    keys = []
    seconds = 0.0
    for path in sorted((corpus("an4") / "audio/train").glob("*.flac")):
        samples, rate = soundfile.read(path, dtype="int16")
        soundfile.write(folder / f"{path.stem}.wav", samples, rate)
        keys.append(path.stem)
        seconds += len(samples) / rate
    with (folder / "wav.scp").open("w") as listing:
        for copy, key in product(range(copies), keys):
            path = folder / f"{copy}-{key}.wav"
            path.hardlink_to(folder / f"{key}.wav")
            print(path.stem, path, file=listing)
    return copies * seconds / 3600


def race(folder: Path, kind: str, options: str) -> str:
    conf = folder / f"{kind}.conf"
    conf.write_text(options)
    commands = {
        folder / "descant.log": f"PYTHONPATH={Path(__file__).parents[1]} {sys.executable} -m descant"
        f" compress wav.scp store --overwrite --features {conf}",
        folder / "kaldi.log": f"compute-{kind}-feats --config={conf} scp:wav.scp ark:/dev/null",
    }
    turns = []
    for _ in range(TURNS):
        running = [(start(line, log), log) for log, line in commands.items()]
        turns.append([cpu_seconds(process, log) for process, log in running])
    descant_seconds, kaldi_seconds = zip(*turns, strict=True)
    medians = f"Descant {sorted(descant_seconds)[1]:.1f} s, Kaldi {sorted(kaldi_seconds)[1]:.1f} s"
    return f"{medians}: {speed_ratio(descant_seconds, kaldi_seconds)}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--copies", type=int, default=12, help="of the corpus")
    copies = parser.parse_args().copies
    mfcc = (corpus("an4") / "extractor/mfcc.conf").read_text()
    with tempfile.TemporaryDirectory() as name:
        print(f"{processor()}; {lay_out(Path(name), copies):.1f} hours")
        for kind, options, dither in (
            ("mfcc", mfcc, 0),
            ("fbank", "--num-mel-bins=80\n", 0),
            ("mfcc", mfcc, 1),
        ):
            print(
                f"{kind}, dither {dither}: {race(Path(name), kind, f'{options}--dither={dither}')}",
                flush=True,
            )


if __name__ == "__main__":
    main()
