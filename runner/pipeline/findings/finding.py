"""A finding: one kind of fault, with all its cases."""

from dataclasses import dataclass


@dataclass(frozen=True, kw_only=True)
class Finding:
    kind: str  # a name for programs, such as `clipped`
    title: str  # the same for people
    remedy: str
    cases: dict[str, str]  # each utterance, word or character by its name, with any detail
    stops_build: bool = False


def counted(count: int, noun: str) -> str:
    """Write `1 word` or `1,200 words`."""
    return f"{count:,} {noun}" if count == 1 else f"{count:,} {noun}s"
