"""Reading the utterances, the lexicon, the language model and the network. No audio is opened yet."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import groupby

from components.formats.files import read_network_text
from components.language import arpa
from components.language.dictionary import TEXT_RULES, Dictionary
from components.language.language_model import LanguageModel
from components.language.ngrams import MAX_TEXT_WORDS
from runner.data.features import check_features
from runner.events import Listener, progress_meter
from runner.pipeline.presets import INPUT_DIM, OUTPUT_DIM, with_output_dim
from runner.pipeline.texts import read_source
from runner.recognition.seen_sentences import SeenSentences
from runner.runs.audio_record import began_unchecked
from runner.runs.build_record import BuildRecord
from runner.training.initial_model import outline
from storage.corpus.corpus import Corpus
from storage.corpus.reading import CorpusSource, name_of, read_corpus
from storage.corpus.splitting import HeldOutUnit, Split, hold_out, hold_out_by_key
from storage.errors import error_context, require
from storage.io.folder import Folder
from storage.io.text import text_lines
from storage.text.normaliser import Normaliser

_TRIAL_OUTPUT_DIM = 104  # any number would do, for checking a user's network before there is a tree


@dataclass(frozen=True)
class CorpusReader:
    """Reads corpora, and shows the progress of a long one."""

    allow_commands: bool
    listener: Listener

    def read(self, source: CorpusSource, *, needs_transcripts: bool = False) -> Corpus:
        """Read a corpus in the order of its list."""
        meter = progress_meter(self.listener, f"reading {name_of(source)}")
        return read_corpus(
            source, allow_commands=self.allow_commands, needs_transcripts=needs_transcripts, progress=meter
        )

    def read_transcribed(self, source: CorpusSource) -> Corpus:
        """Read a corpus that must have transcripts, and sort it, so that its rows' order changes nothing."""
        return self.read(source, needs_transcripts=True).by_recording()

    def read_split(
        self, audio: CorpusSource, valid: CorpusSource | None, held_out_share: float, run_folder: Folder
    ) -> Split:
        """Read what to train on and what to judge by. With no `valid`, a share of `audio` is held out."""
        corpus = self.read_transcribed(audio)
        if valid is not None:
            return Split(corpus, self.read_transcribed(valid), HeldOutUnit.GIVEN)
        if began_unchecked(run_folder):
            return hold_out_by_key(corpus, held_out_share)
        return hold_out(corpus, held_out_share)


def read_dictionary(
    lexicon: str | None, earlier: BuildRecord | None, run_folder: Folder, language: str | None = None
) -> Dictionary:
    """Read a build's lexicon. A run that began without one goes on saying other words by their letters."""
    spells_by_letters = earlier.spells_by_letters if earlier else not lexicon
    text_rules = earlier.text_rules if earlier else TEXT_RULES
    if lexicon:
        return Dictionary.read(
            lexicon, spells_by_letters=spells_by_letters, text_rules=text_rules, language=language
        )
    require(spells_by_letters, f"{run_folder} was started with --lexicon, and needs one")
    return Dictionary(spells_by_letters=True, text_rules=text_rules, language=language)


def read_language_model(
    path: str, dictionary: Dictionary, seen: SeenSentences, listener: Listener
) -> LanguageModel:
    """Read an ARPA file, or estimate a model from plain text."""
    source = read_source(path, dictionary.normaliser, seen, listener)
    require(any(map(dictionary.pronunciations, source.word_counts)), f"no word of {path} has a pronunciation")
    return replace(source.model, word_counts=source.word_counts)


def _read_sentences(path: str, normaliser: Normaliser) -> Iterator[list[str]]:
    for line in text_lines(path):
        yield from normaliser.sentences(line)


def read_domain_text(
    path: str, normaliser: Normaliser, seen: SeenSentences
) -> tuple[list[list[str]], Counter[str]]:
    """Read plain text for a model whose words are fixed. Returns its sentences, and the count of each word.

    A word that the model lacks ends a sentence, and the next begins after it.
    """
    require(not arpa.is_arpa(path), f"{path} is an ARPA file; --lm takes plain text")
    sentences: list[list[str]] = []
    word_counts = Counter[str]()
    total = 0
    for words in seen.watch(_read_sentences(path, normaliser)):
        total += len(words)
        require(total <= MAX_TEXT_WORDS, f"{path} has more than {MAX_TEXT_WORDS} words")
        word_counts.update(words)
        sentences += _runs_of_known_words(words, normaliser)
    require(sentences, f"{path} has none of the model's words")
    return sentences, word_counts


def _runs_of_known_words(words: list[str], normaliser: Normaliser) -> list[list[str]]:
    return [list(run) for is_known, run in groupby(words, normaliser.__contains__) if is_known]


def read_xconfig(path: str) -> str:
    """Read a user's network, and check that it can take the place of a preset."""
    xconfig = read_network_text(path)
    with error_context(path):
        network = outline(with_output_dim(xconfig, _TRIAL_OUTPUT_DIM), 0)
        require("ivector" not in network.inputs, "`descant build` makes no i-vectors, so remove that input")
        check_features(network, "`descant build`", INPUT_DIM, None)
        require(network.dims.get("output") == _TRIAL_OUTPUT_DIM, f"write its output's dim as {OUTPUT_DIM}")
    return xconfig
