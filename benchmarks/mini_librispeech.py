"""Lay out mini LibriSpeech (Panayotov and others, 2015) as manifests that `descant build` takes.

    python -m benchmarks.mini_librispeech CHECKOUT OUT

CHECKOUT holds the folder `train-clean-5`, at any depth. The audio stays there, and OUT gets these:

    test.tsv     four speakers, to be scored last
    train.tsv    the other 24
    dev.tsv      three of those 24, to tune on
    tune.tsv     the 21 that are left, to train on while tuning
"""

import argparse
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

TEST_SPEAKERS = {"163", "1867", "3664", "7312"}
DEV_SPEAKERS = {"118", "1737", "460"}


class Row(NamedTuple):
    id: str
    path: str
    speaker: str
    text: str


def read_rows(checkout: Path) -> Iterator[Row]:
    for transcripts in sorted(checkout.resolve().glob("**/train-clean-5/*/*/*.trans.txt")):
        for line in transcripts.read_text(encoding="utf-8").splitlines():
            key, _, text = line.partition(" ")
            speaker = key.partition("-")[0]
            yield Row(key, str(transcripts.with_name(f"{key}.flac")), speaker, text)


def write_manifest(path: Path, rows: list[Row]) -> None:
    lines = ["\t".join(row) + "\n" for row in [Row._fields, *rows]]
    path.write_text("".join(lines), encoding="utf-8")


def lay_out(checkout: Path, out: Path) -> None:
    rows = list(read_rows(checkout))
    if not rows:
        raise SystemExit(f"{checkout} holds no folder train-clean-5 with transcripts")
    train = [row for row in rows if row.speaker not in TEST_SPEAKERS]
    splits = {
        "test": [row for row in rows if row.speaker in TEST_SPEAKERS],
        "train": train,
        "dev": [row for row in train if row.speaker in DEV_SPEAKERS],
        "tune": [row for row in train if row.speaker not in DEV_SPEAKERS],
    }
    out.mkdir(parents=True, exist_ok=True)
    for name, split in splits.items():
        write_manifest(out / f"{name}.tsv", split)
        print(f"{out / name}.tsv: {len(split):,} utterances")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("checkout", type=Path)
    parser.add_argument("out", type=Path)
    options = parser.parse_args()
    lay_out(options.checkout, options.out)


if __name__ == "__main__":
    main()
