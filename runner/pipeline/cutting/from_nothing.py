"""Cutting with no model: train a small one on what is short, cut with it, and train again on the cuts."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import accumulate, chain, takewhile
from typing import Any

from components.features.front_end import FrontEnd
from components.language.dictionary import Dictionary
from components.language.inventory import Inventory, choose_phones
from runner.pipeline import features, survey, words
from runner.pipeline.cutting.cutter import Cut, Cutter
from runner.pipeline.cutting.faults import note_unchecked_words
from runner.pipeline.cutting.first_cuts import first_cuts
from runner.pipeline.cutting.hearing import commonest_words
from runner.pipeline.cutting.scripts import Script, count_words, read_scripts
from runner.pipeline.flat_start import train_flat_start
from runner.pipeline.survey import Surveyed
from runner.pipeline.train import check_flags
from runner.pipeline.workspace import Workspace
from storage.corpus.corpus import Corpus
from storage.corpus.splitting import random_rank, shuffled
from storage.corpus.utterance import Utterance
from storage.errors import require
from storage.text.normaliser import Normaliser

_MAX_ROUNDS = 4
_ENOUGH_SHARE = 0.85  # of the audio, at which no more is looked for
_MIN_GAIN = 1.05  # of a round over the one before
_MIN_GROWTH = 1.5  # over the first cuts, which shows that they were right
_SURE_SHARE = 0.65  # of the audio, which shows that too
_ENOUGH_SECONDS = 1800  # of short utterances, with which no first cuts are needed
_MAX_SECONDS = 2400  # that a round trains on
_MIN_SECONDS = 20
_MAX_SHORT_UTTERANCES = 3000


def _seconds(utterances: Sequence[Utterance]) -> float:
    return sum(utterance.end - utterance.start for utterance in utterances)


def _trainable(cuts: Sequence[Cut]) -> list[Utterance]:
    return [part for cut in cuts for part in cut.trainable()]


def _usable_short(short: Corpus, dictionary: Dictionary, work: Workspace) -> list[Utterance]:
    """Return some of the utterances that need no cutting, normalised, and each with its end."""
    some = words.normalised(shuffled(short)[:_MAX_SHORT_UTTERANCES].by_recording(), dictionary.normaliser)
    some = some.where(lambda utterance: utterance.words and not any(map(dictionary.lacks, utterance.words)))
    facts = survey.survey(some, "short", work).facts if some else {}
    return [
        utterance._replace(end=utterance.start + facts[utterance.key].seconds)
        for utterance in some
        if not facts[utterance.key].is_silent
    ]


@dataclass(frozen=True, kw_only=True)
class _Rounds:
    scripts: Sequence[Script]
    inventory: Inventory
    normaliser: Normaliser
    common_words: Mapping[str, float]
    front_end: FrontEnd
    flags: Mapping[str, Any]
    name: str
    work: Workspace

    def _cut(self, utterances: Sequence[Utterance], folder_name: str) -> list[Cut]:
        """Train on normalised utterances, and cut all the scripts."""
        work = replace(self.work, folder=self.work.folder / folder_name)
        ranked = sorted(utterances, key=lambda utterance: random_rank(utterance.key))
        totals = accumulate(utterance.end - utterance.start for utterance in ranked)
        count = sum(1 for _ in takewhile(lambda total: total <= _MAX_SECONDS, totals))
        copies = features.training_copies(Corpus(ranked[:count], "what is cut so far"))
        store = features.compute_features(copies, self.front_end, replace(work, folder=work.folder / "model"))
        cutter = Cutter(
            model=train_flat_start(copies, store, self.inventory, self.flags, work),
            front_end=self.front_end,
            lexicon=self.inventory.lexicon,
            phone_names={},
            common_words=self.common_words,
            machines=check_flags(self.flags, work.folder.url),
            name=self.name,
            work=work,
            features_work=self.work,
        )
        return cutter.cut(self.scripts)

    def gather(self, given: Sequence[Utterance], found: Sequence[Utterance], name: str) -> list[Cut]:
        """Train and cut in turn, for as long as that finds more. Each round replaces what was `found`."""
        known_words = self.inventory.lexicon.pronunciations.keys()
        total_seconds = sum(script.seconds for script in self.scripts)
        best = [Cut(script, [], []) for script in self.scripts]
        best_seconds = 0.0
        for number in range(1, _MAX_ROUNDS + 1):
            usable = [utterance for utterance in [*given, *found] if known_words >= set(utterance.words)]
            if _seconds(usable) < _MIN_SECONDS:
                break
            cuts = self._cut(usable, f"{name}/round-{number}")
            kept = _trainable(cuts)
            seconds = _seconds(kept)
            self.work.start(
                f"round {number} found text in {seconds / total_seconds:.0%} of the long recordings"
            )
            has_gained = seconds > _MIN_GAIN * best_seconds and seconds > _seconds(found)
            if seconds >= best_seconds:
                best = cuts
                best_seconds = seconds
            if not has_gained or seconds >= _ENOUGH_SHARE * total_seconds:
                break
            found = words.normalised(Corpus(kept), self.normaliser)
        return best


def _inventory(word_counts: Counter[str], short: Sequence[Utterance], dictionary: Dictionary) -> Inventory:
    """A word that has no pronunciation is left out, so that it is not taken for noise."""
    known = Counter({word: count for word, count in word_counts.items() if dictionary.pronunciations(word)})
    known.update(word for utterance in short for word in utterance.words)
    require(+known, "no word of the texts has a pronunciation")
    return choose_phones(dictionary, known, ())


def _with_guesses(dictionary: Dictionary, word_counts: Counter[str], work: Workspace) -> Dictionary:
    """Return a copy that has guesses for these words. The build lists its own for the user, later."""
    guessing = dictionary.without_guesses()
    if not dictionary.spells_by_letters:
        words.add_guesses(word_counts, guessing, work.folder, [], work.silenced().listener)
    return guessing


def cut_from_nothing(
    dictionary: Dictionary, flags: Mapping[str, Any], long: Surveyed, short: Corpus, work: Workspace
) -> list[Cut]:
    """Cut the `long` utterances. The `short` ones need no cutting, and are learnt from."""
    name = long.corpus.name
    dictionary.normaliser.study(chain(long.corpus.texts(), short.texts()))
    scripts = read_scripts(long, dictionary.normaliser)
    word_counts = count_words(scripts)
    dictionary = _with_guesses(dictionary, word_counts, work)
    given = _usable_short(short, dictionary, work)
    inventory = _inventory(word_counts, given, dictionary)
    lexicon = inventory.lexicon
    note_unchecked_words(word_counts, lexicon, "they have no pronunciation", work)
    front_end = features.new_front_end(survey.choose_sample_rate(long), work)
    rounds = _Rounds(
        scripts=scripts,
        inventory=inventory,
        normaliser=dictionary.normaliser,
        common_words=commonest_words(word_counts, lexicon),
        front_end=front_end,
        flags=flags,
        name=name,
        work=work,
    )

    if _seconds(given) >= _ENOUGH_SECONDS:
        return rounds.gather(given, [], "from-given")

    phones = {
        word: [lexicon.positions.base_phone(phone) for phone in choices[0]]
        for word, choices in lexicon.pronunciations.items()
    }
    first = first_cuts(scripts, phones, front_end, replace(work, folder=work.folder / "first-cuts"))
    cuts = rounds.gather(given, first, "from-first-cuts")
    # A model learns even wrong first cuts by heart, and then finds them again.
    if _seconds(_trainable(cuts)) > min(_MIN_GROWTH * _seconds(first), _SURE_SHARE * 3600 * long.hours):
        return cuts
    require(
        given,
        f"the text of {name} could not be found in its audio. With no model, that takes a quarter of an hour"
        " or so whose text is mostly as it is spoken. Take out long passages that are not read, add some"
        " short utterances, or cut it with `descant align` and a model of the language",
    )
    return rounds.gather(given, [], "from-given")
