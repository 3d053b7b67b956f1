"""Giving a trained Vosk model a new graph, which has all that the old one had and new words too."""

import math
from collections import Counter
from collections.abc import Container, Mapping
from typing import NamedTuple

from components.formats.rescoring import (
    LARGE_LANGUAGE_MODEL,
    NEURAL_RESCORER,
    RESCORERS,
    renumbered_rescoring_files,
)
from components.language.free_grammar import FreeGrammar
from components.language.language_model import COMMON, LanguageModel
from components.language.mixture import USUAL_NEW_WEIGHT, mix_with_base
from components.language.symbols import UNKNOWN_WORD
from runner.pipeline.added_phrases import Phrase
from runner.pipeline.graph import SMALL_MODEL_BYTES, Graph, GraphMaker, GraphOptions
from runner.pipeline.new_model import MAX_ADDED_SHARE, with_words
from runner.pipeline.new_words import NewWords
from runner.pipeline.workspace import Workspace
from runner.recognition.base_model import BaseModel
from runner.recognition.model_files import ModelFiles, megabytes, total_size
from storage.errors import require

# A new graph replaces these, or numbers their words anew.
_GRAPH_FILES = (
    "HCLG.fst",
    "HCLr.fst",
    "Gr.fst",
    "G.fst",
    "disambig_tid.int",
    "words.txt",
    "word_boundary.int",
)
_ALIGNMENT_LEXICON = "align_lexicon."
_USUAL_GROWTH = 1.25  # of a model that is past a small one's size, by new text
_USUAL_SHARE_OF_GRAMMAR = 0.02  # for a word, where there are no unigrams to go by
_MAX_BOOSTED_SHARE = 0.5  # of the probability that has no history


class ChangedModel(NamedTuple):
    files: ModelFiles
    graph: Graph


def check_graph_can_change(base: BaseModel) -> None:
    """Refuse a model that would lose a part of what it knows."""
    base.graph.require_grammar()
    require(
        not any(name.startswith(NEURAL_RESCORER) for name in base.files),
        f"{base.folder.vosk_layout} has {NEURAL_RESCORER}, which knows only the old words. Give a copy of the"
        f" model without that folder, which Vosk can do without",
    )


def _split_boosts(
    boosts: Mapping[Phrase, float], known_words: Container[str], usual: float
) -> tuple[dict[str, float], dict[Phrase, float]]:
    """Return the factors for words that the model has, and the probability to add for each phrase."""
    usual = min(usual, MAX_ADDED_SHARE / max(1, len(boosts)))
    factors = {}
    shares = {}
    for phrase, boost in boosts.items():
        is_known = all(word in known_words for word in phrase)
        if is_known and len(phrase) == 1 and boost != 1:
            factors[phrase[0]] = boost
        if boost >= 1 or not is_known:
            shares[phrase] = usual * boost
        else:
            require(len(phrase) == 1, f"--add {' '.join(phrase)}: only a single word can be held back")
    scale = min(1, _MAX_BOOSTED_SHARE / sum(shares.values())) if shares else 1
    return factors, {phrase: scale * share for phrase, share in shares.items()}


def _extended_model(
    model: LanguageModel, new: NewWords, lm_weight: float | None, work: Workspace
) -> LanguageModel:
    usual = math.exp(-model.cost_at_rank(COMMON))
    if new.sources:
        work.start("mixing the language models")
        speakable = {*new.lexicon.pronunciations} - {UNKNOWN_WORD}
        sources = [source._replace(model=source.model.restricted_to(speakable)) for source in new.sources]
        model, weights = mix_with_base(model, sources, lm_weight)
        work.note(f"--lm has the weight {1 - weights[0]:.2f} in the language model")
    listed = [word for word in new.from_lexicon if word not in model and (word,) not in new.boosts]
    model = with_words(model, listed, COMMON)
    factors, shares = _split_boosts(new.boosts, model, usual)
    return model.boosted(factors).with_phrases(shares)


def _extended_grammar(grammar: FreeGrammar, new: NewWords, lm_weight: float | None) -> FreeGrammar:
    if new.sources:
        model = LanguageModel.mix([source.model for source in new.sources], [1.0] * len(new.sources))
        grammar = grammar.mixed_with(
            model.restricted_to(new.lexicon.pronunciations), lm_weight or USUAL_NEW_WEIGHT
        )
    boosts = dict.fromkeys(zip(new.from_lexicon), 1.0) | dict(new.boosts)
    factors, shares = _split_boosts(boosts, grammar.spoken_words(), _USUAL_SHARE_OF_GRAMMAR)
    grammar = grammar.boosted(factors)
    if not shares:
        return grammar
    total = sum(shares.values())
    first_words = Counter[str]()
    for phrase, share in shares.items():
        first_words.update({phrase[0]: share})
    phrases = {phrase: MAX_ADDED_SHARE * share / total for phrase, share in shares.items() if len(phrase) > 1}
    return grammar.mixed_with(LanguageModel.from_frequencies(first_words).with_phrases(phrases), total)


def change_graph(
    base: BaseModel, new: NewWords, lm_weight: float | None, options: GraphOptions, work: Workspace
) -> ChangedModel:
    """Make the files of a model with new words. Only a firm size makes it lose n-grams for them."""
    layout = base.folder.vosk_layout
    grammar = base.graph.require_grammar()
    symbols = layout.word_symbols()
    old_model = LanguageModel.from_grammar(grammar, symbols)
    model: LanguageModel | FreeGrammar
    if old_model:
        model = _extended_model(old_model, new, lm_weight, work)
    else:
        model = _extended_grammar(FreeGrammar(grammar, symbols), new, lm_weight)

    graph_files = set(map(layout.path, _GRAPH_FILES))
    files = {
        name: path
        for name, path in base.files.items()
        if name not in graph_files and _ALIGNMENT_LEXICON not in name
    }
    rescores = LARGE_LANGUAGE_MODEL in files
    fitted = options
    if rescores or not (options.is_firm or new.sources):  # rescoring counts on every n-gram of the first pass
        fitted = options._replace(max_bytes=math.inf)
    elif not options.is_firm:
        fitted = options._replace(max_bytes=max(SMALL_MODEL_BYTES, _USUAL_GROWTH * total_size(base.files)))
    maker = GraphMaker(
        hmms=base.hmms,
        lexicon=new.lexicon,
        needed_words={*base.graph.lexicon.pronunciations, *new.from_lexicon}.union(*new.boosts),
        other_bytes=total_size(files),
        options=fitted,
        work=work,
    )
    graph = maker.make(model, may_rescore=options.is_firm and not rescores)
    files |= {layout.path(name): path for name, path in graph.files.items()}
    if rescores:
        files = {name: path for name, path in files.items() if not name.startswith(RESCORERS)}
        files |= maker.write(renumbered_rescoring_files(layout, graph.lang.words))
        size = total_size(files)
        require(
            size <= options.max_bytes or not options.is_firm,
            f"--max-size of {megabytes(options.max_bytes)} cannot be met: with the model's rescore/, it takes"
            f" {megabytes(size)}",
        )
    return ChangedModel(files, graph)
