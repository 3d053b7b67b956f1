"""Reading the utterances, the lexicon and the network. No audio is opened yet."""

import os
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain

from components.formats.files import read_network_text
from components.language.dictionary import TEXT_RULES, Dictionary
from runner.data.features import check_features
from runner.events import Listener, progress_meter
from runner.pipeline.presets import INPUT_DIM, OUTPUT_DIM, with_output_dim
from runner.runs.audio_record import began_unchecked
from runner.runs.build_record import BuildRecord
from runner.training.initial_model import outline
from storage.corpus.corpus import Corpus
from storage.corpus.reading import CorpusSource, name_of, read_corpus
from storage.corpus.splitting import HeldOutUnit, Split, hold_out_by_key, hold_out_true_text, unmarked
from storage.corpus.utterance import Utterance, as_key
from storage.errors import error_context, require
from storage.io.folder import Folder

Sources = CorpusSource | Iterable[str | os.PathLike[str]]

_TRIAL_OUTPUT_DIM = 104  # any number would do, for checking a user's network before there is a tree


@dataclass(frozen=True)
class CorpusReader:
    """Reads corpora, and shows the progress of a long one."""

    allow_commands: bool
    listener: Listener
    tiers: str | Sequence[str] = ()  # to read in TextGrid and ELAN files

    def read(
        self, source: CorpusSource, *, needs_transcripts: bool = False, is_for_training: bool = False
    ) -> Corpus:
        """Read a corpus in the order of its list."""
        meter = progress_meter(self.listener, f"reading {name_of(source)}")
        return read_corpus(
            source,
            allow_commands=self.allow_commands,
            needs_transcripts=needs_transcripts,
            is_for_training=is_for_training,
            tiers=self.tiers,
            progress=meter,
        )

    def read_for_training(self, audio: Sources, *, may_lack_text: bool = False) -> Corpus:
        """Read one source or several, and sort them, so that the order of their rows changes nothing."""
        corpora = [
            self.read(source, needs_transcripts=not may_lack_text, is_for_training=True)
            for source in as_sources(audio)
        ]
        return joined(corpora, by_number=True).by_recording()


def as_sources(audio: Sources) -> list:
    """Tell a list of paths, each of which is a source, from one source."""
    if isinstance(audio, str | os.PathLike | Utterance | Corpus):
        return [audio]
    items = list(audio)
    are_paths = items and all(isinstance(item, str | os.PathLike) for item in items)
    return items if are_paths else [items]


def _with_prefix(corpus: Corpus, prefix: str) -> Iterator[Utterance]:
    for utterance in corpus:
        speaker = None if utterance.speaker == utterance.key else utterance.speaker
        bare_key = unmarked(utterance.key)  # a mark such as `sp0.9-` must stay in front
        key = utterance.key.replace(bare_key, f"{prefix}:{bare_key}", 1)
        yield utterance._replace(key=as_key(key), speaker=speaker)


def joined(corpora: Sequence[Corpus], *, by_number: bool = False) -> Corpus:
    """Make one corpus of several sources. If those share a key, each key begins with its source.

    That is its name, or with `by_number` its place, which outlasts a move.
    """
    distinct = list({corpus.name: corpus for corpus in corpora}.values())
    if len(distinct) == 1:
        return distinct[0]
    name = f"{len(distinct):,} sources"
    corpus = Corpus(chain.from_iterable(distinct), name)
    if not corpus.repeated_key():
        return corpus
    prefixes = [str(number) if by_number else source.name for number, source in enumerate(distinct, 1)]
    return Corpus(chain.from_iterable(map(_with_prefix, distinct, prefixes)), name)


def split_for_judging(
    corpus: Corpus, valid: Corpus | None, held_out_share: float, run_folder: Folder
) -> Split:
    """Choose what to train on and what to judge by. With no `valid`, a share of the corpus is held out."""
    if valid is not None:
        return Split(corpus, valid, HeldOutUnit.GIVEN)
    if began_unchecked(run_folder):
        return hold_out_by_key(corpus, held_out_share)
    return hold_out_true_text(corpus, held_out_share)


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


def read_xconfig(path: str) -> str:
    """Read a user's network, and check that it can take the place of a preset."""
    xconfig = read_network_text(path)
    with error_context(path):
        network = outline(with_output_dim(xconfig, _TRIAL_OUTPUT_DIM), 0)
        require("ivector" not in network.inputs, "`descant build` makes no i-vectors, so remove that input")
        check_features(network, "`descant build`", INPUT_DIM, None)
        require(network.dims.get("output") == _TRIAL_OUTPUT_DIM, f"write its output's dim as {OUTPUT_DIM}")
    return xconfig
