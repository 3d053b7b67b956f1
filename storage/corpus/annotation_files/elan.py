"""ELAN's .eaf files. pympi reads only from a local path, and only those that name their schema."""

import posixpath
from collections import defaultdict
from urllib.parse import unquote
from xml.etree.ElementTree import Element, ParseError

from storage.corpus.annotation_files.file_text import one_line, read_text
from storage.corpus.annotation_files.tiers import Interval, Tier, labelled
from storage.errors import InputError, error_context, require

_Stretch = tuple[int, int]  # a start and an end, in milliseconds


def _parse(text: str) -> Element:
    from defusedxml import DefusedXmlException
    from defusedxml.ElementTree import fromstring

    try:
        document = fromstring(text.lstrip())
    except ParseError as error:
        raise InputError(f"it is not valid XML: {error}") from None
    except DefusedXmlException:
        raise InputError("it defines XML entities, which ELAN's files never do") from None
    require(document.tag == "ANNOTATION_DOCUMENT", f"it is no ELAN file: it starts with <{document.tag}>")
    return document


def _milliseconds(value: str, place: str) -> int:
    digits = value.strip().removeprefix("-")
    require(digits.isdecimal() and len(digits) < 13, f"{place}: expected milliseconds, found {value[:40]!r}")
    return int(value)


def _time_origin(document: Element, audio: str) -> int:
    """Return how far into the recording the file's times begin, as after synchronising it with a video."""
    media = document.findall("HEADER/MEDIA_DESCRIPTOR")
    name = posixpath.basename(audio)
    own = [medium for medium in media if unquote(posixpath.basename(medium.get("MEDIA_URL", ""))) == name]
    origins = {_milliseconds(medium.get("TIME_ORIGIN", "0"), "TIME_ORIGIN") for medium in own or media}
    require(len(origins) <= 1, f"its media start at different times, and none is called {name}")
    return origins.pop() if origins else 0


def _slot_times(document: Element) -> dict[str, int]:
    """Return the time of each slot that has one."""
    for header in document.findall("HEADER"):
        units = header.get("TIME_UNITS", "milliseconds")
        require(units == "milliseconds", f"its times are in {units}; expected milliseconds")
    times = {}
    for slot in document.iterfind("TIME_ORDER/TIME_SLOT"):
        name = slot.get("TIME_SLOT_ID", "")
        if value := slot.get("TIME_VALUE"):
            times[name] = _milliseconds(value, f"time slot {name}")
    return times


def _aligned_stretches(tier: Element, times: dict[str, int]) -> dict[str, _Stretch]:
    """Return the stretch of each annotation. Those that meet at a slot with no time share one."""
    annotations = tier.findall("ANNOTATION/ALIGNABLE_ANNOTATION")
    by_start_slot = {annotation.get("TIME_SLOT_REF1", ""): annotation for annotation in annotations}
    stretches = {}
    for annotation in annotations:
        start = times.get(annotation.get("TIME_SLOT_REF1", ""))
        if start is None:
            continue
        chain = [annotation]
        end_slot = annotation.get("TIME_SLOT_REF2", "")
        while end_slot not in times and end_slot in by_start_slot:
            chain.append(by_start_slot.pop(end_slot))
            end_slot = chain[-1].get("TIME_SLOT_REF2", "")
        if end_slot in times:
            for link in chain:
                stretches[link.get("ANNOTATION_ID", "")] = (start, times[end_slot])
    return stretches


def _stretches(document: Element) -> dict[str, _Stretch]:
    """Return the stretch of each annotation, by its ID. One that refers to another has that one's."""
    times = _slot_times(document)
    stretches: dict[str, _Stretch] = {}
    for tier in document.iterfind("TIER"):
        stretches |= _aligned_stretches(tier, times)
    children = defaultdict(list)
    for annotation in document.iterfind("TIER/ANNOTATION/REF_ANNOTATION"):
        children[annotation.get("ANNOTATION_REF")].append(annotation.get("ANNOTATION_ID", ""))
    parents = list(stretches)
    while parents:
        parent = parents.pop()
        for child in children.pop(parent, []):
            stretches[child] = stretches[parent]
            parents.append(child)
    return stretches


def _intervals(tier: Element, stretches: dict[str, _Stretch], origin: int) -> list[Interval]:
    texts = defaultdict(list)
    for annotation in tier.iterfind("ANNOTATION/*"):
        name = annotation.get("ANNOTATION_ID", "")
        if text := one_line(annotation.findtext("ANNOTATION_VALUE", "")):
            require(name in stretches, f"tier {tier.get('TIER_ID')!r}: the annotation {name} has no times")
            texts[stretches[name]].append(text)
    return [
        Interval((origin + start) / 1000, (origin + end) / 1000, " ".join(parts))
        for (start, end), parts in texts.items()
    ]


def read_elan(path: str, audio: str) -> list[Tier]:
    """Return a file's tiers, with times from the start of the recording `audio`."""
    text = read_text(path, may_be_empty=False)
    with error_context(path):
        document = _parse(text)
        origin = _time_origin(document, audio)
        stretches = _stretches(document)
        elements = document.findall("TIER")
        participants = {tier.get("TIER_ID"): one_line(tier.get("PARTICIPANT", "")) for tier in elements}
        tiers = []
        for element in elements:
            name = element.get("TIER_ID", "")
            parent = element.get("PARENT_REF")
            participant = participants.get(name) or participants.get(parent) or None
            tiers.append(Tier(name, labelled(_intervals(element, stretches, origin)), participant, parent))
    return tiers
