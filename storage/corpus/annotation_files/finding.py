"""Which annotation file belongs to a recording."""

import re
from collections import defaultdict
from collections.abc import Iterable

from storage.corpus.file_names import has_media_suffix, stem_of

TIER_SUFFIXES = (".eaf", ".textgrid")
CTM_SUFFIX = ".ctm"
SUFFIXES = (*TIER_SUFFIXES, CTM_SUFFIX, ".vtt", ".srt", ".ass", ".ssa")  # the first that is there is read

_LANGUAGE = re.compile(r"(.+?)\.([a-z]{2,3}(?:[-_][a-z0-9]{2,8})*)(?:\.(?:sdh|cc))?", re.IGNORECASE)


def suffix_of(name: str) -> str:
    return name[name.rfind(".") :].lower()


class AnnotationIndex:
    """The annotation files among a folder's files."""

    def __init__(self, names: Iterable[str]) -> None:
        self._plain: dict[str, list[str]] = defaultdict(list)
        self._by_language: dict[str, dict[str, str]] = defaultdict(dict)
        names = list(names)
        annotation_names = [name for name in names if name.lower().endswith(SUFFIXES)]
        if not annotation_names:
            return
        recording_stems = {stem_of(name) for name in names if has_media_suffix(name)}
        for name in sorted(annotation_names, key=_rank):
            stem = stem_of(name)
            self._plain[stem].append(name)
            is_subtitles = suffix_of(name) not in (*TIER_SUFFIXES, CTM_SUFFIX)
            is_taken = stem in recording_stems or has_media_suffix(stem)
            if is_subtitles and not is_taken and (match := _LANGUAGE.fullmatch(stem)):
                self._by_language[match[1]].setdefault(match[2].lower(), name)

    def files_of(self, recording: str) -> list[str]:
        """Return the file to read, if there is one. Several are subtitles in as many languages."""
        stem = stem_of(recording)
        if plain := self._plain.get(stem, []) + self._plain.get(recording, []):
            return [min(plain, key=_rank)]
        return sorted(self._by_language.get(stem, {}).values())


def _rank(name: str) -> tuple[int, str]:
    return SUFFIXES.index(suffix_of(name)), name
