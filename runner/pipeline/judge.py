"""Scoring models on held-out speech with Vosk, and coming to a verdict."""

from collections import Counter, defaultdict
from collections.abc import Callable, Container, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import chain, filterfalse, groupby
from typing import NamedTuple

import numpy as np

from components.language.language_model import LanguageModel
from runner.cluster.stage import Notes
from runner.events import Notice
from runner.pipeline.survey import Surveyed
from runner.pipeline.workspace import Workspace
from runner.recognition.intervals import Rate, rate_with_interval
from runner.recognition.model_files import ModelFiles, total_size
from runner.recognition.scoring import ITEMS_TO_REPORT, Comparison, ErrorCounts, Scorer
from runner.recognition.transcription import recognise
from runner.recognition.verdict import Verdict
from runner.recognition.vosk_worker import Recognised
from storage.corpus.corpus import Corpus
from storage.corpus.splitting import HeldOutUnit, speaker_names
from storage.corpus.utterance import Utterance
from storage.errors import InputError
from storage.text.normaliser import Normaliser
from storage.text.tags import is_tag

_POOR_RATE = 50
_MIN_SPEAKERS_FOR_INTERVAL = 5  # the spread between fewer says next to nothing

# When each step is advised.
_MIN_UNKNOWN_WORD_SHARE = 1 / 3  # of the errors
_MIN_LEFT_OUT_SHARE = 0.15  # of the training utterances
_GOOD_RATE = 15  # per cent, below which the doubt is whether the score holds
_ENOUGH_WORDS = 300


class TimedScorer(Scorer):
    """Also adds up how long the recogniser took."""

    seconds = 0.0  # of audio
    cpu_seconds = 0.0

    def add_result(self, utterance: Utterance, result: Recognised) -> None:
        self.add(utterance.key, utterance.text or "", result.text)
        self.seconds += result.seconds
        self.cpu_seconds += result.cpu_seconds


def score_models(
    models: Mapping[str, ModelFiles],
    corpora: Sequence[Corpus],
    normaliser: Normaliser,
    text: str,
    work: Workspace,
) -> list[list[TimedScorer]]:
    """Recognise every corpus with every model. Returns, for each model, the scorer of each corpus.

    `models` are by their names in messages, and `text` says what the work is for.
    """
    utterances = Corpus(chain.from_iterable(corpora))
    scorers = [[TimedScorer(normaliser, keep_details=True) for _ in corpora] for _ in models]
    scorer_of_result = (
        scorer
        for model_scorers in scorers
        for scorer, corpus in zip(model_scorers, corpora, strict=True)
        for _ in range(len(corpus))
    )
    meter = work.start(text, len(utterances) * len(models))
    for count, (_, utterance, result) in enumerate(recognise(models, utterances, work.address), 1):
        if isinstance(result, InputError):
            raise result
        next(scorer_of_result).add_result(utterance, result)
        meter(count)
    return scorers


def score_model(files: ModelFiles, held_out: Corpus, normaliser: Normaliser, work: Workspace) -> TimedScorer:
    scorers = score_models(
        {"the new model": files}, [held_out], normaliser, "recognising the held-out audio", work
    )
    return scorers[0][0]


class Judgement(NamedTuple):
    verdict: Verdict
    details: Notes  # the user's words and speakers, which stay in the run's folder

    @property
    def notes(self) -> Notes:
        """All of it, as a section of run.json holds it."""
        return {"verdict": self.verdict.as_record(), "words": self.verdict.words, **self.details}

    @property
    def complaint(self) -> str | None:
        """Why the model should not be written, if it recognises next to nothing."""
        if not self.verdict.is_useless:
            return None
        words = f"{self.verdict.wer.value:.1f}% of the held-out words"
        fault = f"differs from the teacher in {words}" if self.verdict.is_agreement else f"gets {words} wrong"
        return (
            f"the model {fault}, and {self.verdict.cer.value:.1f}% of their letters, so it is not written."
            " To have it all the same, run again with --allow-worse"
        )

    def with_size_of(self, files: ModelFiles) -> "Judgement":
        return self._replace(verdict=replace(self.verdict, model_bytes=total_size(files)))

    def warn_if_poor(self, work: Workspace) -> None:
        lead = self.verdict.rates()[0]
        if self.verdict.leading_error_rate >= _POOR_RATE or self.verdict.is_useless:
            level = "low" if self.verdict.is_agreement else "high"
            work.listener(Notice(f"the {lead.name} is {level}: {lead.rate.value:.1f}%", fault="wer"))


def _errors_at(unknown: Container[str], comparison: Comparison) -> int:
    """Count the errors at unknown words, with the words that are inserted in the same run of errors."""
    count = 0
    for is_wrong, run in groupby(comparison.pairs, lambda pair: pair[0] != pair[1]):
        said = [word for word, _ in run]
        if is_wrong and any(word in unknown for word in said):
            count += sum(word in unknown or not word for word in said)
    return count


@dataclass(frozen=True, kw_only=True)
class Judge:
    """What is known of a run beside its errors."""

    held_out: Corpus
    unit: HeldOutUnit
    training: Surveyed | None  # None if the network is not trained here
    left_out_share: float  # of its utterances
    files: ModelFiles
    language_model: LanguageModel | None
    model_words: Container[str]  # that the graph can give
    can_pronounce: Callable[[str], bool]
    missing_words_path: str
    sentences_in_lm: int
    lm_source: str
    cut_utterances: int = 0  # of the held-out ones
    label_hours: dict[str, float] = field(default_factory=dict)  # as in the verdict

    def _teacher(self) -> str | None:
        corpora = [self.held_out, self.training.corpus] if self.training else [self.held_out]
        names = {str(part.teacher) for corpus in corpora for part in corpus[corpus.is_model_labelled()]}
        return ", ".join(sorted(names)) or None

    def _rates(self, scorer: Scorer) -> tuple[Rate, Rate]:
        """Return the WER and the CER. The intervals are over speakers, or if those are few, utterances."""
        groups = speaker_names(self.held_out) or []
        if len(set(groups)) < _MIN_SPEAKERS_FOR_INTERVAL:
            groups = list(self.held_out.keys())
        totals = defaultdict[str, ErrorCounts](ErrorCounts)
        for group, comparison in zip(groups, scorer.comparisons, strict=True):
            totals[group].add(comparison.counts)
        words = np.array([[total.word_errors, total.words] for total in totals.values()])
        letters = np.array([[total.character_errors, total.characters] for total in totals.values()])
        wer = rate_with_interval(words[:, 0], words[:, 1], scorer.counts.words)
        cer = rate_with_interval(letters[:, 0], letters[:, 1], scorer.counts.words)
        return wer, cer

    def _unknown_words(self, scorer: Scorer) -> tuple[Counter[str], int]:
        """Count the held-out words that the model lacks, and the errors that they make."""
        word_counts = Counter[str]()
        error_count = 0
        for comparison in scorer.comparisons:
            unknown = set()
            for word in comparison.transcript.split():
                if word not in self.model_words and (scored := scorer.normaliser.scoring_words(word)):
                    word_counts[word] += len(scored)
                    unknown.update(scored)
            error_count += _errors_at(unknown, comparison)
        return word_counts, error_count

    def _perplexity(self, scorer: Scorer) -> float | None:
        if not self.language_model:
            return None
        transcripts = (comparison.transcript.split() for comparison in scorer.comparisons)
        sentences = [list(filterfalse(is_tag, words)) for words in transcripts]
        return self.language_model.perplexity(sentences).value

    def _advice(self, verdict: Verdict, unknown: Counter[str]) -> str:
        """Name the one step that is most likely to help."""
        if verdict.is_agreement and not verdict.is_useless:
            return f"transcribe {_ENOUGH_WORDS} words or more of other audio, and give that as --valid"
        if verdict.unknown_word_errors > _MIN_UNKNOWN_WORD_SHARE * verdict.word_errors:
            unpronounced = sum(count for word, count in unknown.items() if not self.can_pronounce(word))
            if 2 * unpronounced > unknown.total():
                return f"give --lexicon the pronunciations of the words in {self.missing_words_path}"
            return (
                "give --lm much more text, of the kind that will be spoken, so that the model has its words"
            )
        if not self.training:
            return "`descant adapt` it to speech of the kind that it must recognise"
        hours = self.training.hours
        if self.left_out_share > _MIN_LEFT_OUT_SHARE:
            return f"mend the {self.left_out_share:.0%} of the utterances that left_out.txt lists"
        if verdict.is_useless:
            return (
                "check that the transcripts and any lexicon match the audio."
                f" If they do, bring more than these {hours:,.2f} hours"
            )
        if verdict.leading_error_rate < _GOOD_RATE:
            if not verdict.is_on_new_speakers:
                return "if others will use it, record some of them and score on that, as --valid"
            if verdict.words < _ENOUGH_WORDS:
                return f"score it on {_ENOUGH_WORDS} words or more, as --valid"
        return f"bring more than these {hours:,.2f} hours of speech, of the kind that it must recognise"

    def judge(self, scorer: TimedScorer, before: Scorer | None = None) -> Judgement:
        """Come to a verdict on a model's errors. `before` has those of a model that it was adapted from."""
        wer, cer = self._rates(scorer)
        wer_before, cer_before = self._rates(before) if before else (None, None)
        unknown, unknown_errors = self._unknown_words(scorer)
        speakers = set(speaker_names(self.held_out) or ())
        heard = set(speaker_names(self.training.corpus) or ()) if self.training else set()
        verdict = Verdict(
            wer=wer,
            cer=cer,
            wer_before=wer_before,
            cer_before=cer_before,
            leads_with_cer=scorer.leads_with_cer,
            words=scorer.counts.words,
            characters=scorer.counts.characters,
            utterances=len(self.held_out),
            held_out=self.unit.value,
            speakers=len(speakers) or None,
            heard_speakers=len(speakers & heard) if speakers and heard else None,
            word_errors=scorer.counts.word_errors,
            unknown_words=unknown.total(),
            unknown_word_errors=unknown_errors,
            sentences_in_lm=self.sentences_in_lm,
            lm_source=self.lm_source,
            cut_utterances=self.cut_utterances,
            labelled_utterances=int(self.held_out.is_model_labelled().sum()),
            teacher=self._teacher(),
            label_hours=self.label_hours,
            model_bytes=total_size(self.files),
            real_time_factor=scorer.cpu_seconds / scorer.seconds if scorer.seconds else None,
            perplexity=self._perplexity(scorer),
        )
        details = {
            "speakers": sorted(speakers)[:ITEMS_TO_REPORT],
            "unknown": [
                {"word": word, "count": count} for word, count in unknown.most_common(ITEMS_TO_REPORT)
            ],
            "worst": scorer.worst_utterances(),
            "confusions": scorer.commonest_confusions(),
        }
        return Judgement(replace(verdict, advice=self._advice(verdict, unknown)), details)
