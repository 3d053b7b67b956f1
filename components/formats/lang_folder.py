"""Writing the folder that Kaldi's scripts know as `lang`."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence

import numpy as np

from components.fst.algorithms import sort_by_output
from components.fst.fst import EPSILON, Arcs, Fst
from components.fst.writing import vector_bytes
from components.hmm.phone_set import OPTIONAL_SILENCE, PhoneSet
from components.hmm.transition_model import topology_text
from components.hmm.word_positions import POSITION_NAMES
from components.language.grammar import word_loop
from components.language.lang import Lang
from components.language.lexicon_graph import lexicon_graph
from components.language.pronunciation_table import PronunciationEntry, PronunciationTable
from components.language.symbols import UNKNOWN_WORD, symbol_table, word_table


def _lines(rows: Iterable[Iterable[object]]) -> bytes:
    return "".join(f"{' '.join(map(str, row))}\n" for row in rows).encode()


def _phone_symbols(phones: PhoneSet, disambiguation_count: int) -> list[str]:
    return [*phones.names, *(f"#{number}" for number in range(disambiguation_count))]


def phone_table(phones: PhoneSet) -> bytes:
    """Write phones.txt, with the one disambiguation symbol that prepare_lang.sh needs."""
    return symbol_table(_phone_symbols(phones, 1))


def _disambiguated(entries: Sequence[PronunciationEntry], backoff_phone: int) -> list[PronunciationEntry]:
    """Put #1, #2 and so on after pronunciations that are the same. `backoff_phone` is the number of #0."""
    counts = Counter(entry.phones for entry in entries)
    used_symbols = Counter[tuple[int, ...]]()
    disambiguated = []
    for entry in entries:
        if counts[entry.phones] > 1:
            used_symbols[entry.phones] += 1
            entry = entry._replace(phones=(*entry.phones, backoff_phone + used_symbols[entry.phones]))
        disambiguated.append(entry)
    return disambiguated


def _lexicon_fst(lang: Lang, table: PronunciationTable) -> Fst:
    words = word_loop(len(lang.words))
    return lexicon_graph(words, table, OPTIONAL_SILENCE, lang.lexicon.edge_costs, minimise=False)


def _grammar_fst(grammar: Fst, backoff_word: int) -> Fst:
    """Put #0 on the input side of the back-off arcs, and sort by that side."""
    marked = grammar._replace(inputs=np.where(grammar.outputs == EPSILON, backoff_word, grammar.outputs))
    return sort_by_output(marked.inverted()).inverted()


def _phone_files(phones: PhoneSet, symbols: Sequence[str]) -> dict[str, bytes]:
    """Write the lists and tables of phones/, each by number and by name."""
    all_phones = phones.topology.phones
    positions = phones.positions.of_phone
    silence = phones.positions.silence_phones
    nonsilence = [phone for phone in all_phones if phone > silence[-1]]
    lists = {
        "silence": silence,
        "context_indep": silence,
        "nonsilence": nonsilence,
        "optional_silence": [OPTIONAL_SILENCE],
        "disambig": list(range(len(phones.names), len(symbols))),
    }
    sets = [
        [phone for phone in all_phones if phones.base_names[phone] == name] for name in phones.base_numbers
    ]
    by_position = [
        [phone for phone in group if positions[phone] == position]
        for group in (nonsilence, silence)
        for position in range(len(POSITION_NAMES))
    ]
    tables: Mapping[str, Sequence[Sequence[int | str]]] = {
        **{name: [[phone] for phone in members] for name, members in lists.items()},
        "sets": sets,
        "roots": [["shared", "split", *members] for members in sets],
        "extra_questions": [members for members in by_position if members],
        "word_boundary": [[phone, POSITION_NAMES[positions[phone]]] for phone in all_phones],
    }
    files = {
        f"phones/{name}.csl": f"{':'.join(map(str, members))}\n".encode() for name, members in lists.items()
    }
    for name, rows in tables.items():
        files[f"phones/{name}.int"] = _lines(rows)
        named_rows = ([symbols[item] if isinstance(item, int) else item for item in row] for row in rows)
        files[f"phones/{name}.txt"] = _lines(named_rows)
    return files


def _align_lexicon_files(
    lang: Lang, entries: Sequence[PronunciationEntry], phones: PhoneSet
) -> dict[str, bytes]:
    rows = sorted([(EPSILON, (OPTIONAL_SILENCE,)), *((entry.word, entry.phones) for entry in entries)])
    words = ["<eps>", *lang.words]
    return {
        "phones/align_lexicon.int": _lines((word, word, *pronunciation) for word, pronunciation in rows),
        "phones/align_lexicon.txt": _lines(
            (words[word], words[word], *(phones.names[phone] for phone in pronunciation))
            for word, pronunciation in rows
        ),
    }


def lang_files(lang: Lang, phones: PhoneSet) -> dict[str, bytes]:
    """Return the folder's files, by name."""
    backoff_phone = len(phones.names)
    backoff_word = len(lang.words) + 1
    entries = lang.pronunciations.entries()
    if UNKNOWN_WORD not in lang.lexicon.pronunciations:  # Kaldi's scripts need one
        entries.append(PronunciationEntry(phones.word_phones(phones.silence_phones[:1]), lang.unknown_number))
    disambiguated = PronunciationTable.of(_disambiguated(entries, backoff_phone))
    last_symbol = max(int(disambiguated.phones.max()) - backoff_phone, 1)  # Kaldi's check expects #0 and #1
    symbols = _phone_symbols(phones, last_symbol + 1)

    with_symbols = _lexicon_fst(lang, disambiguated)
    word_starts = np.flatnonzero(np.isfinite(with_symbols.finals))
    backoff_loop = Arcs(word_starts, word_starts, backoff_phone, backoff_word, 0.0)
    with_symbols = Fst.from_arcs(with_symbols.start, with_symbols.finals, [with_symbols.arcs(), backoff_loop])
    return {
        "words.txt": word_table(lang.words),
        "phones.txt": symbol_table(symbols),
        "topo": f"<Topology>{topology_text([phones.topology])}</Topology>\n".encode(),
        **_phone_files(phones, symbols),
        "oov.txt": _lines([[UNKNOWN_WORD]]),
        "oov.int": _lines([[lang.unknown_number]]),
        "phones/wdisambig.txt": _lines([["#0"]]),
        "phones/wdisambig_phones.int": _lines([[backoff_phone]]),
        "phones/wdisambig_words.int": _lines([[backoff_word]]),
        **_align_lexicon_files(lang, entries, phones),
        "L.fst": vector_bytes(_lexicon_fst(lang, PronunciationTable.of(entries))),
        "L_disambig.fst": vector_bytes(with_symbols),
        "G.fst": vector_bytes(_grammar_fst(lang.grammar, backoff_word)),
    }
