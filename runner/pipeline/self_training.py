"""Choosing between the two models of `--teacher self`, by the held-out speech. A tie goes to the first."""

from dataclasses import replace

from components.formats.model_folder import ModelFolder
from runner.pipeline import mix
from runner.pipeline.judge import Judge, Judgement, TimedScorer, score_models
from runner.pipeline.survey import Surveyed
from runner.pipeline.workspace import Workspace
from runner.recognition.model_files import ModelFiles, files_in
from runner.recognition.scoring import Scorer
from runner.runs.run_folder import ADAPTATION, read_run
from runner.teachers.finding import SELF
from storage.io.folder import Folder
from storage.io.locations import open_folder
from storage.text.normaliser import Normaliser

FIRST = "first"  # in a run's folder: the run that learns from the transcripts alone

_SCORING = "scoring the first model"


def first_model_files(first_model: str) -> dict[str, str]:
    return files_in(open_folder(first_model))


def _judge_first(first_model: str, scorer: TimedScorer, judge: Judge, before: Scorer | None) -> Judgement:
    """`judge` is that of the second model."""
    assert judge.training
    transcribed = judge.training.corpus.where(lambda utterance: utterance.teacher != SELF)
    return replace(
        judge,
        training=Surveyed(transcribed, judge.training.facts),
        left_out_share=0.0,
        label_hours={},
        files=first_model_files(first_model),
        language_model=None,
        model_words=set(ModelFolder.for_vosk(first_model).vosk_layout.word_symbols().values()),
    ).judge(scorer, before)


def _leading_rate(scorer: Scorer, second: Judgement) -> float:
    return scorer.counts.cer if second.verdict.leads_with_cer else scorer.counts.wer


def _with_both_rates(chosen: Judgement, first_scorer: Scorer, second: Judgement) -> Judgement:
    verdict = replace(
        chosen.verdict,
        first_model_rate=_leading_rate(first_scorer, second),
        second_model_rate=second.verdict.leading_error_rate,
        is_first_model=chosen is not second,
    )
    return chosen._replace(verdict=verdict)


def choose_build(
    first_model: str, second: Judgement, judge: Judge, normaliser: Normaliser, work: Workspace
) -> tuple[ModelFiles, Judgement]:
    """Return the files of the better model, and its judgement. `judge` and `normaliser` made the `second`."""
    files = first_model_files(first_model)
    ((scorer,),) = score_models({first_model: files}, [judge.held_out], normaliser, _SCORING, work)
    if second.verdict.leading_error_rate < _leading_rate(scorer, second):
        return judge.files, _with_both_rates(second, scorer, second)
    return files, _with_both_rates(_judge_first(first_model, scorer, judge, None), scorer, second)


def choose_adaptation(
    first_model: str,
    best: mix.Mixture,
    before: mix.Trial,
    judge: Judge,
    held_out: mix.HeldOut,
    run_folder: Folder,
    work: Workspace,
) -> tuple[mix.Mixture, Judgement]:
    """Do as `choose_build` does for the `best` mixture of the second network. General speech counts too."""
    second = judge.judge(best.trial.scorer, before.scorer)
    (trial,) = held_out.score({first_model: first_model_files(first_model)}, _SCORING, work)
    if best.beats_original and best.trial.score.cost < trial.score.cost:
        return best, _with_both_rates(second, trial.scorer, second)
    first_run = read_run(run_folder / FIRST)
    assert first_run
    first = _judge_first(first_model, trial.scorer, judge, before.scorer)
    mixture = mix.Mixture(first_run[ADAPTATION]["share"], trial, beats_original=True)
    return mixture, _with_both_rates(first, trial.scorer, second)
