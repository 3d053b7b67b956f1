"""Lay out a Russian and a Dutch corpus as manifests, to try `--language`'s word list on them.

    apt-get download festvox-ru fillets-ng-data fillets-ng-data-nl
    for package in *.deb; do dpkg -x $package UNPACKED; done
    python -m benchmarks.word_lists UNPACKED OUT

OUT/ru and OUT/nl each get train.tsv, of up to an hour, dev.tsv to tune on, and test.tsv to be scored last.
The Russian is one speaker's reading of novels. The Dutch is a game's dialogue, split by the game's levels.
"""

import argparse
import re
from collections.abc import Iterator
from pathlib import Path

import soundfile

from benchmarks.mini_librispeech import Row, write_manifest

MAX_TRAINING_SECONDS = 3600

_RUSSIAN_LINE = re.compile(r'\( (\S+) "(.*)" \)')
_DUTCH_LINE = re.compile(r'dialogId\("([^"]+)", "([^"]*)".*\n\s*dialogStr\("(.*)"\)')
_RUSSIAN_BLOCK = 10  # neighbouring sentences share names, so they stay together


def russian_groups(unpacked: Path) -> Iterator[list[Row]]:
    voice = unpacked / "usr/share/festival/voices/russian/msu_ru_nsh_clunits"
    lines = _RUSSIAN_LINE.findall((voice / "etc/txt.done.data").read_text(encoding="utf-8"))
    # A plus sign marks a stress.
    rows = [Row(key, str(voice / f"wav/{key}.wav"), "nsh", text.replace("+", "")) for key, text in lines]
    for start in range(0, len(rows), _RUSSIAN_BLOCK):
        yield rows[start : start + _RUSSIAN_BLOCK]


def dutch_groups(unpacked: Path) -> Iterator[list[Row]]:
    game = unpacked / "usr/share/games/fillets-ng"
    for subtitles in sorted(game.glob("script/*/dialogs_nl.lua")):
        level = subtitles.parent.name
        rows = {}
        for name, font, text in _DUTCH_LINE.findall(subtitles.read_text(encoding="utf-8")):
            path = game / f"sound/{level}/nl/{name}.ogg"
            if path.exists() and soundfile.info(path).frames:
                speaker = font or "other"  # each character has a font
                rows[name] = Row(f"{level}-{name}", str(path), speaker, re.sub(r'\\n|[\\"]', " ", text))
        if rows:
            yield list(rows.values())


def lay_out(groups: Iterator[list[Row]], out: Path) -> None:
    splits: dict[str, list[Row]] = {"train": [], "dev": [], "test": []}
    seconds = dict.fromkeys(splits, 0.0)
    for number, rows in enumerate(groups):
        name = {3: "dev", 7: "test"}.get(number % 8, "train")
        duration = sum(soundfile.info(row.path).duration for row in rows)
        if seconds[name] + duration <= MAX_TRAINING_SECONDS:
            splits[name] += rows
            seconds[name] += duration
    out.mkdir(parents=True, exist_ok=True)
    for name, rows in splits.items():
        write_manifest(out / f"{name}.tsv", rows)
        print(f"{out / name}.tsv: {len(rows):,} utterances, {seconds[name] / 60:.0f} minutes")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("unpacked", type=Path)
    parser.add_argument("out", type=Path)
    options = parser.parse_args()
    lay_out(russian_groups(options.unpacked.resolve()), options.out / "ru")
    lay_out(dutch_groups(options.unpacked.resolve()), options.out / "nl")


if __name__ == "__main__":
    main()
