"""Scoring models on held-out speech with Vosk, and refusing one that recognises next to nothing."""

from collections.abc import Collection, Mapping, Sequence
from itertools import chain

from runner.events import Listener, Notice, RunError
from runner.pipeline.workspace import Workspace
from runner.recognition.model_files import ModelFiles
from runner.recognition.scoring import ErrorCounts, Scorer
from runner.recognition.transcription import recognise
from storage.corpus.corpus import Corpus
from storage.errors import InputError
from storage.text.normaliser import Normaliser

_USELESS_WER = 70
_USELESS_CER = 50
_POOR_WER = 50


def score_models(
    models: Mapping[str, ModelFiles],
    corpora: Sequence[Corpus],
    normaliser: Normaliser,
    text: str,
    work: Workspace,
) -> list[list[Scorer]]:
    """Recognise every corpus with every model. Returns, for each model, the scorer of each corpus.

    `models` are by their names in messages, and `text` says what the work is for.
    """
    utterances = Corpus(chain.from_iterable(corpora))
    scorers = [[Scorer(normaliser, keep_details=True) for _ in corpora] for _ in models]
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
        next(scorer_of_result).add(utterance.key, utterance.text or "", result.text)
        meter(count)
    return scorers


def score_model(files: ModelFiles, held_out: Corpus, normaliser: Normaliser, work: Workspace) -> Scorer:
    scorers = score_models(
        {"the new model": files}, [held_out], normaliser, "recognising the held-out audio", work
    )
    return scorers[0][0]


def check_usable(errors: ErrorCounts) -> None:
    if errors.wer >= _USELESS_WER and errors.cer >= _USELESS_CER:
        raise RunError(
            f"the model gets {errors.wer:.1f}% of the held-out words wrong, and {errors.cer:.1f}% of their"
            " letters, so it is not written. Check that the transcripts, the lexicon and the language model"
            " match the audio, or bring more of it. To have it all the same, run again with --allow-worse"
        )


def warn_if_poor(
    errors: ErrorCounts, held_out: Corpus, model_words: Collection[str], listener: Listener
) -> None:
    """Warn of a high WER, and say how many words of the normalised held-out set the language model lacks."""
    if errors.wer < _POOR_WER:
        return
    text = "the WER is high"
    if unknown_count := sum(word not in model_words for utterance in held_out for word in utterance.words):
        text += f": the language model lacks {unknown_count:,} of {errors.words:,} held-out words"
    listener(Notice(text, fault="wer"))
