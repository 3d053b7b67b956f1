"""Finding the transcripts that are missing or of the wrong length, and the words that cannot be said."""

from collections import Counter

import numpy as np
import regex

from components.language.dictionary import Dictionary
from runner.pipeline.clean import explain_unread_numbers
from runner.pipeline.findings.finding import Finding, counted
from runner.pipeline.findings.sound import silence_seconds
from runner.pipeline.survey import LONG_SECONDS, Surveyed
from runner.pipeline.words import unpronounced_words
from storage.corpus.corpus import Corpus
from storage.text.tags import is_tag

# Rates are in characters a second, with the spaces. Read English has 15, and at its fastest 23.
_MAX_RATE = 30
_SPARE_CHARACTERS = 10  # for a word that is cut tightly
_SLOWEST_PACE = 4  # times the corpus's usual one. Spelling a name comes near to that
_LOWEST_USUAL_RATE = 4  # in case most of the transcripts are too short
_SPARE_SECONDS = 2
_SYLLABLE_SIGN = regex.compile(r"[\p{Han}\p{Hangul}\p{Hiragana}\p{Katakana}\p{Ethiopic}]")


def find_untranscribed(normalised: Corpus) -> list[Finding]:
    missing = {}
    empty = {}
    for key, text in zip(normalised.keys(), normalised.texts(), strict=True):
        if text is None:
            missing[key] = ""
        elif not text:
            empty[key] = ""
    return [
        Finding(
            kind="no_transcript",
            title="Recordings with no transcript",
            remedy="Give each a .txt file beside it, or text in its list, or build with --teacher",
            cases=missing,
            stops_build=True,
        ),
        Finding(
            kind="empty_transcript",
            title="Transcripts with no words",
            remedy="Write what is said, or remove them",
            cases=empty,
            stops_build=len(empty) == len(normalised),
        ),
    ]


def _spoken_length(text: str) -> int:
    """Count the characters of normalised text. One that stands for a syllable counts twice."""
    spoken = " ".join(word for word in text.split() if word.isalpha() or not is_tag(word))
    return len(spoken) if spoken.isascii() else len(spoken) + len(_SYLLABLE_SIGN.findall(spoken))


def find_wrong_lengths(audio: Surveyed) -> list[Finding]:
    """The transcripts must be normalised. A long recording's text need not match it, and is passed over."""
    corpus = audio.corpus
    lengths = np.zeros(len(corpus))
    seconds = np.zeros(len(corpus))
    sound_seconds = np.zeros(len(corpus))
    for position, (key, text) in enumerate(zip(corpus.keys(), corpus.texts(), strict=True)):
        facts = audio.facts[key]
        if text and not facts.is_silent and facts.seconds <= LONG_SECONDS:
            lengths[position] = _spoken_length(text)
            seconds[position] = facts.seconds
            sound_seconds[position] = facts.seconds - silence_seconds(facts)

    has_speech = (lengths > 0) & (sound_seconds > 0)
    rates = lengths[has_speech] / sound_seconds[has_speech]
    usual_rate = np.clip(np.median(rates) if len(rates) else 0, _LOWEST_USUAL_RATE, _MAX_RATE)
    has_too_much = lengths > _MAX_RATE * seconds + _SPARE_CHARACTERS
    has_too_little = has_speech & (sound_seconds > _SLOWEST_PACE * lengths / usual_rate + _SPARE_SECONDS)

    def described(is_wrong: np.ndarray) -> dict[str, str]:
        return {
            utterance.key: f"{counted(len(utterance.words), 'word')} in {duration:.1f} s"
            for utterance, duration in zip(corpus[is_wrong], seconds[is_wrong], strict=True)
        }

    return [
        Finding(
            kind="too_much_text",
            title="Transcripts too long for their audio",
            remedy="See whether the audio is cut short, or the text is another's",
            cases=described(has_too_much),
        ),
        Finding(
            kind="too_little_text",
            title="Transcripts too short for their audio",
            remedy="See whether the text is cut short, or is another's",
            cases=described(has_too_little),
        ),
    ]


def find_unpronounced(word_counts: Counter[str], dictionary: Dictionary) -> list[Finding]:
    """Find the numbers that are not spelt out, and the other words that have no pronunciation."""
    missing = unpronounced_words(word_counts, dictionary)
    numbers = Counter(
        {word: missing[word] for word in filter(dictionary.normaliser.is_unread_number, missing)}
    )
    missing -= numbers
    _, number_remedy = explain_unread_numbers(dictionary.normaliser)
    if dictionary.spells_by_letters:
        title = "Words that cannot be said by their letters"
        remedy = "Write signs out in letters"
    else:
        title = "Words that the lexicon lacks"
        share = missing.total() / max(word_counts.total(), 1)
        remedy = f"They are {share:.1%} of the text. Add the commonest, and `build` will guess the rest"

    def described(counts: Counter[str]) -> dict[str, str]:
        return {word: counted(count, "time") for word, count in counts.most_common()}

    return [
        Finding(
            kind="digits",
            title="Numbers in digits",
            remedy=f"`build` leaves their utterances out. {number_remedy}",
            cases=described(numbers),
        ),
        Finding(kind="missing_words", title=title, remedy=remedy, cases=described(missing)),
    ]
