"""Checking the flags by which `build`, `adapt` and `vocabulary` are given words and text."""

import math
import os
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass

from pydantic import ByteSize, TypeAdapter

from experiments.recipes.options import PathName, check_not_empty, optional_path
from runner.pipeline.added_phrases import is_file
from runner.pipeline.graph import SMALL_MODEL_BYTES, GraphOptions
from runner.pipeline.texts import source_files
from storage.errors import InputError, require
from storage.io.streams import check_readable
from storage.text.language import Language

Paths = PathName | Iterable[PathName]


def _listed(name: str, value: Paths | None) -> list[str]:
    """Return the values of a flag that may be repeated."""
    if value is None:
        return []
    items = [os.fspath(item) for item in ([value] if isinstance(value, str | os.PathLike) else value)]
    for item in items:
        check_not_empty(**{name: item})
    return list(dict.fromkeys(items))


def _parse_size(size: float | str) -> float:
    """Return the bytes of a number of megabytes, or of a size with its unit."""
    with suppress(ValueError):
        return 1e6 * float(size)
    with suppress(ValueError):
        return TypeAdapter(ByteSize).validate_python(size)
    raise InputError(f"--max-size takes megabytes, or a size such as 1.5GB, and not {size!r}")


@dataclass(frozen=True)
class WordFlags:
    add: list[str]
    lexicon: str | None
    lm: list[str]
    lm_weight: float | None
    language: str | None
    graph: GraphOptions

    @classmethod
    def of(
        cls,
        add: Paths | Mapping[str, float] | None,
        lexicon: PathName | None,
        lm: Paths | None,
        lm_weight: float | None,
        language: str | None,
        max_size: float | str | None,
        whole_graph: bool,
        *,
        lm_may_stand_alone: bool = False,
    ) -> "WordFlags":
        check_not_empty(lexicon=lexicon, language=language)
        language = language and str(Language.parse(language))
        if isinstance(add, Mapping):
            add = [f"{phrase} :{boost:f}," for phrase, boost in add.items()]
        max_bytes = SMALL_MODEL_BYTES if max_size is None else _parse_size(max_size)
        require(0 < max_bytes <= math.inf, "--max-size must be above 0")
        options = GraphOptions(max_bytes, is_firm=max_size is not None, is_whole=whole_graph)
        flags = cls(
            _listed("add", add), optional_path(lexicon), _listed("lm", lm), lm_weight, language, options
        )
        if lm_weight is not None:
            is_in_range = 0 < lm_weight < 1 or (lm_weight == 1 and lm_may_stand_alone)
            require(is_in_range, "--lm-weight must lie between 0 and 1")
        for path in flags.text_paths():
            check_readable(path)
        return flags

    @property
    def asks_for_graph(self) -> bool:
        return bool(self.add or self.lexicon or self.lm or self.graph.is_firm or self.graph.is_whole)

    def text_paths(self) -> list[str]:
        """List the files of --add and --lm."""
        return [*filter(is_file, self.add), *(file for path in self.lm for file in source_files(path))]

    def paths(self) -> list[str]:
        return [*self.text_paths(), *filter(None, [self.lexicon])]

    def values(self) -> tuple:
        """Return all else that a graph depends on."""
        words = [argument for argument in self.add if not is_file(argument)]
        file_counts = [len(self.add) - len(words), *(len(source_files(path)) for path in self.lm)]
        weight = self.lm_weight and float(self.lm_weight)
        return words, file_counts, weight, self.language, float(self.graph.max_bytes), self.graph[1:]
