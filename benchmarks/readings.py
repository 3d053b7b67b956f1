"""How often the alignment chooses the reading of a number that was spoken.

    python -m benchmarks.readings WORK

The number words in AN4's and FSDD's transcripts are turned into digits, as a typist would write them, and
AN4's model aligns them. It was trained on AN4's training set, and never on FSDD's 8 kHz speech.
It needs DESCANT_CORPORA.
"""

import argparse
from itertools import groupby
from pathlib import Path

from benchmarks.quality import corpus
from components.formats.model_folder import ModelFolder
from runner.pipeline import features
from runner.pipeline.align import Aligner
from runner.pipeline.network_tasks import AlignmentModel
from runner.pipeline.readings import OpenReadings
from runner.pipeline.workspace import open_workspace
from runner.recognition.base_model import BaseModel
from runner.sections import WorkerSettings
from storage.corpus.corpus import Corpus
from storage.corpus.reading import read_corpus
from storage.io.locations import open_folder
from storage.text.normaliser import Normaliser

SETS = (("an4", "audio/dev"), ("an4", "audio/train"), ("fsdd", "audio/adapt"))

_SMALL = "ZERO ONE TWO THREE FOUR FIVE SIX SEVEN EIGHT NINE TEN ELEVEN TWELVE THIRTEEN FOURTEEN FIFTEEN"
_TEENS_AND_TENS = "SIXTEEN SEVENTEEN EIGHTEEN NINETEEN TWENTY THIRTY FORTY FIFTY SIXTY SEVENTY EIGHTY NINETY"
_ORDINALS = {"FIRST": 1, "SECOND": 2, "THIRD": 3, "FIFTH": 5, "EIGHTH": 8, "NINTH": 9, "TWELFTH": 12}
_ORDINALS |= {"TWENTIETH": 20, "THIRTIETH": 30}
_CARDINALS = dict(zip(f"{_SMALL} {_TEENS_AND_TENS}".split(), [*range(20), *range(20, 100, 10)], strict=True))
_ORDINALS |= {f"{word}TH": value for word, value in _CARDINALS.items()}
_VALUES = _CARDINALS | _ORDINALS | {"OH": 0, "HUNDRED": 100, "THOUSAND": 1000}
_MAX_JOINED_DIGITS = 4  # of groups such as `four seventy one`. More are a date or a telephone number


def _groups(words: list[str]) -> list[int]:
    """Read `four seventy one` as 4 and 71."""
    groups: list[int] = []
    room = 0  # what is below this still belongs to the last group
    for word in words:
        value = _VALUES[word]
        if value >= 100 and groups:
            groups[-1] += groups[-1] % value * (value - 1)
        elif 0 < value < room:
            groups[-1] += value
        else:
            groups.append(value)
        room = 0 if value < 20 or word in _ORDINALS else max(10, value // 100 * 100)
    return groups


def in_digits(text: str) -> str:
    tokens = []
    for is_number, run in groupby(text.upper().split(), _VALUES.__contains__):
        words = list(run)
        if not is_number:
            tokens += words
            continue
        groups = list(map(str, _groups(words)))
        digit_count = len("".join(groups))
        is_one_number = digit_count == len(groups) or digit_count <= _MAX_JOINED_DIGITS
        tokens.append(("" if is_one_number else " ").join(groups))
    return " ".join(tokens)


def _can_read(words: list[str], stretches: list[tuple[str, ...]]) -> bool:
    places = {0}
    for readings in stretches:
        choices = [reading.split() for reading in readings]
        places = {
            at + len(choice) for at in places for choice in choices if words[at : at + len(choice)] == choice
        }
    return len(words) in places


def measure(spoken: Corpus, base: BaseModel, work_folder: Path) -> str:
    lexicon = base.graph.lexicon
    normaliser = Normaliser(lexicon.pronunciations, language="en")
    truth = {utterance.key: normaliser.normalise(utterance.text or "") for utterance in spoken}
    typed = spoken.with_texts(in_digits).where(lambda utterance: any(map(str.isdigit, utterance.text or "")))
    model = AlignmentModel(
        base.model.network, base.hmms, base.folder.stride_of(base.model), base.folder.online_cmvn
    )
    with open_workspace(open_folder(str(work_folder)), "readings", None, lambda event: None) as work:
        store = features.compute_features(features.training_copies(typed), base.front_end, work)
        aligner = Aligner(model, lexicon, store, WorkerSettings.parse({"device": "cpu"}), work)
        chosen = OpenReadings(typed, normaliser).choose(typed, aligner)

    offered = likeliest = right = 0
    for utterance in typed:
        text = utterance.text or ""
        offered += _can_read(truth[utterance.key].split(), normaliser.readings(text))
        likeliest += normaliser.normalise(text) == truth[utterance.key]
        right += normaliser.normalise(chosen.get(utterance.key, text)) == truth[utterance.key]
    shares = (f"{count} ({count / len(typed):.1%})" for count in (offered, likeliest, right))
    return f"| {len(typed)} | {' | '.join(shares)} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("work", type=Path)
    options = parser.parse_args()
    base = BaseModel.read(ModelFolder.for_vosk(str(corpus("an4") / "vosk")), lambda event: None)
    print("| Speech | Utterances with numbers | Spoken reading offered | Likeliest | Chosen |")
    print("|---|---|---|---|---|")
    for name, folder in SETS:
        row = measure(read_corpus(corpus(name) / folder), base, options.work / name / folder)
        print(f"| {name}/{folder} {row}")


if __name__ == "__main__":
    main()
