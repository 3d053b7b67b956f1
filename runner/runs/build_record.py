"""build.json: what a built model was trained on, which a resumed run and any later graph must keep to."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from components.hmm.phone_set import PhoneSet
from components.language.dictionary import FIRST_TEXT_RULES, PhoneNames
from components.language.pronunciation_counts import LearntPronunciations, Usage
from runner.cluster.digests import digest_of
from runner.runs.identity import Identity, training_identity
from runner.runs.run_folder import read_run
from storage.corpus.corpus import Corpus
from storage.errors import InputError, require
from storage.io.folder import Folder
from storage.io.json_files import read_json, write_json

FORMAT = 1
WORKSPACE = "building"  # under data/

_FILE = "build.json"


def build_identity(
    training: Corpus,
    flags: Mapping[str, Any],
    *,
    noises: Corpus | None,
    negatives: Corpus | None,
    xconfig: str | None,
    preset: str | None,
) -> Identity:
    """Describe what a build is asked to train."""
    return training_identity(training, flags) | {
        "--noise": digest_of(sorted(noises.keys())) if noises else None,
        "--negatives": digest_of(sorted(negatives.keys())) if negatives else None,
        "--network": digest_of(xconfig.split()) if xconfig else None,
        "--preset": preset,
    }


@dataclass(frozen=True, kw_only=True)
class BuildRecord:
    identity: Identity
    preset: str
    sample_rate: int
    spells_by_letters: bool
    text_rules: int
    trains_on_guesses: bool  # a run that began without them must go on so
    phones: PhoneSet
    unseen_phones: list[str]  # the lexicon's phones that no transcript had
    words: list[str]  # of the lexicon
    learnt: LearntPronunciations

    def write(self, run_folder: Folder) -> None:
        values = {
            "format": FORMAT,
            "method": self.identity,
            "preset": self.preset,
            "sample_rate": self.sample_rate,
            "spells": self.spells_by_letters,
            "text_rules": self.text_rules,
            "guesses": self.trains_on_guesses,
            "silences": self.phones.silence_phones,
            "sounds": self.phones.nonsilence_phones,
            "unheard": self.unseen_phones,
            "words": self.words,
            "usual_pause": self.learnt.usual_pause,
            "pronunciations": [
                [word, " ".join(phones), *usage]
                for word, usages in self.learnt.usages.items()
                for phones, usage in usages.items()
            ],
        }
        write_json(run_folder, _FILE, values)

    @classmethod
    def read(cls, run_folder: Folder) -> "BuildRecord":
        values = read_json(run_folder, _FILE)
        require(values.get("format", FORMAT) == FORMAT, f"{run_folder} was written by a newer Descant")
        try:
            usages: dict[str, dict[PhoneNames, Usage]] = {}
            for word, phones, occurrences, pause in values.get("pronunciations", ()):
                usage = Usage(int(occurrences), float(pause))
                usages.setdefault(word, {})[tuple(phones.split())] = usage
            return cls(
                identity=values["method"],
                preset=values["preset"],
                sample_rate=values["sample_rate"],
                spells_by_letters=values["spells"],
                text_rules=values.get("text_rules", FIRST_TEXT_RULES),
                trains_on_guesses=values.get("guesses", False),
                phones=PhoneSet(tuple(values["silences"]), tuple(values["sounds"])),
                unseen_phones=values["unheard"],
                words=values["words"],
                learnt=LearntPronunciations(usages, float(values.get("usual_pause", 0))),
            )
        except (KeyError, TypeError, ValueError, AttributeError):
            raise InputError(f"{run_folder.url_of(_FILE)} is damaged, or is not Descant's") from None

    @property
    def known_phones(self) -> set[str]:
        """The phones that a later lexicon may have."""
        return {*self.phones.silence_phones, *self.phones.nonsilence_phones, *self.unseen_phones}


def read_earlier_build(run_folder: Folder) -> BuildRecord | None:
    """Read the record of a build whose training has begun. Refuse a folder that holds another kind of run."""
    run = read_run(run_folder)
    if run_folder.exists(_FILE):
        record = BuildRecord.read(run_folder)
        return record if run else None
    require(not run, f"{run_folder} holds a run that `descant build` did not make; choose another --out")
    return None
