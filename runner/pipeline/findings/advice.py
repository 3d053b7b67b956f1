"""What to record next. The amounts are rules of thumb."""

from runner.pipeline.findings.finding import counted
from runner.pipeline.findings.phones import PhoneCoverage
from runner.pipeline.findings.totals import Totals
from storage.corpus.splitting import MIN_SPEAKERS

_FIRST_GOAL_HOURS = 1
_ENOUGH_HOURS = 100
_ENOUGH_SPEAKERS = 20
_MAX_SPEAKER_SHARE = 1 / 3  # of the time
_MIN_UNTRANSCRIBED_SHARE = 0.1
_WORDS_TO_ADVISE = 10


def duration(hours: float) -> str:
    """Write a length of time in the unit that suits it."""
    if hours >= 1:
        return f"{hours:,.2f} hours"
    return f"{60 * hours:.1f} minutes" if 60 * hours >= 1 else f"{3600 * hours:.1f} s"


def _on_untranscribed(totals: Totals) -> str | None:
    hours = totals.hours - totals.transcribed_hours
    if hours <= _MIN_UNTRANSCRIBED_SHARE * totals.hours:
        return None
    return f"Before recording more, transcribe the {duration(hours)} of audio with no text"


def _on_hours(totals: Totals) -> str | None:
    if totals.hours < _FIRST_GOAL_HOURS:
        return (
            f"Record {duration(_FIRST_GOAL_HOURS - totals.hours)} more, to reach an hour."
            " Less suits only a few words, or `descant adapt`"
        )
    if totals.hours < _ENOUGH_HOURS:
        return f"Record another {duration(totals.hours)}, of the kind that the model must recognise"
    return None


def _on_speakers(totals: Totals) -> str | None:
    if totals.utterances_without_speaker:
        return (
            f"Name the speaker of {counted(totals.utterances_without_speaker, 'utterance')}, in a manifest or"
            f" utt2spk. With {MIN_SPEAKERS} speakers or more, `build` then scores on new voices"
        )
    if 0 < len(totals.speakers) < _ENOUGH_SPEAKERS:
        wanted = counted(_ENOUGH_SPEAKERS - len(totals.speakers), "more speaker")
        return f"Record {wanted}, to reach {_ENOUGH_SPEAKERS}, if the model must understand new voices"
    return None


def _on_balance(totals: Totals) -> str | None:
    if len(totals.speakers) < 2:
        return None
    speaker, hours = next(iter(totals.speakers.items()))
    share = hours / totals.hours
    if share <= max(_MAX_SPEAKER_SHARE, 1.5 / len(totals.speakers)):
        return None
    return f"Record others than {speaker}, who has {share:.0%} of the time"


def _on_phones(coverage: PhoneCoverage) -> str | None:
    if not coverage.words_of_rare or coverage.has_too_many:
        return None
    phones_of_word: dict[str, list[str]] = {}
    for phone, words in list(coverage.words_of_rare.items())[:_WORDS_TO_ADVISE]:
        phones_of_word.setdefault(words[0], []).append(phone)
    listed = ", ".join(f"{word} ({' '.join(phones)})" for word, phones in phones_of_word.items())
    step = f"Record sentences with the rare {coverage.unit}s, in words such as {listed}"
    return f"{step}, unless those are misspelt" if coverage.unit == "letter" else step


def what_to_record(totals: Totals, coverage: PhoneCoverage) -> list[str]:
    """List the steps, with what should help most first."""
    hours = _on_hours(totals)
    speakers = [_on_speakers(totals), _on_balance(totals)]
    phones = _on_phones(coverage)
    # A tiny corpus lacks everything, and more of any speech also brings more of the rare phones.
    steps = [hours, *speakers, phones] if totals.hours < _FIRST_GOAL_HOURS else [*speakers, phones, hours]
    return list(filter(None, [_on_untranscribed(totals), *steps]))
