"""`descant adapt`: from a Vosk model and audio, with transcripts or a teacher, to a better Vosk model."""

import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, replace
from functools import cache
from typing import Any, NamedTuple

from components.formats.files import load_model
from components.formats.model_folder import ModelFolder
from components.language.lexicon import Lexicon
from components.language.lexicon_file import read_lexicon_lines
from experiments.recipes.given_audio import GivenAudio
from experiments.recipes.options import (
    DEFAULT_STRENGTH,
    PathName,
    check_not_empty,
    optional_path,
    training_flags,
)
from experiments.recipes.word_flags import Paths, WordFlags
from experiments.session import Session, report_path
from runner.cluster.digests import content_digest
from runner.events import Notice
from runner.pipeline import clean, features, judge, mix, new_words, read, readings, survey, words
from runner.pipeline.align import Aligner
from runner.pipeline.chain_folder import make_adapted_chain_folder
from runner.pipeline.changed_model import change_graph, check_graph_can_change
from runner.pipeline.cut import cut_long_recordings
from runner.pipeline.cutting.cutter import Cut
from runner.pipeline.cutting.faults import note_overlaps
from runner.pipeline.cutting.scripts import read_scripts
from runner.pipeline.cutting.with_model import cut_with_model
from runner.pipeline.label import Teaching
from runner.pipeline.network_tasks import AlignmentModel
from runner.pipeline.publish import Publication, RejectionError, check_apart, check_room
from runner.pipeline.self_training import choose_adaptation, first_model_files
from runner.pipeline.split import survey_and_separate, without_copies_of
from runner.pipeline.survey import Surveyed
from runner.pipeline.train import adaptation_settings, check_flags
from runner.pipeline.workspace import Workspace, open_workspace
from runner.recognition.base_model import BaseModel
from runner.recognition.delivery import VOSK
from runner.recognition.model_files import ModelFiles, inside
from runner.recognition.scoring import scoring_normaliser
from runner.recognition.seen_sentences import SeenSentences
from runner.recognition.verdict import Verdict, agreement
from runner.runs.audio_record import AudioRecord, began_unchecked
from runner.runs.identity import (
    check_same,
    read_adaptation_identity,
    training_identity,
    transcripts_digest,
    write_adaptation_identity,
)
from runner.runs.listings import LEFT_OUT
from runner.runs.run_folder import ADAPTATION, is_trained, read_run
from runner.training.run import open_run_folder
from storage.corpus.corpus import Corpus
from storage.corpus.reading import CorpusSource
from storage.corpus.splitting import HeldOutUnit, Split, shuffled
from storage.errors import InputError, require
from storage.io.folder import Folder
from storage.text.normaliser import Normaliser

_HELD_OUT_SHARE = 0.1
_LATTICE_BEAM = 6.0


@dataclass(frozen=True)
class AdaptResult:
    model: str  # the new Vosk model's folder
    wer: float | None  # in per cent, on the held-out speech, like the next five
    cer: float | None
    wer_before: float | None
    cer_before: float | None
    agreement: float | None  # with the teacher, in place of those four if the text is model-labelled
    agreement_before: float | None
    words: int  # in the held-out speech
    keep_wer: float | None  # on the held-out part of `keep`, like the next three
    keep_wer_before: float | None
    keep_agreement: float | None
    keep_agreement_before: float | None
    share: float  # of the adapted network in its mixture with the original
    verdict: Verdict
    report: str | None  # the path of report.html
    notes: list[str]  # what the command would have printed as notes and warnings


class _Speech(NamedTuple):
    """Transcripts here are as they were typed."""

    training: Surveyed
    held_out: Surveyed
    general: Split  # of --keep


def adapt(
    model: PathName,
    audio: read.Sources,
    *,
    out: PathName,
    valid: CorpusSource | None = None,
    keep: CorpusSource | None = None,
    add: Paths | Mapping[str, float] | None = None,
    lexicon: PathName | None = None,
    lm: Paths | None = None,
    lm_weight: float | None = None,
    language: str | None = None,
    teacher: PathName | None = None,
    max_size: float | str | None = None,
    whole_graph: bool = False,
    strength: float = DEFAULT_STRENGTH,
    tier: str | Sequence[str] = (),
    allow_commands: bool = False,
    verbose: bool = False,
    **settings: Any,
) -> AdaptResult:
    """Do what `descant adapt` does. The keywords are its flags, with _ for -.

    `audio`, `valid` and `keep` are paths, or lists of `Utterance`. `audio` may also be a list of paths.
    With `verbose`, progress goes to stderr. The same call resumes a run. On a finished one, other words make
    only the graph again.
    """
    require(0 < strength <= 1, "--strength must be above 0, and at most 1")
    check_not_empty(out=out, valid=valid, keep=keep, teacher=teacher)
    word_flags = WordFlags.of(add, lexicon, lm, lm_weight, language, max_size, whole_graph)
    model = os.fspath(model)
    out = os.fspath(out)
    base_folder = ModelFolder.for_vosk(model)
    flags = training_flags(settings)
    given = check_flags(flags, out)
    folder = open_run_folder(out)
    check_apart(folder, base_folder.vosk_layout.folder)
    check_room(folder, ADAPTATION)
    word_flags = replace(word_flags, language=word_flags.language or readings.recorded_language(folder))

    with Session(given, verbose=verbose) as session:

        @cache
        def open_work() -> Workspace:
            return session.enter_context(open_workspace(folder, "adaptation", given.address, listener))

        def cut_long(long: Surveyed, short: Corpus, work: Workspace) -> list[Cut]:
            scripts = read_scripts(long, new.normaliser)
            return cut_with_model(
                base,
                new,
                scripts,
                long.corpus.name,
                machines=given,
                listing_folder=work.folder,
                inputs=[],
                work=work,
            )

        def adapt_first(training: Corpus, held_out: Corpus, first_out: str) -> str:
            untracked: dict[str, Any] = settings | {"tracking": False}
            try:
                with listener.making_way():
                    return adapt(
                        model,
                        training,
                        out=first_out,
                        valid=held_out,
                        keep=given_audio.keep,
                        add=word_flags.add,
                        lexicon=word_flags.lexicon,
                        lm=word_flags.lm,
                        lm_weight=lm_weight,
                        language=word_flags.language,
                        max_size=max_size,
                        whole_graph=whole_graph,
                        strength=strength,
                        verbose=verbose,
                        **untracked,
                    ).model
            except RejectionError:
                listener(
                    Notice("the transcripts alone make no better model, so the original labels the rest")
                )
                return model

        # 1. Read the lists and the model, label what lacks text, cut long recordings, and hold speech out.
        listener = session.display
        reader = read.CorpusReader(allow_commands, listener, tier)
        teaching = Teaching(optional_path(teacher), word_flags.language, given, folder, open_work, listener)
        given_audio = GivenAudio.read(audio, valid, keep, reader, teaching)
        lexicon_lines = read_lexicon_lines(word_flags.lexicon) if word_flags.lexicon else []
        base = BaseModel.read(base_folder, listener)
        has_new_graph = word_flags.asks_for_graph
        if has_new_graph:
            check_graph_can_change(base)
        new = new_words.read_listed_words(base, lexicon_lines, word_flags.add, word_flags.language, listener)
        given_audio.check_for_adapting(teaching, model)
        given_audio = given_audio.labelled(teaching)
        if teaching.language != word_flags.language:  # the teacher has told it, and has written numerals
            word_flags = replace(word_flags, language=teaching.language)
            new = new_words.read_listed_words(
                base, lexicon_lines, word_flags.add, teaching.language, listener
            )
        note_overlaps(given_audio.corpus, "They are trained on only if their transcripts fit", listener)
        cut = cut_long_recordings(given_audio.corpus, cut_long, folder, open_work)
        split = read.split_for_judging(cut.corpus, given_audio.valid, _HELD_OUT_SHARE, folder)
        first_model = None
        if teaching.is_self:
            split, labeller = given_audio.self_labelled(split, adapt_first, teaching, folder, open_work())
            first_model = None if labeller == model else labeller
        general = Split(Corpus(), Corpus(), HeldOutUnit.GIVEN)
        if given_audio.keep:
            keep_corpus = cut_long_recordings(
                given_audio.keep, cut_long, folder, open_work, "long_recordings_keep"
            ).corpus
            general = read.split_for_judging(keep_corpus, None, _HELD_OUT_SHARE, folder)
        identity = training_identity(split.training, flags) | {
            "VOSK_MODEL": content_digest(base_folder.path),
            "--keep": transcripts_digest(general.training) if keep is not None else None,
            "--strength": str(float(strength)),
        }
        earlier = read_adaptation_identity(folder) if is_trained(folder) else None
        if earlier:
            check_same(identity, earlier, folder)

        # 2. Read any new text, and put the transcripts in the model's words.
        words.check_held_out_has_words(words.normalised(split.held_out, new.normaliser))
        seen = SeenSentences(words.normalised(split.held_out, new.normaliser))
        work = open_work()
        session.warm_up()
        if has_new_graph:
            paths = word_flags.paths()
            new = new_words.with_texts_and_guesses(new, base, word_flags.lm, seen, folder, paths, listener)
        normaliser = new.normaliser
        corpora = [split.training, general.training, split.held_out, general.held_out]
        word_counts = words.count_words(corpora, normaliser)
        missing_words = words.list_unknown_words(
            word_counts + new.word_counts(), normaliser, work.folder, listener
        )

        # 3. Survey the audio, and see that none of the held-out speech is trained on.
        is_unverified = is_trained(folder) and not earlier  # it is older than the record of its identity
        with _verifying(folder) if is_unverified else nullcontext():
            training, held_out = survey_and_separate(split, folder, work)
            speech = _Speech(training, held_out, general)

            def train(lexicon: Lexicon, its_normaliser: Normaliser) -> None:
                frames = _prepare_training(speech, base, lexicon, its_normaliser, flags, folder, work)
                network = base.model.network
                settings = adaptation_settings(
                    model, network, flags, frames=frames, strength=strength, out=out, work=work.folder
                )
                session.train(settings)
                write_adaptation_identity(identity, folder)

            try:
                if not earlier:
                    train(new.spoken_lexicon(base.graph.lexicon, word_counts), normaliser)
            except InputError:
                if not (is_unverified and has_new_graph):
                    raise
                original = base.graph.lexicon  # it may have been trained without the new words
                train(original, Normaliser(original.pronunciations, language=word_flags.language))
        held_out_words = words.normalised(held_out.corpus, normaliser)

        session.show_run()
        run = read_run(folder)
        assert run
        paths = [folder.url_of("final.mdl"), *base.files.values(), *word_flags.paths()]
        if first_model:
            paths += first_model_files(first_model).values()
        scored = [held_out_words, words.normalised(general.held_out, normaliser)]
        publication = Publication.of(
            folder, run, ADAPTATION, paths, scored, word_flags.values(), float(strength)
        )
        if not publication.is_up_to_date(work):
            # 8. Compile a new graph, if there are new words or sentences.
            files: ModelFiles = base.files
            language_model = None
            final_words = set(base.graph.files.words.values())
            model_words = set(base.graph.lexicon.pronunciations)
            if has_new_graph:
                files, graph = change_graph(base, new, word_flags.lm_weight, word_flags.graph, work)
                language_model = graph.language_model
                final_words = model_words = set(graph.lang.words)

            # 9. Score the original and its mixtures with the trained network, by the new model's words.
            judged_by = mix.HeldOut(
                held_out.corpus, general.held_out, scoring_normaliser(final_words, word_flags.language)
            )
            (before,) = judged_by.score({model: base.files}, "scoring the original", work)
            adapted = load_model(folder.url_of("final.mdl")).network.weights
            shares = mix.shares_to_try(strength, has_new_graph=has_new_graph)
            best = mix.choose_mixture(
                base, files, adapted, shares, judged_by, before.score, work, may_tie=has_new_graph
            )

            # 10. Judge the best, and publish it.
            of_model = judge.Judge(
                held_out=held_out.corpus,
                unit=split.unit,
                cut_utterances=cut.count_cut(held_out.corpus),
                training=training,
                left_out_share=clean.left_out_share(training.corpus, folder),
                label_hours=teaching.hours(training),
                files=best.trial.files,
                language_model=language_model,
                model_words=model_words,
                can_pronounce=normaliser.__contains__,
                missing_words_path=missing_words,
                sentences_in_lm=seen.count(held_out_words),
                lm_source="--lm",
            )
            if first_model:
                best, judgement = choose_adaptation(
                    first_model, best, before, of_model, judged_by, folder, work
                )
            else:
                judgement = of_model.judge(best.trial.scorer, before.scorer)
            _publish(best, before, judgement, judged_by, publication, work, allow_worse=given.allow_worse)

    verdict = publication.verdict
    result = run["result"]
    return AdaptResult(
        model=folder.url_of(VOSK),
        wer=result.get("valid_wer"),
        cer=result.get("valid_cer"),
        wer_before=result.get("valid_wer_before"),
        cer_before=result.get("valid_cer_before"),
        agreement=result.get("valid_agreement"),
        agreement_before=result.get("valid_agreement_before"),
        words=verdict.words,
        keep_wer=result.get("valid_keep_wer"),
        keep_wer_before=result.get("valid_keep_wer_before"),
        keep_agreement=result.get("valid_keep_agreement"),
        keep_agreement_before=result.get("valid_keep_agreement_before"),
        share=publication.notes["share"],
        verdict=verdict,
        report=report_path(folder),
        notes=session.display.notes,
    )


@contextmanager
def _verifying(folder: Folder) -> Iterator[None]:
    """Surround the check of a finished run, which prepares its training again and finds the same inputs."""
    had_audio_record = AudioRecord.read(folder) is not None
    try:
        yield
    except InputError as error:
        if not had_audio_record:
            AudioRecord.delete(folder)
        raise InputError(
            f"{str(error).partition('; restore it')[0]}. To change a finished run's words, run the command"
            " that made it once more, and then this one; or choose another --out"
        ) from None


def _prepare_training(
    speech: _Speech,
    base: BaseModel,
    lexicon: Lexicon,
    normaliser: Normaliser,
    flags: Mapping[str, Any],
    folder: Folder,
    work: Workspace,
) -> int:
    """Make the features, the lattices and the denominator. Returns how many frames there are."""
    checks_audio = not began_unchecked(folder)

    # 4. Leave out what is unusable, and take enough of the general speech.
    known = clean.KnownWords(normaliser)
    transcribed = words.normalised(speech.training.corpus, normaliser)
    left_out = clean.LeftOut(transcribed, folder, work.listener, must_keep_half=checks_audio)
    clean.drop_empty(left_out)
    if checks_audio:
        clean.drop_inaudible(left_out, speech.training.facts)
    readings.check_numbers(left_out, speech.training.corpus, normaliser, folder)
    known.drop_others(left_out)
    usable = known.rewritten(left_out.remaining())
    general = words.normalised(shuffled(speech.general.training), normaliser).where(known.can_align)
    general = readings.with_readable_numbers(general, normaliser, folder)
    require(
        general or not speech.general.training, f"the model lacks too many of the words of {general.name}"
    )
    general = features.general_share(known.rewritten(general), usable)
    general_left_out = None
    if general and checks_audio:
        general_left_out = _check_general(general, speech, folder, work)
        general = general_left_out.remaining()

    # 5. Compute features as Vosk does, at three speeds.
    store = features.compute_features(features.training_copies(usable, general), base.front_end, work)

    # 6. With the original, hear how numbers were read, leave out what it cannot fit, and align the rest.
    aligner = Aligner(AlignmentModel.of(base), lexicon, store, check_flags(flags, folder.url), work)
    readings.OpenReadings(speech.training.corpus, normaliser).settle(
        left_out, aligner, folder, known.unknown_word
    )
    usable = known.rewritten(left_out.remaining())
    if checks_audio:
        usable = known.rewritten(clean.drop_misfits(left_out, aligner.measure_misfits(usable)))
    if general_left_out:
        choices = readings.OpenReadings(speech.general.training, normaliser)
        choices.settle(general_left_out, aligner, None, known.unknown_word)
        misfits = aligner.measure_misfits(known.rewritten(general_left_out.remaining()), "keep")
        general = known.rewritten(clean.drop_misfits(general_left_out, misfits))
    aligner.make_lattices(features.training_copies(usable, general), _LATTICE_BEAM)

    # 7. Make the denominator.
    make_adapted_chain_folder(base.hmms, base.graph, lexicon, work)
    return int(store.rows.sum())


def _check_general(general: Corpus, speech: _Speech, folder: Folder, work: Workspace) -> clean.LeftOut:
    """Survey the part of --keep that is to be trained on, and leave out what is unusable or held out."""
    surveyed = survey.survey(general, "keep", work)
    for held_out in speech.held_out, survey.survey(speech.general.held_out, "held-out keep", work):
        surveyed = without_copies_of(held_out, surveyed, work)
    left_out = clean.LeftOut(surveyed.corpus, folder, work.listener, name=f"{LEFT_OUT}_keep")
    clean.drop_inaudible(left_out, surveyed.facts)
    return left_out


def _publish(
    best: mix.Mixture,
    before: mix.Trial,
    judgement: judge.Judgement,
    judged_by: mix.HeldOut,
    publication: Publication,
    work: Workspace,
    *,
    allow_worse: bool,
) -> None:
    notes = {"share": best.share, **judgement.notes}
    scores = judgement.verdict.scores()
    if judged_by.general.is_model_labelled().any():
        scores["valid_keep_agreement_before"] = agreement(before.score.general.wer)
        scores["valid_keep_agreement"] = agreement(best.trial.score.general.wer)
    elif before.score.general.words:
        scores["valid_keep_wer_before"] = before.score.general.wer
        scores["valid_keep_wer"] = best.trial.score.general.wer
    if not best.beats_original:
        publication.reject("nothing beats the original, so no model is written", notes, scores)
    if judgement.complaint and not allow_worse:
        publication.reject(judgement.complaint, notes, scores)
    judgement.warn_if_poor(work)
    publication.publish(inside(VOSK, best.trial.files), notes, scores, work)
