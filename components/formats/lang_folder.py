"""The folder that Kaldi's scripts know as `lang`."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence

import numpy as np

from components.fst.files import vector_bytes
from components.fst.fst import Arcs, Transducer, runs
from components.hmm.phone_set import CHAIN_STATES, SILENCE, PhoneSet
from components.hmm.transition_model import Topology, topology_text
from components.hmm.word_positions import NAMES, NONWORD
from components.language.lexicon import EVEN_CHANCE
from components.language.lexicon_file import NOT_WORDS
from components.language.lexicon_graph import Pronunciations

_START, _BETWEEN, _PAUSE = range(3)


def _lines(rows: Iterable[Iterable[object]]) -> bytes:
    return "".join(f"{' '.join(map(str, row))}\n" for row in rows).encode()


def word_table(words: Iterable[str]) -> bytes:
    """The first of `words` is number 1."""
    return _lines((word, n) for n, word in enumerate([NOT_WORDS[0], *words, *NOT_WORDS[1:]]))


def phone_table(phones: PhoneSet, marks: int = 1) -> bytes:
    """With so many disambiguation symbols. prepare_lang.sh needs the first."""
    return _lines((name, n) for n, name in enumerate([*phones.names, *(f"#{n}" for n in range(marks))]))


def _ways(said: Pronunciations) -> list[tuple[int, ...]]:
    phones = said.phones.tolist()
    return [
        tuple(phones[a : a + n]) for a, n in zip(said.starts.tolist(), said.lengths.tolist(), strict=True)
    ]


def _homophone_marks(ways: Sequence[tuple[int, ...]]) -> np.ndarray:
    """1, 2 and so on for those that sound the same, and 0 for the rest."""
    counts, seen, marks = Counter(ways), Counter[tuple[int, ...]](), np.zeros(len(ways), np.int32)
    for number, way in enumerate(ways):
        if counts[way] > 1:
            marks[number] = seen[way] = seen[way] + 1
    return marks


def _lexicon_fst(said: Pronunciations, marks: np.ndarray, others: list[Arcs]) -> bytes:
    """A mark that is not 0 follows its word's phones."""
    lengths = said.lengths + (marks > 0)
    firsts, lasts = np.cumsum(lengths) - lengths, np.cumsum(lengths) - 1
    inputs, outputs, costs = (np.zeros(lasts[-1] + 1, kind) for kind in (np.int32, np.int32, np.float32))
    inputs[lasts], outputs[firsts], costs[firsts] = marks, said.words, said.costs
    inputs[runs(firsts, said.lengths)] = said.phones
    is_inner = np.ones(len(inputs), bool)
    is_inner[lasts] = False
    targets = _PAUSE + np.cumsum(is_inner)
    sources = np.roll(targets, 1)
    sources[firsts] = _BETWEEN
    parts = [Arcs(*(own[is_inner] for own in (sources, targets, inputs, outputs, costs))), *others]
    parts.append(Arcs(np.array([_PAUSE]), _BETWEEN, SILENCE, 0, 0.0))
    for end in _BETWEEN, _PAUSE:
        parts.append(Arcs(np.array([_START]), end, 0, 0, EVEN_CHANCE))
        parts.append(Arcs(sources[lasts], end, inputs[lasts], outputs[lasts], costs[lasts] + EVEN_CHANCE))
    finals = np.where(np.arange(targets[-1] + 1) == _BETWEEN, 0, np.inf)
    return vector_bytes(Transducer.of(_START, finals, parts))


def _phone_lists(phones: PhoneSet, marks: int) -> Iterator[tuple[str, bytes]]:
    count, silences, kinds = len(phones.names), phones.edges.silences, phones.edges.kinds
    names = [*phones.names, *(f"#{n}" for n in range(marks))]
    sounds = [phone for phone in range(1, count) if phone > silences[-1]]
    sets = [[p for p in range(1, count) if phones.sound_names[p] == name] for name in phones.numbers]
    places = [
        [p for p in own if kinds[p] == kind] for own in (sounds, silences) for kind in range(NONWORD + 1)
    ]
    lists = {
        "silence": silences,
        "context_indep": silences,
        "nonsilence": sounds,
        "optional_silence": [SILENCE],
        "disambig": list(range(count, count + marks)),
    }
    for name, own in lists.items():
        yield f"phones/{name}.csl", f"{':'.join(map(str, own))}\n".encode()
    tables: dict[str, Sequence[Sequence[int | str]]] = {
        **{name: [[phone] for phone in own] for name, own in lists.items()},
        "sets": sets,
        "roots": [["shared", "split", *own] for own in sets],
        "extra_questions": list(filter(None, places)),
        "word_boundary": [[phone, NAMES[kinds[phone]]] for phone in range(1, count)],
    }
    for name, rows in tables.items():
        yield f"phones/{name}.int", _lines(rows)
        yield (
            f"phones/{name}.txt",
            _lines([names[n] if isinstance(n, int) else n for n in row] for row in rows),
        )


def lang_files(
    phones: PhoneSet, words: Sequence[str], said: Pronunciations, unknown: str, grammar: Transducer
) -> Iterator[tuple[str, bytes]]:
    """By name. The first of `words` is number 1."""
    ways, count, backoff = _ways(said), len(phones.names), len(words) + 1
    marks = _homophone_marks(ways)
    mark_count = max(marks.max(), 1) + 1  # Kaldi's check expects #0 and #1
    yield "words.txt", word_table(words)
    yield "phones.txt", phone_table(phones, mark_count)
    yield (
        "topo",
        f"<Topology>{topology_text([Topology(tuple(range(1, count)), CHAIN_STATES)])}</Topology>\n".encode(),
    )
    yield from _phone_lists(phones, mark_count)
    singles = {"oov.txt": unknown, "oov.int": words.index(unknown) + 1, "phones/wdisambig.txt": "#0"}
    singles |= {"phones/wdisambig_phones.int": count, "phones/wdisambig_words.int": backoff}
    yield from ((name, _lines([[value]])) for name, value in singles.items())
    rows, names = sorted([(0, (SILENCE,)), *zip(said.words.tolist(), ways, strict=True)]), ["<eps>", *words]
    yield "phones/align_lexicon.int", _lines((word, word, *way) for word, way in rows)
    spelt = ((names[word], names[word], *map(phones.names.__getitem__, way)) for word, way in rows)
    yield "phones/align_lexicon.txt", _lines(spelt)
    yield "L.fst", _lexicon_fst(said, 0 * marks, [])
    loop = Arcs(np.array([_BETWEEN]), _BETWEEN, count, backoff, 0.0)
    yield "L_disambig.fst", _lexicon_fst(said, np.where(marks, count + marks, 0), [loop])
    arcs = grammar.arcs()
    inputs = np.where(arcs.outputs, arcs.outputs, backoff)
    swapped = Transducer.of(
        grammar.start, grammar.finals, [arcs._replace(inputs=arcs.outputs, outputs=inputs)]
    )
    yield "G.fst", vector_bytes(swapped._replace(inputs=swapped.outputs, outputs=swapped.inputs))
