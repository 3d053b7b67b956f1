"""What `descant build` has read, and the words in it."""

from collections import Counter
from typing import NamedTuple

from components.language.dictionary import Dictionary
from components.language.mixture import Source
from experiments.recipes.word_flags import WordFlags
from runner.events import Listener
from runner.pipeline import readings, words
from runner.pipeline.common_words import common_words
from runner.pipeline.label import Teaching
from runner.pipeline.survey import Surveyed
from runner.pipeline.texts import read_source
from runner.recognition.seen_sentences import SeenSentences
from storage.corpus.corpus import Corpus
from storage.corpus.splitting import HeldOutUnit
from storage.errors import require
from storage.io.folder import Folder


def read_sources(
    flags: WordFlags, training: Corpus, dictionary: Dictionary, seen: SeenSentences, listener: Listener
) -> list[Source]:
    """Read --lm. With none, the language's commonest words may take its place."""
    if not (flags.lm or flags.language):
        return []
    normaliser = dictionary.normaliser
    spoken = words.count_words([training], normaliser)
    if flags.lm:
        return [
            read_source(path, normaliser, seen, listener, dictionary.words or spoken) for path in flags.lm
        ]
    word_list = common_words(spoken, dictionary.words, normaliser, listener)
    return [word_list] if word_list else []


class BuildInputs(NamedTuple):
    training: Surveyed  # with its transcripts as they were typed, like the next
    held_out: Corpus
    held_out_unit: HeldOutUnit
    cut_held_out: int  # those of its utterances that were cut from long recordings
    noises: Surveyed | None
    negatives: Surveyed | None
    dictionary: Dictionary
    sources: list[Source]
    word_flags: WordFlags
    seen_sentences: SeenSentences
    teaching: Teaching
    first_model: str | None  # the Vosk folder of that of `--teacher self`

    def graph_words(self) -> Counter[str]:
        """Count the words that the graph may need though they are not trained on."""
        normaliser = self.dictionary.normaliser
        word_counts = words.count_words([self.held_out], normaliser)
        word_counts.update(dict.fromkeys(readings.words_of_readings([self.training.corpus], normaliser), 0))
        for source in self.sources:
            word_counts.update(source.word_counts)
        return word_counts

    def pronounce_words(self, folder: Folder, listener: Listener) -> str:
        """Guess what the lexicon lacks, and list the words that still have no phones. Returns the path."""
        dictionary = self.dictionary
        word_counts = words.count_words([self.training.corpus], dictionary.normaliser)
        word_counts.update(self.graph_words())
        if self.word_flags.lexicon and not dictionary.spells_by_letters:
            words.add_guesses(word_counts, dictionary, folder, [self.word_flags.lexicon], listener)
        for source in self.sources:
            has_words = any(map(dictionary.pronunciations, source.model.words))
            require(has_words, f"no word of {source.name} has a pronunciation")
        # The word list's words, and readings that may never be spoken, have a count of 0.
        wanted = word_counts if self.word_flags.lm else +word_counts
        return words.list_unpronounced_words(wanted, dictionary, folder, listener)
