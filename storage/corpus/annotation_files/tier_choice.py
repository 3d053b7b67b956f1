"""Choosing the tiers that hold the transcription. In doubt the user is asked, lest it be a translation."""

from collections.abc import Callable, Sequence
from itertools import combinations

from storage.corpus.annotation_files.tiers import Tier, TierKind
from storage.errors import InputError, require

MAX_TIERS = 500

_SAME_BOUNDARY_SECONDS = 0.1
_ELAN_STARTING_TIER = "default"  # every new file has it


def _listing(tiers: Sequence[Tier]) -> str:
    descriptions = []
    for tier in tiers:
        content = repr(tier.intervals[0].text[:30]) if tier.intervals else "empty"
        parent = f"under {tier.parent!r}, " if tier.parent else ""
        descriptions.append(f"{tier.name!r} ({parent}{content})")
    return f"Its tiers are {', '.join(descriptions)}" if tiers else "It has no tiers of intervals"


def _unclear(reason: str, tiers: Sequence[Tier]) -> InputError:
    return InputError(f"{reason}; name the transcription with --tier. {_listing(tiers)}")


def is_called(tier: Tier, name: str) -> bool:
    return name in (tier.name, tier.plain_name)


def _named(tiers: Sequence[Tier], names: Sequence[str]) -> list[Tier]:
    chosen = [tier for tier in tiers if any(is_called(tier, name) for name in names)]
    require(chosen, f"it has no tier {' or '.join(map(repr, names))}. {_listing(tiers)}")
    for tier in chosen:
        if tier.kind is TierKind.PHONES:
            raise InputError(f"the tier {tier.name!r} holds phones, which are no text. {_listing(tiers)}")
    return chosen


def _seconds(tier: Tier) -> float:
    return sum(interval.end - interval.start for interval in tier.intervals)


def _compete(first: Tier, second: Tier) -> bool:
    """Tell whether two tiers describe the same speech, and are not just two people who talk at once."""
    if first.aligner_voice and second.aligner_voice:
        return first.aligner_voice == second.aligner_voice
    shared_seconds = 0.0
    same_count = 0
    first_position = 0
    second_position = 0
    while first_position < len(first.intervals) and second_position < len(second.intervals):
        one = first.intervals[first_position]
        other = second.intervals[second_position]
        shared_seconds += max(0.0, min(one.end, other.end) - max(one.start, other.start))
        if max(abs(one.start - other.start), abs(one.end - other.end)) <= _SAME_BOUNDARY_SECONDS:
            same_count += 1
        if one.end <= other.end:
            first_position += 1
        else:
            second_position += 1
    if first.speaker and second.speaker and first.speaker != second.speaker:
        return 2 * same_count > min(len(first.intervals), len(second.intervals))
    return 2 * shared_seconds > min(_seconds(first), _seconds(second))


def _letters(tier: Tier) -> str:
    text = "".join(interval.text for interval in tier.intervals)
    return "".join(filter(str.isalnum, text.casefold()))


def _loser(first: Tier, second: Tier, warn: Callable[[str], None]) -> Tier | None:
    """Return which of two tiers for the same speech is not to be read, or None if that is unclear."""
    for winner, loser in (first, second), (second, first):
        if winner.kind is TierKind.WORDS and _letters(winner) == _letters(loser):
            return loser
        is_named_plainly = winner.plain_name.isalpha()  # "English text" is no clear sign
        if winner.kind is TierKind.UTTERANCES and is_named_plainly and loser.kind is TierKind.UNKNOWN:
            warn(f"reading the tier {winner.name!r} and not {loser.name!r}; --tier chooses others")
            return loser
    return None


def _candidates(tiers: Sequence[Tier]) -> list[Tier]:
    """Return the tiers that may be the transcription, be they empty or not."""
    # Toolbox and FLEx give the times to a tier of labels, and put the transcription under it.
    label_tiers = {tier.name for tier in tiers if tier.kind is TierKind.NOTES and not tier.parent}
    candidates = []
    for tier in tiers:
        if tier.parent:
            is_candidate = tier.parent in label_tiers and tier.kind is TierKind.UTTERANCES
        else:
            is_candidate = tier.kind not in (TierKind.PHONES, TierKind.NOTES)
        if is_candidate:
            candidates.append(tier)
    return candidates


def _by_default(tiers: Sequence[Tier], warn: Callable[[str], None]) -> list[Tier]:
    candidates = _candidates(tiers)
    filled = [tier for tier in candidates if tier.intervals]
    empty = [tier for tier in candidates if not tier.intervals]
    if not candidates:
        raise _unclear("no tier looks like a transcription", tiers)
    if not filled:
        return empty

    unknown_names = {tier.name for tier in filled if tier.kind is TierKind.UNKNOWN}
    for tier in tiers:
        if tier.kind is not TierKind.UTTERANCES:
            continue
        if tier.parent in unknown_names and tier.intervals:
            raise _unclear(f"either {tier.parent!r} or {tier.name!r} may be what was said", tiers)
        if tier in empty and len(unknown_names) == len(filled):
            raise _unclear(f"the tier {tier.name!r} is empty, and the others may be translations", tiers)

    losers: list[Tier] = []
    for first, second in combinations(filled, 2):
        if first in losers or second in losers or not _compete(first, second):
            continue
        loser = _loser(first, second, warn)
        if loser is None:
            raise _unclear(f"the tiers {first.name!r} and {second.name!r} cover the same speech", tiers)
        losers.append(loser)
    winners = [tier for tier in filled if tier not in losers]
    return winners + [tier for tier in empty if tier.name != _ELAN_STARTING_TIER]


def choose_tiers(tiers: Sequence[Tier], names: Sequence[str], warn: Callable[[str], None]) -> list[Tier]:
    """Return the tiers of these names, or with no names, those that are clearly the transcription.

    Some may be empty.
    """
    require(tiers, "it has no tiers of intervals")
    require(len(tiers) <= MAX_TIERS, f"it has more than {MAX_TIERS} tiers")
    return _named(tiers, names) if names else _by_default(tiers, warn)
