"""`descant build`: from audio and transcripts to a new Vosk model."""

import os
from dataclasses import dataclass
from functools import partial
from itertools import chain
from typing import Any

from experiments.recipes.options import BUILD_FLAGS, PathName, check_not_empty, optional_path, training_flags
from experiments.session import Session, report_path
from runner.cluster.placement import find_device
from runner.pipeline import clean, features, graph, judge, read, survey, words
from runner.pipeline.align import Aligner
from runner.pipeline.chain_folder import make_new_chain_folder
from runner.pipeline.flat_start import train_flat_start
from runner.pipeline.presets import PRESETS, preset_for, read_xconfig, with_output_dim
from runner.pipeline.publish import LANG, VOSK, Publication, inside
from runner.pipeline.train import check_flags, new_model_settings
from runner.pipeline.workspace import open_workspace
from runner.recognition.scoring import scoring_normaliser
from runner.runs.build_record import WORKSPACE, BuildRecord, build_identity, read_earlier_build
from runner.runs.run_folder import is_trained, read_run
from runner.training.run import open_run_folder
from storage.corpus.reading import CorpusSource
from storage.errors import require

_HELD_OUT_SHARE = 0.05
_LATTICE_BEAM = 4.0


@dataclass(frozen=True)
class BuildResult:
    model: str  # the Vosk model's folder
    wer: float  # in per cent, on the held-out speech, like the next
    cer: float
    words: int  # in the held-out speech
    report: str | None  # the path of report.html
    notes: list[str]  # what the command would have printed as notes and warnings


def build(
    audio: CorpusSource,
    *,
    out: PathName,
    valid: CorpusSource | None = None,
    lexicon: PathName | None = None,
    lm: PathName | None = None,
    noise: CorpusSource | None = None,
    preset: str | None = None,
    network: PathName | None = None,
    allow_commands: bool = False,
    verbose: bool = False,
    **settings: Any,
) -> BuildResult:
    """Do what `descant build` does. The keywords are its flags, with _ for -.

    `audio`, `valid` and `noise` are paths, or lists of `Utterance`. With `verbose`, progress goes to stderr.
    The same call resumes a run. On a finished one, another `lexicon` or `lm` makes only the graph again.
    """
    check_not_empty(out=out, valid=valid, lexicon=lexicon, lm=lm, noise=noise, network=network)
    require(preset is None or preset in PRESETS, f"--preset takes {', '.join(PRESETS)}")
    require(not (preset and network), "give either --preset or --network")
    out = os.fspath(out)
    lm = optional_path(lm)
    flags = training_flags(settings, BUILD_FLAGS)
    given = check_flags(flags, out)
    folder = open_run_folder(out)
    earlier = read_earlier_build(folder)

    with Session(given, verbose=verbose) as session:
        # 1. Read all the text, and check it against any run that this goes on with.
        dictionary = read.read_dictionary(optional_path(lexicon), earlier, folder)
        normaliser = dictionary.normaliser
        reader = read.CorpusReader(allow_commands, session.display)
        training, held_out = reader.read_split(audio, valid, _HELD_OUT_SHARE)
        noises = None if noise is None else reader.read(noise).by_recording()
        xconfig = read_xconfig(os.fspath(network)) if network else None
        identity = partial(
            build_identity, training, noises, xconfig, preset, flags
        )  # slow for a large corpus
        if earlier:
            earlier.check_same(identity(), folder)
        words.check_held_out_has_words(held_out, normaliser)
        word_counts = words.count_words([training, held_out], normaliser)
        given_lm = read.read_language_model(lm, dictionary, session.display) if lm else None
        lm_words = given_lm.word_counts if given_lm else {}
        word_counts.update(lm_words)
        has_network = earlier is not None and is_trained(folder)
        if earlier and has_network:
            dictionary.check_phones(earlier.known_phones, "the model was trained without")

        work = session.enter_context(open_workspace(folder, WORKSPACE, given.address, session.display))
        words.list_unpronounced_words(word_counts, dictionary, folder, work.listener)
        held_out_words = words.normalised(held_out, normaliser)

        if not has_network:
            # 2. Survey the audio, and leave out what is unusable.
            session.warm_up()
            survey.survey(held_out, "held-out", work)
            noise_spans = survey.audible_noises(noises, work) if noises else []
            facts = survey.survey(training, "training", work)
            left_out = clean.LeftOut(words.normalised(training, normaliser), folder, work.listener)
            usable = clean.drop_unusable(left_out, facts, dictionary)
            usable_facts = [facts[utterance.key] for utterance in usable]
            hours = sum(fact.seconds for fact in usable_facts) / 3600

            # 3. Choose the phones, the sample rate and the network.
            other_words = chain(words.count_words([held_out], normaliser), lm_words)
            inventory = words.take_inventory(usable, dictionary, other_words, work.listener)
            sample_rate = survey.choose_sample_rate(usable_facts)
            device = find_device(given, work.listener)
            preset = preset or (earlier.preset if earlier else preset_for(hours, device))
            if not xconfig:
                work.note(f"the network is the preset {preset}, for {hours:,.2f} hours of audio")

            # 4. Compute features, at three speeds.
            front_end = features.new_front_end(sample_rate, work)
            copies = features.training_copies(usable)
            store = features.compute_features(copies, front_end, work)

            # 5. Train a first model, leave out the transcripts that it cannot fit, and align the rest.
            first_model = train_flat_start(copies, store, inventory, flags, work)
            aligner = Aligner(first_model, inventory.lexicon, store, given, work)
            fitting = clean.drop_misfits(left_out, aligner.measure_misfits(usable))
            aligner.make_lattices(features.training_copies(fitting), _LATTICE_BEAM)

            # 6. Grow the tree, and make its denominator.
            pdf_count = make_new_chain_folder(store, first_model.hmms.model, inventory, hours, work)

            # 7. Train.
            if noise_spans:
                features.compute_features(copies, front_end, work, noise_spans)
            BuildRecord(
                identity=identity(),
                preset=preset,
                sample_rate=sample_rate,
                spells_by_letters=dictionary.spells_by_letters,
                phones=inventory.phones,
                unseen_phones=sorted(inventory.unseen_phones),
                words=sorted(dictionary.words),
            ).write(folder)
            xconfig = with_output_dim(xconfig or PRESETS[preset].xconfig(), pdf_count)
            epochs = PRESETS[preset].epochs
            del facts, usable_facts, left_out, copies, aligner  # training may last for days
            session.train(
                new_model_settings(
                    xconfig, flags, epochs=epochs, has_noise=bool(noises), out=out, work=work.folder
                )
            )

        run = read_run(folder)
        assert run
        publication = Publication.of_build(folder, run, dictionary, lm, held_out_words)
        if publication.finished():
            work.note(f"{folder / VOSK} is up to date")
        else:
            # 8. Compile the graph.
            language_model = given_lm or graph.transcripts_language_model([training], dictionary)
            model = graph.make_new_model(folder, dictionary, language_model, work, add_all_words=not lm)

            # 9. Judge it, in Vosk.
            scorer = judge.score_model(model.files, held_out, scoring_normaliser(model.lang.words), work)
            if not given.allow_worse:
                judge.check_usable(scorer.counts)
            judge.warn_if_poor(scorer.counts, held_out_words, language_model.word_counts, work.listener)
            if not lm and valid is None:  # the held-out sentences have served, and their words are wanted
                language_model = graph.transcripts_language_model([training, held_out], dictionary)
                model = graph.make_new_model(
                    folder, dictionary, language_model, work.silenced(), add_all_words=True
                )

            # 10. Publish it.
            files = inside(VOSK, model.files) | inside(LANG, model.lang_files())
            scores = {"valid_wer": scorer.counts.wer, "valid_cer": scorer.counts.cer}
            publication.publish(files, scorer.details(), scores, work)
        session.show_run()

    return BuildResult(
        model=folder.url_of(VOSK),
        wer=run["result"]["valid_wer"],
        cer=run["result"]["valid_cer"],
        words=run["build"]["words"],
        report=report_path(folder),
        notes=session.display.notes,
    )
