"""Leaving out the utterances that cannot be trained on. Transcripts here are normalised."""

from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from itertools import compress

import numpy as np

from components.decoding.alignment import Misfit
from components.language.dictionary import Dictionary
from components.language.symbols import UNKNOWN_WORDS
from runner.cluster.stage import Outputs, Stage
from runner.events import Listener, Notice
from runner.pipeline.features import too_long_error
from runner.pipeline.survey import AudioFacts, Surveyed
from runner.pipeline.words import commonest
from runner.runs.listings import LEFT_OUT, SUFFIX, write_listing
from storage.corpus.corpus import Corpus
from storage.corpus.utterance import Utterance
from storage.errors import InputError, require
from storage.io.folder import Folder
from storage.text.boundaries import DIGIT
from storage.text.normaliser import Normaliser

_LABELS = "_labels"  # ends the name of a receipt
_MIN_TOTAL_SECONDS = 60
_MIN_UTTERANCES = 10
_MIN_SECONDS = 0.1  # of an utterance, like the next
_MAX_SECONDS = 1800
_MAX_UNPRONOUNCED_SHARE = 0.34  # of an utterance's words, in a new model, where they are trained as noise
_MAX_UNKNOWN_SHARE = 0.1  # the same in a trained model, where they are its unknown word

# A misfit is an outlier if it lies so many deviations above the median, and so many times as high.
_MISFIT_DEVIATIONS = 4
_MISFIT_RATIO = 1.8
# Against random words, right transcripts stay below this limit, short ones and long ones too.
_SURE_FIT_RANGE = (0.25, 0.4)
_SURE_FIT_PER_MEDIAN = 15  # a model that fits nearly all speech perfectly has half learnt the wrong texts too
_LABEL_DEVIATIONS = 5  # of a model-labelled text's worst second
_NORMAL_QUARTILE = 0.6744897501960817  # scipy.stats has this measure, and takes half a second to import


def with_transcripts(corpus: Corpus, transcripts: Mapping[str, str]) -> Corpus:
    """Return a corpus in which the utterances with these keys have these transcripts."""
    if not transcripts:
        return corpus
    utterances = (
        utterance._replace(text=transcripts.get(utterance.key, utterance.text)) for utterance in corpus
    )
    return Corpus(utterances, corpus.name)


class LeftOut:
    """The list, in a run's folder, of a corpus's utterances that are not trained on, with the reasons."""

    def __init__(
        self,
        corpus: Corpus,
        run_folder: Folder,
        listener: Listener,
        *,
        name: str = LEFT_OUT,
        must_keep_half: bool = True,
    ) -> None:
        self._corpus = corpus
        self._folder = run_folder
        self._listener = listener
        self._name = name
        self._must_keep_half = must_keep_half
        self._reasons: dict[str, str] = {}
        self._labelled_keys = set(corpus[corpus.is_model_labelled()].keys())

    def add(
        self, utterances: Sequence[Utterance], reason: str, advice: str = "", *, always_advise: bool = False
    ) -> None:
        """Leave these out too. If that makes over half, stop, with any `advice`."""
        new = [utterance for utterance in utterances if utterance.key not in self._reasons]
        self._reasons |= {utterance.key: reason for utterance in new}
        lines = (f"{key} {why}\n" for key, why in self._reasons.items())
        where_listed = f"{write_listing(self._folder, self._name, ''.join(lines))} lists them"
        if self._labelled_keys:  # the language model depends on these, and the list is the user's to edit
            of_labels = {key: why for key, why in self._reasons.items() if key in self._labelled_keys}
            Stage(self._folder, self._name + _LABELS, inputs=None).finish(Outputs(notes=of_labels))
        if not new:
            return
        finding = f"{reason} in {len(new):,} of {len(self._corpus):,} utterances, such as {new[0].label}"
        if self._must_keep_half and 2 * len(self._reasons) > len(self._corpus):
            complaint = f"{finding}. That leaves less than half of {self._corpus.name}; {where_listed}"
            raise InputError(f"{complaint}. {advice}" if advice else complaint)
        notice = f"{finding}. They are left out, and {where_listed}"
        self._listener(Notice(f"{notice}. {advice}" if always_advise else notice))

    def rewrite(self, transcripts: Mapping[str, str]) -> None:
        """Give the utterances with these keys other transcripts."""
        self._corpus = with_transcripts(self._corpus, transcripts)

    def remaining(self) -> Corpus:
        return self._corpus[np.array([key not in self._reasons for key in self._corpus.keys()], bool)]  # noqa: SIM118


def left_out_labels(run_folder: Folder) -> dict[str, str]:
    """Return why each model-labelled utterance was left out, by its key."""
    receipt = Stage(run_folder, LEFT_OUT + _LABELS, inputs=None).receipt()
    return receipt.notes if receipt else {}


def left_out_share(corpus: Corpus, run_folder: Folder) -> float:
    """Return the share of a corpus that the run's list names."""
    name = LEFT_OUT + SUFFIX
    return run_folder.read(name).count(b"\n") / len(corpus) if run_folder.size(name) else 0.0


def drop_empty(left_out: LeftOut) -> None:
    left_out.add(left_out.remaining().where(lambda utterance: not utterance.text), "the transcript is empty")


def drop_inaudible(left_out: LeftOut, facts: Mapping[str, AudioFacts]) -> None:
    """Leave out what has no sound, and stop at an utterance that is too long to align."""
    corpus = left_out.remaining()
    if too_long := corpus.where(lambda utterance: facts[utterance.key].seconds > _MAX_SECONDS):
        raise too_long_error(too_long[0])
    left_out.add(corpus.where(lambda utterance: facts[utterance.key].is_silent), "the audio is silent")
    left_out.add(
        corpus.where(lambda utterance: facts[utterance.key].seconds < _MIN_SECONDS), "the audio is too short"
    )


def has_unread_number(utterance: Utterance, normaliser: Normaliser) -> bool:
    return bool(DIGIT.search(utterance.text or "")) and any(map(normaliser.is_unread_number, utterance.words))


def explain_unread_numbers(normaliser: Normaliser) -> tuple[str, str]:
    """Return what is wrong with a transcript that still has digits, and what to do about it."""
    if normaliser.spells_numbers:
        reason = "the transcript has a number whose reading is unknown"
        advice = "Write fractions, dates and the like in words"
    else:
        reason = "the transcript has digits"
        advice = (
            "Write the numbers in words" if normaliser.language else "Give --language to have them spelt out"
        )
    return reason, advice


def drop_unread_numbers(left_out: LeftOut, normaliser: Normaliser) -> None:
    """Leave out what still has digits. As noise, they would teach the model to ignore spoken numbers."""
    corpus = left_out.remaining()
    unread = corpus.where(lambda utterance: has_unread_number(utterance, normaliser))
    reason, advice = explain_unread_numbers(normaliser)
    left_out.add(unread, reason, advice, always_advise=True)
    require(not unread or left_out.remaining(), f"{corpus.name} has nothing to train on. {advice}")


def drop_unpronounceable(left_out: LeftOut, dictionary: Dictionary) -> None:
    def is_unpronounceable(utterance: Utterance) -> bool:
        unpronounced = [word for word in utterance.words if dictionary.lacks(word)]
        return len(unpronounced) > _MAX_UNPRONOUNCED_SHARE * len(utterance.words)

    left_out.add(left_out.remaining().where(is_unpronounceable), "too many words have no pronunciation")


def check_enough_to_build(usable: Surveyed) -> None:
    count = len(usable.corpus)
    seconds = 3600 * usable.hours
    require(
        seconds >= _MIN_TOTAL_SECONDS and count >= _MIN_UTTERANCES,
        f"{usable.corpus.name} is too little to build a model from: {count} utterances and {seconds:.0f} s"
        f" are left to train on, and it takes {_MIN_UTTERANCES} and {_MIN_TOTAL_SECONDS} s at the very least."
        " `descant adapt` needs less",
    )


def _are_high(values: np.ndarray, deviations: float) -> np.ndarray:
    median = np.median(values, axis=0)
    deviation = np.median(np.abs(values - median), axis=0) / _NORMAL_QUARTILE
    return values > np.maximum(median + deviations * deviation, _MISFIT_RATIO * median)


def _are_outliers(misfits: Collection[Misfit]) -> np.ndarray:
    """Find the outliers by either measure. Wrong words show most by the frame, missing ones by the phone."""
    values = np.array([(misfit.per_frame, misfit.per_phone) for misfit in misfits])
    return np.logical_or.reduce(_are_high(values, _MISFIT_DEVIATIONS), axis=1)


def keys_with_a_bad_second(misfits: Mapping[str, Misfit]) -> set[str]:
    """Find the texts that fit very badly somewhere, as where a teacher drops or invents a phrase."""
    if not misfits:
        return set()
    worst_seconds = np.array([misfit.worst_second for misfit in misfits.values()])
    return set(compress(misfits, _are_high(worst_seconds, _LABEL_DEVIATIONS)))


def misfitting_keys(misfits: Mapping[str, Misfit]) -> set[str]:
    """Find the transcripts that are not of their audio. One that fits far better than random words is.

    Where many are wrong, none is an outlier. But random words beat a wrong transcript half of the time, and a
    right one next to never. So twice as many are wrong as were beaten, and those that fared worst are taken.
    """
    if not misfits:
        return set()
    against_decoys = np.array([misfit.against_decoys for misfit in misfits.values()])
    wrong_count = 2 * int((against_decoys >= 1).sum())
    is_suspect = _are_outliers(misfits.values())
    is_suspect[np.argsort(-against_decoys, kind="stable")[:wrong_count]] = True
    sure_fit = np.clip(_SURE_FIT_PER_MEDIAN * np.median(against_decoys), *_SURE_FIT_RANGE)
    is_wrong = is_suspect & (against_decoys > sure_fit)
    return set(compress(misfits, is_wrong))


def drop_misfits(left_out: LeftOut, misfits: Mapping[str, Misfit | None]) -> Corpus:
    """Leave out what could not be aligned, whose misfit is None, and the transcripts that seem wrong."""
    corpus = left_out.remaining()
    advice = "Check that each transcript is that of its audio"
    unaligned = corpus.where(lambda utterance: misfits[utterance.key] is None)
    left_out.add(unaligned, "the transcript has more words than the audio can hold", advice)
    aligned = {key: misfit for key, misfit in misfits.items() if misfit is not None}
    wrong = misfitting_keys(aligned)
    misfitting = corpus.where(lambda utterance: utterance.key in wrong)
    left_out.add(misfitting, "the transcript does not fit the audio", advice)
    labelled = corpus[corpus.is_model_labelled()]
    belied = keys_with_a_bad_second({key: aligned[key] for key in labelled.keys() if key in aligned})  # noqa: SIM118
    left_out.add(
        labelled.where(lambda utterance: utterance.key in belied), "the audio belies a part of the label"
    )
    return left_out.remaining()


class KnownWords:
    """A trained model's words. Its unknown word stands in for tags, and for a few other words."""

    def __init__(self, normaliser: Normaliser) -> None:
        self._normaliser = normaliser
        spellings = reversed(UNKNOWN_WORDS)  # Vosk's own is preferred
        self.unknown_word = next(filter(None, map(normaliser.find, spellings)), "")

    def _lacking(self, utterance: Utterance) -> list[str]:
        normaliser = self._normaliser
        return [word for word in utterance.words if word not in normaliser and not normaliser.is_noise(word)]

    def can_align(self, utterance: Utterance) -> bool:
        max_share = _MAX_UNKNOWN_SHARE if self.unknown_word else 0
        has_few_others = len(self._lacking(utterance)) <= max_share * len(utterance.words)
        return has_few_others and bool(self._rewritten(utterance).text)

    def drop_others(self, left_out: LeftOut) -> None:
        unalignable = left_out.remaining().where(lambda utterance: not self.can_align(utterance))
        missing = Counter(word for utterance in unalignable for word in self._lacking(utterance))
        advice = f"It has words that the model lacks: {commonest(missing)}. Add them with --lexicon"
        left_out.add(unalignable, "the model lacks too many of the words", advice)
        require(left_out.remaining(), f"{unalignable.name} has nothing to train on. {advice}")

    def _rewritten(self, utterance: Utterance) -> Utterance:
        words = (word if word in self._normaliser else self.unknown_word for word in utterance.words)
        return utterance._replace(text=" ".join(filter(None, words)))

    def rewritten(self, corpus: Corpus) -> Corpus:
        return Corpus(map(self._rewritten, corpus), corpus.name)
