"""`descant check`: from a corpus to what it holds, what is wrong with it, and what to record next."""

import tempfile
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from experiments.progress import Display
from experiments.recipes.options import PathName, check_not_empty, optional_path
from runner.events import Notice, StageStarted
from runner.pipeline import read, survey, words
from runner.pipeline.findings import advice, characters, duplicates, phones, sound, transcripts
from runner.pipeline.findings.finding import Finding
from runner.pipeline.findings.totals import Totals, add_up
from runner.pipeline.workspace import open_workspace
from storage.corpus.reading import CorpusSource
from storage.io.locations import open_folder


@dataclass(frozen=True, kw_only=True)
class CheckResult(Totals):
    utterances: int  # whether they can be read or not
    words: int  # in the transcripts
    distinct_words: int
    phone_counts: dict[str, int]  # of the spoken words that have each phone or letter, the rarest first
    findings: list[Finding]  # those that have cases
    advice: list[str]  # what to record next, the most useful first
    notes: list[str]  # what the command would have printed as notes and warnings


def check(
    audio: CorpusSource | Iterable[PathName],
    *,
    lexicon: PathName | None = None,
    language: str | None = None,
    address: str | None = None,
    tier: str | Sequence[str] = (),
    allow_commands: bool = False,
    verbose: bool = False,
) -> CheckResult:
    """Do what `descant check --json` does. The keywords are its flags, with _ for -.

    `audio` is a path, a list of paths, or a list of `Utterance`. With `verbose`, progress goes to stderr.
    """
    check_not_empty(lexicon=lexicon, language=language)
    with Display(verbose) as listener, tempfile.TemporaryDirectory(prefix="descant-check-") as temporary:
        # 1. Read the lists and the lexicon, as a new build would.
        folder = open_folder(temporary)
        reader = read.CorpusReader(allow_commands, listener, tier)
        corpus = read.joined(list(map(reader.read, read.as_sources(audio)))).by_recording()
        dictionary = read.read_dictionary(optional_path(lexicon), None, folder, language)
        normaliser = dictionary.normaliser
        if warning := normaliser.language_warning:
            listener(Notice(warning))
        normaliser.study(corpus.texts())

        # 2. Survey the audio. Only this process writes in the workspace, so a cluster need not see it.
        with open_workspace(folder, "check", address, listener) as work:
            typed, faults = survey.survey_readable(corpus, "given", work, with_levels=True)
        readable = typed._replace(corpus=words.normalised(typed.corpus, normaliser))

        # 3. Add it up, and look for faults.
        listener(StageStarted("checking the transcripts, and looking for duplicates"))
        totals = add_up(readable)
        word_counts = words.count_words([corpus], normaliser)
        coverage = phones.measure_coverage(word_counts, dictionary)
        findings = [
            sound.find_unreadable(corpus, faults),
            *transcripts.find_untranscribed(words.normalised(corpus, normaliser)),
            *sound.find_level_faults(readable),
            *duplicates.find_duplicates(readable),
            *transcripts.find_wrong_lengths(readable),
            *characters.find_odd_characters(corpus),
            *transcripts.find_unpronounced(word_counts, dictionary),
            *phones.find_rare_phones(coverage),
        ]

    return CheckResult(
        **vars(totals),
        utterances=len(corpus),
        words=word_counts.total(),
        distinct_words=len(word_counts),
        phone_counts=coverage.counts,
        findings=[finding for finding in findings if finding.cases],
        advice=advice.what_to_record(totals, coverage),
        notes=listener.notes,
    )
