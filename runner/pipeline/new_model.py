"""Giving the network that `build` trained its words, its language model and its graph."""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from components.formats.file_layout import VOSK_PATHS
from components.formats.lang_folder import lang_files, phone_table
from components.hmm.phone_set import PhoneSet
from components.language.dictionary import Dictionary
from components.language.lang import numbered_lexicon
from components.language.language_model import COMMON, RARE, LanguageModel
from components.language.lexicon import Lexicon
from components.language.mixture import Mixture, Source, mix_with_transcripts, tune_weights
from components.language.symbols import UNKNOWN_WORD
from runner.pipeline.features import mfcc_conf
from runner.pipeline.graph import CANDIDATES, Graph, GraphMaker, GraphOptions
from runner.pipeline.presets import with_output_dim
from runner.pipeline.words import commonest
from runner.pipeline.workspace import Workspace
from runner.recognition.model_files import ModelFiles, megabytes, total_size
from runner.recognition.packaging import built_model_files
from runner.runs.build_record import BuildRecord
from runner.targets.tree_folder import TreeFolder
from runner.training.initial_model import outline
from storage.corpus.corpus import Corpus
from storage.errors import require
from storage.io.folder import Folder

MAX_ADDED_SHARE = 0.1  # of the probability that has no history, for each kind of word that is added

_FEWEST_PDFS = 8
_BYTES_PER_PARAMETER = 4


class NewModel(NamedTuple):
    files: ModelFiles
    graph: Graph
    phones: PhoneSet

    def lang_files(self) -> dict[str, bytes]:
        return lang_files(self.graph.lang, self.phones)


def check_network_fits(xconfig: str, options: GraphOptions) -> None:
    """Refuse a size that the network alone is past, before it is trained."""
    if options.is_firm:
        size = outline(with_output_dim(xconfig, _FEWEST_PDFS), 0).parameter_count * _BYTES_PER_PARAMETER
        require(
            size < options.max_bytes,
            f"--max-size of {megabytes(options.max_bytes)} cannot be met: the network alone takes over"
            f" {megabytes(size)}",
        )


def with_words(model: LanguageModel, words: Sequence[str], rank: float) -> LanguageModel:
    """Let words come anywhere. Those that are likelier than each hold the share `rank` of speech."""
    probability = min(math.exp(-model.cost_at_rank(rank)), MAX_ADDED_SHARE / max(1, len(words)))
    return model.with_phrases({(word,): probability for word in words})


@dataclass(frozen=True, kw_only=True)
class ModelMaker:
    run_folder: Folder
    dictionary: Dictionary
    sources: Sequence[Source]  # from --lm, or the language's word list
    lm_weight: float | None  # their share, if it is not to be tuned
    keeps_lexicon: bool  # whether its words that the language model lacks come in as rare ones
    has_negatives: bool
    options: GraphOptions

    def _mixture(self, transcripts: Corpus) -> Mixture:
        sentences = [utterance.words for utterance in transcripts]
        if self.lm_weight is None:
            speakers = [utterance.speaker for utterance in transcripts]
            return mix_with_transcripts(self.sources, sentences, speakers, transcripts.name)
        models = [source.model for source in self.sources]
        weights = [self.lm_weight * weight for weight in tune_weights(models, sentences)]
        if self.lm_weight == 1:
            return Mixture(LanguageModel.mix(models, weights), [0.0, *weights])
        weights = [1 - self.lm_weight, *weights]
        own = mix_with_transcripts([], sentences, None, transcripts.name).model
        return Mixture(LanguageModel.mix([own, *models], weights), weights)

    def _with_lexicon_words(
        self, model: LanguageModel, lexicon: Lexicon, new_words: set[str], work: Workspace
    ) -> LanguageModel:
        """Add the lexicon's new words, and with no --lm its others too, but for silences and noises."""
        last_silence_phone = lexicon.positions.silence_phones[-1]
        lacking = [
            word
            for word, choices in lexicon.pronunciations.items()
            if word not in model and max(map(max, choices)) > last_silence_phone
        ]
        added = [word for word in lacking if word in new_words]
        others = [word for word in lacking if word not in new_words]
        if self.has_negatives:
            model = with_words(model, [UNKNOWN_WORD], COMMON)
        if added:
            work.note(
                f"the language model lacks {len(added):,} new words of the lexicon, so they may come anywhere"
            )
        if others and not self.keeps_lexicon:
            work.note(
                f"the language model lacks {len(others):,} of the lexicon's words, so the graph does too"
            )
            others = []
        return with_words(with_words(model, added, COMMON), others, RARE)

    def make(self, transcripts: Corpus, work: Workspace) -> NewModel:
        """Make the model's files. `transcripts` are normalised."""
        record = BuildRecord.read(self.run_folder)
        if self.sources:
            work.start("mixing the language models")
        model, weights = self._mixture(transcripts)
        if self.sources:
            names = ["the transcripts", *(source.name for source in self.sources)]
            shares = (f"{weight:.2f} for {name}" for name, weight in zip(names, weights, strict=True))
            work.note(f"the language model's weights are {', '.join(shares)}")

        all_words = dict.fromkeys([*model.words, *self.dictionary.words])
        lexicon, with_unseen_phones = numbered_lexicon(
            record.phones, self.dictionary, all_words, record.learnt
        )
        if with_unseen_phones:
            shown = commonest(Counter(dict.fromkeys(with_unseen_phones, 0)))
            work.note(f"{len(with_unseen_phones):,} words have phones that the model has not heard: {shown}")
        model = model.restricted_to(lexicon.pronunciations)
        require(set(model.words) - {UNKNOWN_WORD}, "no word of the language model has a pronunciation")
        new_words = set(self.dictionary.words).difference(record.words)
        model = self._with_lexicon_words(model, lexicon, new_words, work)
        spoken_words = {word for utterance in transcripts for word in utterance.words}

        folder = work.folder / CANDIDATES
        folder.write("mfcc.conf", mfcc_conf(record.sample_rate))
        files = built_model_files(
            self.run_folder.url_of("final.mdl"), folder.url_of("mfcc.conf"), lexicon.positions.silence_phones
        )
        files[VOSK_PATHS["phones.txt"]] = phone_table(record.phones)
        graph = GraphMaker(
            hmms=TreeFolder(self.run_folder, "final.mdl").hmms,
            lexicon=lexicon,
            needed_words=(spoken_words | new_words).intersection(model.words),
            other_bytes=total_size(files),
            options=self.options,
            work=work,
        ).make(model, may_rescore=True)
        files |= {VOSK_PATHS.get(name, name): path for name, path in graph.files.items()}
        return NewModel(files, graph, record.phones)
