"""Letting the audio choose between the readings of numbers and abbreviations, such as 1984 or `St.`."""

from collections.abc import Iterable
from dataclasses import replace
from itertools import chain, islice
from operator import getitem

from components.language.dictionary import Dictionary
from components.language.inventory import Inventory
from components.language.lexicon import Lexicon
from runner.pipeline.align import Aligner
from runner.pipeline.clean import LeftOut, drop_unread_numbers, has_unread_number, with_transcripts
from runner.runs.readings_record import ReadingsRecord
from runner.runs.run_folder import read_run
from storage.corpus.corpus import Corpus
from storage.errors import require
from storage.io.folder import Folder
from storage.text.boundaries import DIGIT, GLUE
from storage.text.normaliser import Normaliser
from storage.text.spelling_out import Readings

# While a first model trains, a stretch that has several readings is one word with all their phones.
_MAX_JOINT_READINGS = 12


def _words_of(stretches: Iterable[Readings]) -> set[str]:
    """Return the words of the stretches that have a choice."""
    choices = {readings for readings in stretches if len(readings) > 1}
    return {word for readings in choices for reading in readings for word in reading.split()}


def words_of_readings(corpora: Iterable[Corpus], normaliser: Normaliser) -> list[str]:
    """List the words between which typed transcripts leave a choice. They all need pronunciations."""
    if not normaliser.spells_numbers:
        return []
    texts = (text for corpus in corpora for text in corpus.texts() if text)
    tokens = set(chain.from_iterable(map(normaliser.tokens, texts)))
    return sorted(_words_of(chain.from_iterable(map(normaliser.readings, tokens))))


def recorded_language(run_folder: Folder) -> str | None:
    """Return the language in which a run that has begun read its numbers, for when none is given."""
    record = ReadingsRecord.read(run_folder) if read_run(run_folder) else None
    return record.language if record else None


def with_chosen_readings(typed: Corpus, run_folder: Folder) -> Corpus:
    """Put the readings that a run chose in its typed training transcripts, as for a language model."""
    record = ReadingsRecord.read(run_folder)
    return with_transcripts(typed, record.transcripts) if record else typed


def with_readable_numbers(general: Corpus, normaliser: Normaliser, run_folder: Folder) -> Corpus:
    """After `check_numbers`, keep the same out of normalised general speech, which needs no list."""
    if not ReadingsRecord.read(run_folder):
        return general
    return general.where(lambda utterance: not has_unread_number(utterance, normaliser))


def _language_of(normaliser: Normaliser) -> str | None:
    return normaliser.language_code if normaliser.spells_numbers else None


def check_numbers(left_out: LeftOut, typed: Corpus, normaliser: Normaliser, run_folder: Folder) -> None:
    """Leave out the training utterances whose numbers cannot be read. A run keeps to how it began."""
    language = _language_of(normaliser)
    if not read_run(run_folder):
        ReadingsRecord(language).write(run_folder)
    record = ReadingsRecord.read(run_folder)
    earlier = record.language if record else None
    flag = f"with --language {earlier}" if earlier else "without --language"
    require(
        language == earlier or not any(DIGIT.search(text or "") for text in typed.texts()),
        f"{run_folder} was started {flag}, which decides how the numbers in its transcripts are read."
        " Restore that, or choose another --out",
    )
    if record:
        drop_unread_numbers(left_out, normaliser)


class OpenReadings:
    """The transcripts of a corpus that have several readings."""

    def __init__(self, typed: Corpus, normaliser: Normaliser) -> None:
        self._normaliser = normaliser
        self._typed: dict[str, str] = {}
        if normaliser.spells_numbers:
            for key, text in zip(typed.keys(), typed.texts(), strict=True):
                if text and any(len(readings) > 1 for readings in normaliser.readings(text)):
                    self._typed[key] = text

    def with_their_words(self, inventory: Inventory, dictionary: Dictionary) -> Inventory:
        """Add the words of the other readings to a new model's lexicon, where it has their phones."""
        phones = inventory.phones
        pronunciations = dict(inventory.lexicon.pronunciations)
        words = _words_of(chain.from_iterable(map(self._normaliser.readings, self._typed.values())))
        for word in sorted(words - pronunciations.keys()):
            sayable = [
                names for names in dictionary.pronunciations(word) if phones.base_numbers.keys() >= set(names)
            ]
            if sayable:
                pronunciations[word] = list(map(phones.word_phones, sayable))
        return inventory._replace(lexicon=replace(inventory.lexicon, pronunciations=pronunciations))

    def _stretches(self, key: str, lexicon: Lexicon) -> list[Readings]:
        """Return the readings that the lexicon can say. A stretch that has none keeps its likeliest."""
        known = lexicon.pronunciations.keys()
        return [
            tuple(reading for reading in readings if known >= set(reading.split())) or readings[:1]
            for readings in self._normaliser.readings(self._typed[key])
        ]

    def as_single_words(self, corpus: Corpus, inventory: Inventory) -> tuple[Corpus, Inventory]:
        """Prepare normalised transcripts for a flat start, which then weighs the readings as it learns."""
        lexicon = inventory.lexicon
        pronunciations = dict(lexicon.pronunciations)
        texts = {}
        for key in filter(self._typed.__contains__, corpus.keys()):
            words = []
            for readings in self._stretches(key, lexicon):
                if len(readings) == 1:
                    words.append(readings[0])
                    continue
                word = f"<{'|'.join(readings)}>".replace(" ", "_")
                if word not in pronunciations:
                    ways = (
                        lexicon.say_in_a_row(reading.split()) for reading in readings[:_MAX_JOINT_READINGS]
                    )
                    pronunciations[word] = list(dict.fromkeys(chain.from_iterable(ways)))
                words.append(word)
            texts[key] = " ".join(words)
        joint_lexicon = replace(lexicon, pronunciations=pronunciations)
        return with_transcripts(corpus, texts), inventory._replace(lexicon=joint_lexicon)

    def _written_out(self, key: str, chosen: Iterable[str]) -> str:
        """Return a transcript as it was typed, but for the tokens that had a choice."""
        remaining = iter(chosen)
        tokens = []
        for token in self._normaliser.tokens(self._typed[key]):
            stretches = self._normaliser.readings(token)
            words = " ".join(islice(remaining, len(stretches)))
            has_choice = any(len(readings) > 1 for readings in stretches)
            tokens.append(words if has_choice else token.replace(GLUE, " "))
        return " ".join(tokens)

    def choose(
        self, corpus: Corpus, aligner: Aligner, unknown_word: str = "", role: str = "training"
    ) -> dict[str, str]:
        """Align those of a corpus's transcripts that have a choice. Returns them by key, with it written out.

        `unknown_word` stands in for a word that the aligner's lexicon lacks. `role` is as for the aligner.
        """
        known = aligner.lexicon.pronunciations

        def alignable(reading: str) -> str:
            words = (word if word in known else unknown_word for word in reading.split())
            return " ".join(filter(None, words))

        keys = list(filter(self._typed.__contains__, corpus.keys()))
        if not keys:
            return {}
        stretches = {key: self._stretches(key, aligner.lexicon) for key in keys}
        transcripts = {key: [tuple(map(alignable, readings)) for readings in stretches[key]] for key in keys}
        chosen = {}
        for key, numbers in aligner.choose_readings(transcripts, role).items():
            if numbers is not None:  # else it has too many words, which the next alignment will find
                chosen[key] = self._written_out(key, map(getitem, stretches[key], numbers))
        return chosen

    def settle(
        self, left_out: LeftOut, aligner: Aligner, run_folder: Folder | None, unknown_word: str = ""
    ) -> None:
        """Rewrite the remaining transcripts as they were spoken, and record them in the run's folder.

        With no folder, they are those of general speech, which no language model sees.
        """
        chosen = self.choose(
            left_out.remaining(), aligner, unknown_word, "training" if run_folder else "keep"
        )
        left_out.rewrite({key: self._normaliser.normalise(text) for key, text in chosen.items()})
        if chosen and run_folder:
            ReadingsRecord(_language_of(self._normaliser), chosen).write(run_folder)
