"""`descant vocabulary`: from a Vosk model, words and text to a Vosk model that has them, with no audio."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from components.formats.model_folder import ModelFolder
from components.language.lexicon_file import read_lexicon_lines
from components.language.symbols import UNKNOWN_WORD
from experiments.progress import Display
from experiments.recipes.options import PathName, check_not_empty
from experiments.recipes.word_flags import Paths, WordFlags
from runner.pipeline import judge, mix, new_words, read, survey, words
from runner.pipeline.changed_model import ChangedModel, change_graph, check_graph_can_change
from runner.pipeline.publish import Publication, check_apart, check_may_publish
from runner.pipeline.workspace import Workspace, open_workspace
from runner.recognition.base_model import BaseModel
from runner.recognition.delivery import VOSK
from runner.recognition.model_files import inside, total_size
from runner.recognition.scoring import scoring_normaliser
from runner.recognition.seen_sentences import SeenSentences
from runner.recognition.verdict import Verdict
from runner.runs.run_folder import VOCABULARY
from runner.runs.vocabulary_record import read_vocabulary_record
from runner.training.run import open_run_folder
from storage.corpus.corpus import Corpus
from storage.corpus.reading import CorpusSource
from storage.corpus.splitting import HeldOutUnit
from storage.errors import require


@dataclass(frozen=True)
class VocabularyResult:
    model: str  # the new Vosk model's folder
    model_bytes: int
    word_count: int  # that it has
    new_word_count: int
    verdict: Verdict | None  # on `valid`
    notes: list[str]  # what the command would have printed as notes and warnings


def vocabulary(
    model: PathName,
    *,
    out: PathName,
    add: Paths | Mapping[str, float] | None = None,
    lexicon: PathName | None = None,
    lm: Paths | None = None,
    lm_weight: float | None = None,
    language: str | None = None,
    max_size: float | str | None = None,
    whole_graph: bool = False,
    valid: CorpusSource | None = None,
    allow_worse: bool = False,
    address: str | None = None,
    tier: str | Sequence[str] = (),
    allow_commands: bool = False,
    verbose: bool = False,
) -> VocabularyResult:
    """Do what `descant vocabulary` does. The keywords are its flags, with _ for -.

    `add` may also give each word or phrase its boost. With `verbose`, progress goes to stderr.
    """
    check_not_empty(out=out, valid=valid)
    flags = WordFlags.of(add, lexicon, lm, lm_weight, language, max_size, whole_graph)
    require(lm_weight is None or flags.lm, "--lm-weight needs --lm")
    base_folder = ModelFolder.for_vosk(os.fspath(model))
    folder = open_run_folder(os.fspath(out))
    check_apart(folder, base_folder.vosk_layout.folder)
    record = read_vocabulary_record(folder)
    check_may_publish(folder, record, VOCABULARY)

    with Display(verbose) as listener:
        # 1. Read what is quick to check, and then the model, whose lexicon comes out of its graph.
        reader = read.CorpusReader(allow_commands, listener, tier)
        held_out = Corpus() if valid is None else reader.read_for_training(valid)
        lexicon_lines = read_lexicon_lines(flags.lexicon) if flags.lexicon else []
        base = BaseModel.read(base_folder, listener)
        check_graph_can_change(base)

        # 2. Read the new words and the text, and guess what pronunciations are not given.
        new = new_words.read_listed_words(base, lexicon_lines, flags.add, flags.language, listener)
        held_out_words = words.normalised(held_out, new.normaliser)
        if held_out:
            words.check_held_out_has_words(held_out_words)
        seen = SeenSentences(held_out_words)
        with open_workspace(folder, "vocabulary", address, listener) as work:
            new = new_words.with_texts_and_guesses(new, base, flags.lm, seen, folder, flags.paths(), listener)
            word_counts = new.word_counts() + words.count_words([held_out], new.normaliser)
            missing_words = words.list_unknown_words(word_counts, new.normaliser, folder, listener)
            if held_out:
                survey.survey(held_out, "held-out", work)

            paths = [*base.files.values(), *flags.paths()]
            publication = Publication.of(folder, record, VOCABULARY, paths, [held_out_words], flags.values())
            if not publication.is_up_to_date(work):
                # 3. Compile the graph, judge it if there is speech to judge by, and publish it.
                changed = change_graph(base, new, flags.lm_weight, flags.graph, work)
                graph_words = set(changed.graph.lang.words) - {UNKNOWN_WORD}
                notes = {
                    "model_bytes": total_size(changed.files),
                    "word_count": len(graph_words),
                    "new_word_count": len(graph_words.difference(base.graph.files.words.values())),
                }
                if held_out:
                    judgement, complaint = _judge(
                        base, changed, held_out, flags.language, missing_words, seen, work
                    )
                    notes |= judgement.notes
                    if complaint and not allow_worse:
                        publication.reject(complaint, notes, judgement.verdict.scores())
                publication.publish(inside(VOSK, changed.files), notes, {}, work)

    notes = publication.notes
    return VocabularyResult(
        model=folder.url_of(VOSK),
        model_bytes=notes["model_bytes"],
        word_count=notes["word_count"],
        new_word_count=notes["new_word_count"],
        verdict=publication.verdict if held_out else None,
        notes=listener.notes,
    )


def _judge(
    base: BaseModel,
    changed: ChangedModel,
    held_out: Corpus,
    language: str | None,
    missing_words: str,
    seen: SeenSentences,
    work: Workspace,
) -> tuple[judge.Judgement, str | None]:
    """Score the model before and after. Also returns why it should not be written, if it is clearly worse."""
    model_words = set(changed.graph.lang.words)
    normaliser = scoring_normaliser(model_words, language)
    models = {"the original": base.files, "the new model": changed.files}
    before, after = mix.HeldOut(held_out, Corpus(), normaliser).score(models, "scoring both models", work)
    judgement = judge.Judge(
        held_out=held_out,
        unit=HeldOutUnit.GIVEN,
        training=None,
        left_out_share=0,
        files=changed.files,
        language_model=changed.graph.language_model,
        model_words=model_words,
        can_pronounce=model_words.__contains__,
        missing_words_path=missing_words,
        sentences_in_lm=seen.count(words.normalised(held_out, normaliser)),
        lm_source="--lm",
    ).judge(after.scorer, before.scorer)
    judgement.warn_if_poor(work)
    if after.score.cost <= before.score.cost + 2 * before.score.deviation:
        return judgement, None
    return judgement, (
        "the new model is clearly worse than the original on --valid, so it is not written. Lower --lm-weight"
        " or the boosts; or to have it all the same, run again with --allow-worse"
    )
