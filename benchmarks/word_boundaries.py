"""Word boundaries on Griko against its publishers', by `descant align` and by Kaldi's GMMs.

    python -m benchmarks.word_boundaries GRIKO/all KALDI_CHECKOUT WORK

All are trained on the same 330 utterances, with letters for phones. Every third utterance is the dev part, on
which Descant's settings were chosen. The mean is over the words that all have timed. In the shares, a word
that has no times is a miss.
"""

import argparse
import json
from collections import defaultdict
from pathlib import Path

import numpy as np
import soundfile

from benchmarks.graph import measure
from benchmarks.long_recordings import align
from benchmarks.quality import DESCANT
from benchmarks.support.contenders import processor, shell
from benchmarks.support.kaldi_recipe import link_scripts, write_lines
from components.features.resampling import resample
from storage.text.normaliser import Normaliser

Times = dict[str, np.ndarray]  # by key, the start and the end of each word

_RATE = 16000
_JOB = "--nj 1 --cmd run.pl"
_GMMS = ("mono", "deltas", "lda", "sat")
_KALDI = f"""
set -e
export PATH=$PWD/utils:$PATH LC_ALL=C
utils/utt2spk_to_spk2utt.pl train/utt2spk > train/spk2utt
utils/prepare_lang.sh dict '<unk>' lang_work lang
steps/make_mfcc.sh {_JOB} --mfcc-config mfcc.conf train && steps/compute_cmvn_stats.sh train
steps/train_mono.sh {_JOB} train lang mono
steps/align_si.sh {_JOB} train lang mono mono_ali
steps/train_deltas.sh --cmd run.pl 300 2000 train lang mono_ali deltas
steps/align_si.sh {_JOB} train lang deltas deltas_ali
steps/train_lda_mllt.sh --cmd run.pl 300 2000 train lang deltas_ali lda
steps/align_si.sh {_JOB} train lang lda lda_ali
steps/train_sat.sh --cmd run.pl 300 2000 train lang lda_ali sat
steps/align_fmllr.sh {_JOB} train lang sat sat_ali
for name in {" ".join(_GMMS)}; do steps/get_train_ctm.sh --cmd run.pl train lang ${{name}}_ali; done
"""


def lay_out(griko: Path, work: Path) -> tuple[dict[str, list[str]], Times]:
    """Write the audio at 16 kHz. Returns each utterance's words, with letters alone, and their true times."""
    normaliser = Normaliser((), is_open=True)
    (work / "audio").mkdir(parents=True, exist_ok=True)
    texts = {}
    truth = {}
    for path in sorted(griko.glob("wav2gr/*.words")):
        key = f"u{int(path.stem):03}"
        rows = [line.split() for line in path.read_text().splitlines() if line.strip()]
        words = ["".join(filter(str.isalpha, normaliser.normalise(row[0]))) for row in rows]
        texts[key] = list(filter(None, words))
        truth[key] = np.array([row[1:3] for row, word in zip(rows, words, strict=True) if word], float) / 100
        samples, rate = soundfile.read(griko / f"wavs/{path.stem}.wav", dtype="float32", always_2d=True)
        soundfile.write(
            work / f"audio/{key}.wav", resample(samples.mean(axis=1), rate, _RATE).clip(-1, 1), _RATE
        )
        (work / f"audio/{key}.txt").write_text(" ".join(texts[key]))
    return texts, truth


def kaldi_times(texts: dict[str, list[str]], checkout: Path, work: Path) -> dict[str, Times]:
    folder = work / "kaldi"
    if not (folder / "sat_ali/ctm").exists():
        words = {word for own in texts.values() for word in own}
        write_lines(folder / "train/wav.scp", (f"{key} {work}/audio/{key}.wav" for key in texts))
        write_lines(folder / "train/text", (f"{key} {' '.join(own)}" for key, own in texts.items()))
        write_lines(folder / "train/utt2spk", (f"{key} {key}" for key in texts))
        write_lines(
            folder / "dict/lexicon.txt", ["<unk> SPN", *(f"{word} {' '.join(word)}" for word in words)]
        )
        write_lines(folder / "dict/nonsilence_phones.txt", set("".join(words)))
        write_lines(folder / "dict/silence_phones.txt", ["SIL", "SPN"])
        write_lines(folder / "dict/optional_silence.txt", ["SIL"])
        write_lines(folder / "mfcc.conf", ["--use-energy=false"])
        link_scripts(checkout, folder)
        shell(_KALDI, folder)
    all_times = {}
    for name in _GMMS:
        times = defaultdict(list)
        for line in (folder / f"{name}_ali/ctm").read_text().splitlines():
            key, _, start, duration, _ = line.split()
            times[key].append((float(start), float(start) + float(duration)))
        all_times[f"Kaldi, {name}"] = {key: np.array(own) for key, own in times.items()}
    return all_times


def descant_times(work: Path) -> Times:
    measure("build", f"{DESCANT} build audio --out model --allow-worse --no-tracking", work)
    align(str(work / "model/vosk"), work / "audio", work / "aligned")
    entries = (json.loads(path.read_text())["utterances"][0] for path in work.glob("aligned/*.json"))
    return {
        entry["key"]: np.array([(word["start"], word["end"]) for word in entry["words"]]) for entry in entries
    }


def report(part: str, truth: Times, contenders: dict[str, Times]) -> None:
    shared = [key for key in truth if all(key in times for times in contenders.values())]
    total = sum(own.size for own in truth.values())
    print(f"{part}: {total:,} boundaries")
    for name, times in contenders.items():
        errors = {key: 1000 * np.abs(times[key] - truth[key]).ravel() for key in truth if key in times}
        mean = np.concatenate([errors[key] for key in shared]).mean()
        timed = np.concatenate(list(errors.values())).round()
        shares = ", ".join(
            f"{(timed <= limit).sum() / total:.1%} within {limit} ms" for limit in (20, 50, 100)
        )
        print(f"  {name}: mean {mean:.0f} ms, {shares}, {len(timed) / total:.1%} timed")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    for name in "griko", "kaldi", "work":
        parser.add_argument(name, type=lambda text: Path(text).resolve())
    parser.add_argument("--dev", action="store_true", help="Report on the dev part alone.")
    options = parser.parse_args()
    print(processor())
    texts, truth = lay_out(options.griko, options.work)
    contenders = kaldi_times(texts, options.kaldi, options.work) | {"Descant": descant_times(options.work)}
    dev = set(list(truth)[::3])
    report("dev", {key: own for key, own in truth.items() if key in dev}, contenders)
    if not options.dev:
        report("test", {key: own for key, own in truth.items() if key not in dev}, contenders)


if __name__ == "__main__":
    main()
