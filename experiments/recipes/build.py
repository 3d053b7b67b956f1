"""`descant build`: from audio, and transcripts or a teacher, to a new Vosk model."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache, partial
from typing import Any

from components.language.ngram.text import Text
from experiments.recipes.build_inputs import BuildInputs, read_sources
from experiments.recipes.given_audio import GivenAudio
from experiments.recipes.options import PathName, check_not_empty, optional_path, training_flags
from experiments.recipes.word_flags import Paths, WordFlags
from experiments.session import Session, report_path
from runner.cluster.placement import find_device
from runner.events import Notice
from runner.pipeline import clean, features, judge, read, readings, survey, words
from runner.pipeline.align import Aligner, are_lattices_intact
from runner.pipeline.chain_folder import is_new_chain_folder_intact, make_new_chain_folder
from runner.pipeline.cut import cut_long_recordings
from runner.pipeline.cutting.faults import note_overlaps
from runner.pipeline.cutting.from_nothing import cut_from_nothing
from runner.pipeline.flat_start import train_flat_start
from runner.pipeline.label import Teaching, texts_for_language_model
from runner.pipeline.negatives import negative_utterances
from runner.pipeline.new_model import ModelMaker, check_network_fits
from runner.pipeline.presets import PRESETS, preset_for, with_output_dim
from runner.pipeline.publish import Publication, check_room
from runner.pipeline.self_training import choose_build, first_model_files
from runner.pipeline.split import survey_and_separate
from runner.pipeline.survey import Surveyed
from runner.pipeline.train import NETWORK, check_flags, new_model_settings
from runner.pipeline.usage import learn_pronunciations
from runner.pipeline.workspace import Workspace, open_workspace
from runner.recognition.delivery import LANG, VOSK
from runner.recognition.model_files import inside
from runner.recognition.scoring import scoring_normaliser
from runner.recognition.seen_sentences import SeenSentences
from runner.recognition.verdict import Verdict
from runner.runs.build_record import WORKSPACE, BuildRecord, build_identity, read_earlier_build
from runner.runs.identity import Identity, check_same
from runner.runs.run_folder import BUILD, is_trained, read_run
from runner.training.run import open_run_folder
from storage.corpus.corpus import Corpus
from storage.corpus.reading import CorpusSource
from storage.corpus.splitting import HeldOutUnit
from storage.errors import require
from storage.io.folder import Folder

_HELD_OUT_SHARE = 0.05
_LATTICE_BEAM = 4.0


@dataclass(frozen=True)
class BuildResult:
    model: str  # the Vosk model's folder
    # In per cent, on the held-out speech. If its text is model-labelled, there is only `agreement`.
    wer: float | None
    cer: float | None
    agreement: float | None  # with the teacher, by words
    words: int  # in the held-out speech
    verdict: Verdict
    report: str | None  # the path of report.html
    notes: list[str]  # what the command would have printed as notes and warnings


def build(
    audio: read.Sources,
    *,
    out: PathName,
    valid: CorpusSource | None = None,
    lexicon: PathName | None = None,
    lm: Paths | None = None,
    lm_weight: float | None = None,
    language: str | None = None,
    teacher: PathName | None = None,
    max_size: float | str | None = None,
    whole_graph: bool = False,
    noise: CorpusSource | None = None,
    negatives: CorpusSource | None = None,
    preset: str | None = None,
    network: PathName | None = None,
    tier: str | Sequence[str] = (),
    allow_commands: bool = False,
    verbose: bool = False,
    **settings: Any,
) -> BuildResult:
    """Do what `descant build` does. The keywords are its flags, with _ for -.

    `audio`, `valid`, `noise` and `negatives` are paths, or lists of `Utterance`. `audio` may also be a list
    of paths. With `verbose`, progress goes to stderr. The same call resumes a run. On a finished one, other
    words make only the graph again.
    """
    check_not_empty(out=out, valid=valid, noise=noise, negatives=negatives, network=network, teacher=teacher)
    word_flags = WordFlags.of(
        None, lexicon, lm, lm_weight, language, max_size, whole_graph, lm_may_stand_alone=True
    )
    require(lm_weight is None or word_flags.lm, "--lm-weight needs --lm")
    require(preset is None or preset in PRESETS, f"--preset takes {', '.join(PRESETS)}")
    require(not (preset and network), "give either --preset or --network")
    out = os.fspath(out)
    flags = training_flags(settings)
    given = check_flags(flags, out)
    folder = open_run_folder(out)
    earlier = read_earlier_build(folder)
    check_room(folder, BUILD)
    word_flags = replace(word_flags, language=word_flags.language or readings.recorded_language(folder))

    with Session(given, verbose=verbose) as session:

        @cache
        def open_work() -> Workspace:
            return session.enter_context(open_workspace(folder, WORKSPACE, given.address, listener))

        def build_first(training: Corpus, held_out: Corpus, first_out: str) -> str:
            untracked: dict[str, Any] = settings | {"tracking": False}
            with listener.making_way():
                return build(
                    training,
                    out=first_out,
                    valid=held_out,
                    lexicon=word_flags.lexicon,
                    lm=word_flags.lm,
                    lm_weight=lm_weight,
                    language=word_flags.language,
                    max_size=max_size,
                    whole_graph=whole_graph,
                    noise=noise_corpus,
                    negatives=negative_corpus,
                    preset=preset,
                    network=network,
                    verbose=verbose,
                    **untracked,
                ).model

        # 1. Read the lists, have any teacher label what lacks text, and cut any long recordings.
        listener = session.display
        reader = read.CorpusReader(allow_commands, listener, tier)
        dictionary = read.read_dictionary(word_flags.lexicon, earlier, folder, word_flags.language)
        teaching = Teaching(optional_path(teacher), word_flags.language, given, folder, open_work, listener)
        given_audio = GivenAudio.read(audio, valid, None, reader, teaching)
        noise_corpus = None if noise is None else reader.read(noise).by_recording()
        negative_corpus = None if negatives is None else reader.read(negatives).by_recording()
        xconfig = read.read_xconfig(os.fspath(network)) if network else None
        given_audio = given_audio.labelled(teaching)
        if teaching.language != word_flags.language:  # the teacher has told it, and has written numerals
            word_flags = replace(word_flags, language=teaching.language)
            dictionary = read.read_dictionary(word_flags.lexicon, earlier, folder, word_flags.language)
        if warning := dictionary.normaliser.language_warning:
            listener(Notice(warning))
        note_overlaps(given_audio.corpus, "They are trained on only if their transcripts fit", listener)
        cut = cut_long_recordings(
            given_audio.corpus, partial(cut_from_nothing, dictionary, flags), folder, open_work
        )

        # 2. Hold some speech out, check it against any run that this goes on with, and read the other text.
        split = read.split_for_judging(cut.corpus, given_audio.valid, _HELD_OUT_SHARE, folder)
        first_model = None
        if teaching.is_self:
            split, first_model = given_audio.self_labelled(split, build_first, teaching, folder, open_work())
        dictionary.normaliser.study(split.training.texts())
        identity = build_identity(
            split.training,
            flags,
            noises=noise_corpus,
            negatives=negative_corpus,
            xconfig=xconfig,
            preset=preset,
        )
        if earlier:
            check_same(identity, earlier.identity, folder)
            dictionary.check_phones(earlier.known_phones, "the model was trained without")
        held_out_words = words.normalised(split.held_out, dictionary.normaliser)
        words.check_held_out_has_words(held_out_words)
        seen = SeenSentences(held_out_words)
        sources = read_sources(word_flags, split.training, dictionary, seen, listener)

        # 3. Survey the audio, and see that none of the held-out speech is trained on.
        work = open_work()
        session.warm_up()
        noises = survey.survey(noise_corpus, "noise", work) if noise_corpus else None
        other_audio = survey.survey(negative_corpus, "negative", work) if negative_corpus else None
        training, held_out = survey_and_separate(split, folder, work, filter(None, [noises, other_audio]))
        inputs = BuildInputs(
            training,
            held_out.corpus,
            split.unit,
            cut.count_cut(held_out.corpus),
            noises,
            other_audio,
            dictionary,
            sources,
            word_flags,
            seen,
            teaching,
            first_model,
        )
        missing_words = inputs.pronounce_words(folder, listener)

        if not (earlier and is_trained(folder)):
            if not (earlier and _is_prepared(work, has_noise=bool(noises))):
                _prepare_training(inputs, xconfig, preset, identity, earlier, flags, folder, work)
            epochs = PRESETS[BuildRecord.read(folder).preset].epochs
            session.train(
                new_model_settings(flags, epochs=epochs, has_noise=bool(noises), out=out, work=work.folder)
            )

        session.show_run()
        run = read_run(folder)
        assert run
        scored_words = words.normalised(inputs.held_out, dictionary.normaliser)
        paths = [folder.url_of("final.mdl"), *word_flags.text_paths()]
        if first_model:
            paths += first_model_files(first_model).values()
        publication = Publication.of(
            folder, run, BUILD, paths, [scored_words], dictionary.words, word_flags.values(), len(sources)
        )
        if not publication.is_up_to_date(work):
            _make_model(inputs, missing_words, folder, publication, work, allow_worse=given.allow_worse)

    verdict = publication.verdict
    scores = verdict.scores()
    return BuildResult(
        model=folder.url_of(VOSK),
        wer=scores.get("valid_wer"),
        cer=scores.get("valid_cer"),
        agreement=scores.get("valid_agreement"),
        words=verdict.words,
        verdict=verdict,
        report=report_path(folder),
        notes=session.display.notes,
    )


def _is_prepared(work: Workspace, *, has_noise: bool) -> bool:
    """Tell whether a run that has begun can go on with what it had, whatever today's defaults would make."""
    return (
        work.folder.exists(NETWORK)
        and is_new_chain_folder_intact(work)
        and are_lattices_intact(work)
        and features.are_features_intact(work, has_noise=has_noise)
    )


def _prepare_training(
    inputs: BuildInputs,
    xconfig: str | None,
    preset: str | None,
    identity: Identity,
    earlier: BuildRecord | None,
    flags: Mapping[str, Any],
    folder: Folder,
    work: Workspace,
) -> None:
    machines = check_flags(flags, folder.url)
    trains_on_guesses = earlier.trains_on_guesses if earlier else True
    dictionary = inputs.dictionary if trains_on_guesses else inputs.dictionary.without_guesses()
    corpus, facts = inputs.training

    # 4. Leave out what is unusable.
    noise_spans = survey.audible_noises(inputs.noises) if inputs.noises else []
    left_out = clean.LeftOut(words.normalised(corpus, dictionary.normaliser), folder, work.listener)
    clean.drop_empty(left_out)
    clean.drop_inaudible(left_out, facts)
    readings.check_numbers(left_out, corpus, dictionary.normaliser, folder)
    clean.drop_unpronounceable(left_out, dictionary)
    usable = Surveyed(left_out.remaining(), facts)
    clean.check_enough_to_build(usable)
    hours = usable.hours
    negatives = negative_utterances(inputs.negatives, hours, work) if inputs.negatives else Corpus()

    # 5. Choose the phones, the sample rate and the network.
    inventory = words.take_inventory(
        [*usable.corpus, *negatives], dictionary, inputs.graph_words(), work.listener
    )
    choices = readings.OpenReadings(corpus, dictionary.normaliser)
    inventory = choices.with_their_words(inventory, dictionary)
    sample_rate = survey.choose_sample_rate(usable)
    device = find_device(machines, work.listener)
    preset = preset or (earlier.preset if earlier else preset_for(hours, device))
    if not xconfig:
        work.note(f"the network is the preset {preset}, for {hours:,.2f} hours of audio")
    xconfig = xconfig or PRESETS[preset].xconfig()
    check_network_fits(xconfig, inputs.word_flags.graph)

    # 6. Compute features, at three speeds.
    front_end = features.new_front_end(sample_rate, work)
    unsettled, unsettled_inventory = choices.as_single_words(usable.corpus, inventory)
    copies = features.training_copies(Corpus([*unsettled, *negatives], corpus.name))
    store = features.compute_features(copies, front_end, work)

    # 7. Train a first model, hear how numbers were read, leave out what it cannot fit, and align the rest.
    flat_start = train_flat_start(copies, store, unsettled_inventory, flags, work)
    aligner = Aligner(flat_start, inventory.lexicon, store, machines, work)
    choices.settle(left_out, aligner, folder)
    fitting = clean.drop_misfits(left_out, aligner.measure_misfits(left_out.remaining()))
    aligner.make_lattices(
        features.training_copies(Corpus([*fitting, *negatives], corpus.name)), _LATTICE_BEAM
    )
    learnt = learn_pronunciations(fitting, inventory, flat_start.hmms.model, work)

    # 8. Grow the tree, and make its denominator.
    pdf_count = make_new_chain_folder(store, flat_start.hmms.model, inventory, hours, work)

    # 9. Mix in the noise, and record what is to be trained.
    if noise_spans:
        features.compute_features(copies, front_end, work, noise_spans)
    work.folder.write(NETWORK, with_output_dim(xconfig, pdf_count).encode())
    BuildRecord(
        identity=identity,
        preset=preset,
        sample_rate=sample_rate,
        spells_by_letters=dictionary.spells_by_letters,
        text_rules=dictionary.text_rules,
        trains_on_guesses=trains_on_guesses,
        phones=inventory.phones,
        unseen_phones=sorted(inventory.unseen_phones),
        words=sorted(dictionary.words),
        learnt=learnt,
    ).write(folder)


def _make_model(
    inputs: BuildInputs,
    missing_words: str,
    folder: Folder,
    publication: Publication,
    work: Workspace,
    *,
    allow_worse: bool,
) -> None:
    training = inputs.training.corpus
    dictionary = inputs.dictionary
    normaliser = dictionary.normaliser

    # 10. Compile the graph.
    maker = ModelMaker(
        run_folder=folder,
        dictionary=dictionary,
        sources=inputs.sources,
        lm_weight=inputs.word_flags.lm_weight,
        keeps_lexicon=not inputs.word_flags.lm,
        has_negatives=bool(inputs.negatives),
        options=inputs.word_flags.graph,
    )
    texts = texts_for_language_model(training, folder)
    transcripts = words.normalised(readings.with_chosen_readings(texts, folder), normaliser)
    held_out_words = words.normalised(inputs.held_out, normaliser)
    has_transcripts = maker.lm_weight != 1
    if has_transcripts:
        inputs.seen_sentences.search_text(Text.of(utterance.words for utterance in transcripts))
    model = maker.make(transcripts, work)
    model_words = set(model.graph.lang.words)

    # 11. Judge it in Vosk, against any first model too.
    scoring = scoring_normaliser(model_words, inputs.word_flags.language)
    of_model = judge.Judge(
        held_out=inputs.held_out,
        unit=inputs.held_out_unit,
        cut_utterances=inputs.cut_held_out,
        training=inputs.training,
        left_out_share=clean.left_out_share(training, folder),
        label_hours=inputs.teaching.hours(inputs.training),
        files=model.files,
        language_model=model.graph.language_model,
        model_words=model_words,
        can_pronounce=lambda word: not dictionary.lacks(word),
        missing_words_path=missing_words,
        sentences_in_lm=inputs.seen_sentences.count(held_out_words),
        lm_source="--lm or the training transcripts" if inputs.word_flags.lm else "the training transcripts",
    )
    judgement = of_model.judge(judge.score_model(model.files, inputs.held_out, scoring, work))
    vosk_files = model.files
    if inputs.first_model:
        vosk_files, judgement = choose_build(inputs.first_model, judgement, of_model, scoring, work)
    if judgement.complaint and not allow_worse:
        publication.reject(judgement.complaint, judgement.notes, judgement.verdict.scores())
    judgement.warn_if_poor(work)
    is_given = inputs.held_out_unit is HeldOutUnit.GIVEN
    if has_transcripts and not is_given and not judgement.verdict.is_first_model:
        # The held-out sentences have served, and their words are wanted.
        model = maker.make(Corpus([*transcripts, *held_out_words], training.name), work.silenced())
        vosk_files = model.files
        judgement = judgement.with_size_of(vosk_files)

    # 12. Publish it.
    files = inside(VOSK, vosk_files) | inside(LANG, model.lang_files())
    publication.publish(files, judgement.notes, judgement.verdict.scores(), work)
