"""Reading decoding graphs, finding what they were made from, and making them again, against Kaldi."""

import re
import shutil
from collections import Counter
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from components.decoding.alignment import TranscriptAligner
from components.decoding.compile_graph import compile_graph
from components.formats.files import load_transition_model
from components.formats.graph_folder import load_graph
from components.formats.model_folder import ModelFolder
from components.formats.vosk_graph import VoskGraph
from components.fst.lookahead_file import lookahead_blocks
from components.fst.ngram_file import ngram_blocks
from components.fst.writing import const_blocks
from components.hmm.tree import load_tree, tree_bytes
from components.language.grammar import mix
from components.language.lang import Lang
from components.language.language_model import LanguageModel
from components.language.lexicon_file import read_lexicon_lines
from components.language.ngram.text import Text
from components.language.phone_names import base_phone_names, extend_lexicon, lexicon_text
from components.language.symbols import read_symbols
from storage.errors import InputError
from storage.kaldi.tables import TableWriter, read_ints, read_table
from tests.vosk_models import copy_of, older_layout, triphone_gmm, with_extensions, with_ngram_grammar


def read(folder):
    home = ModelFolder.for_vosk(str(folder))
    return VoskGraph.read(home, load_transition_model(home.path))


def estimated_grammar(tokens):
    words = [str(number) for number in range(1, tokens.max() + 1)]
    return LanguageModel.from_text(Text(words, tokens.astype(np.int32)), 3).to_grammar(words)


@pytest.fixture(scope="module")
def an4(corpora):
    return read(corpora / "an4/vosk")


@pytest.fixture(scope="module")
def names(corpora, an4):
    return base_phone_names(an4.lexicon.positions, read_symbols(str(corpora / "an4/lang/phones.txt")))


def lines_of(graph):
    """As fstprint has them, in any order."""
    rows = zip(*(column.tolist() for column in graph.arcs()), strict=True)
    finals = [(state, round(cost, 4)) for state, cost in enumerate(graph.finals.tolist()) if cost < np.inf]
    return Counter([*((*ends, round(cost, 4)) for *ends, cost in rows), *finals])


def printed(kaldi, path):
    rows = (line.split() for line in kaldi(with_extensions(f"fstprint --numeric {path}")).stdout.splitlines())
    rows = (row + ["0"] * (len(row) in (1, 4)) for row in rows)
    return Counter((*map(int, row[:-1]), round(float(np.float32(row[-1])), 4)) for row in rows)


def random_sentences(words=30, count=3000):
    tokens = np.minimum(np.random.default_rng(0).geometric(0.15, count) - 1, words)
    return np.append(tokens[np.append(tokens[:1], tokens[1:] + tokens[:-1]) > 0], [1, 0])


@pytest.mark.parametrize("options", ["vector", "const", "const --fst_align", "olabel_lookahead", "ngram"])
def test_each_kind_of_file_is_read_as_openfst_reads_it(kaldi, tmp_path, options):
    (tmp_path / "own").write_bytes(b"".join(const_blocks(estimated_grammar(random_sentences()))))
    kaldi(with_extensions(f"fstconvert --fst_type={options} own theirs"), tmp_path)
    assert lines_of(load_graph(str(tmp_path / "theirs"))) == printed(kaldi, tmp_path / "theirs")


@pytest.mark.parametrize(("words", "count"), [(1, 3), (5, 40), (30, 3000), (300, 20_000)])
def test_an_ngram_file_has_the_bytes_that_openfst_gives_it(kaldi, tmp_path, words, count):
    grammar = estimated_grammar(random_sentences(words, count))
    (tmp_path / "const").write_bytes(b"".join(const_blocks(grammar)))
    kaldi(with_extensions("fstconvert --fst_type=ngram const theirs"), tmp_path)
    header, *blocks = ngram_blocks(grammar)
    assert (tmp_path / "theirs").read_bytes()[len(header) :] == b"".join(blocks)


@pytest.fixture(scope="module")
def graph_files(kaldi, corpora, tmp_path_factory):
    folder = (
        with_ngram_grammar(kaldi, copy_of(corpora / "an4/vosk", tmp_path_factory.mktemp("ngram") / "model"))
        / "graph"
    )
    return [
        (path.read_bytes(), printed(kaldi, path))
        for path in (folder / "Gr.fst", corpora / "an4/vosk/graph/Gr.fst", corpora / "an4/lang/G.fst")
    ]


@given(
    st.integers(0, 2),
    st.lists(st.tuples(st.floats(0, 0.999), st.integers(0, 255)), max_size=3),
    st.floats(0, 3),
)
def test_a_damaged_file_is_read_or_named(graph_files, tmp_path, which, changes, length):
    whole, expected = graph_files[which]
    (tmp_path / "Gr.fst").write_bytes(whole)
    assert lines_of(load_graph(str(tmp_path / "Gr.fst"))) == expected
    data = bytearray(whole)
    for place, value in changes:
        data[int(place**3 * len(data))] = value
    (tmp_path / "Gr.fst").write_bytes(data[: int(length * len(data))])
    try:
        graph = load_graph(str(tmp_path / "Gr.fst"))
    except InputError as error:
        assert "Gr.fst" in str(error)
    else:
        assert graph.first_arcs[-1] == len(graph.targets) and graph.targets.max() < len(graph.finals)


def test_the_lookahead_tables_are_those_that_openfst_makes(corpora):
    theirs = (path := corpora / "an4/vosk/graph/HCLr.fst").read_bytes()
    *_, opening, tables = lookahead_blocks((graph := load_graph(str(path))), int(graph.outputs.max()) + 1)
    assert theirs.endswith(opening + tables) and len(tables) > 20 * len(graph.finals)


@pytest.mark.parametrize("form", ["pair", "ngram", "whole"])
def test_the_lexicon_and_the_tree_are_those_that_the_graph_was_made_from(
    kaldi, corpora, tmp_path, names, form
):
    model = (
        older_layout(corpora, tmp_path)
        if form == "whole"
        else copy_of(corpora / "an4/vosk", tmp_path / "model")
    )
    graph = read(with_ngram_grammar(kaldi, model) if form == "ngram" else model)
    listed = {" ".join(line.split()) for line in (corpora / "an4/lexicon.txt").read_text().splitlines()}
    listed -= {
        line for line in listed if line.startswith(("THIRTEEN ", "NOVEMBER "))
    }  # the language model lacks them
    assert {line.strip() for line in lexicon_text(graph.lexicon, names)} == listed | (
        {"<UNK> SIL"} if form == "whole" else set()
    )
    assert graph.lexicon.optional_silence == 1 and graph.lexicon.positions.silence_phones == [1, 2, 3, 4, 5]

    (tmp_path / "recovered").write_bytes(tree_bytes(graph.hmms().tree))
    kaldi("copy-tree recovered copy", tmp_path)
    ours, theirs = (load_tree(str(path)) for path in (tmp_path / "copy", corpora / "an4/chain/tree"))
    assert len(graph.biphones.pairs) > 900 and ours.pdf_count == theirs.pdf_count
    assert all(
        ours.pdf(pair, state) == theirs.pdf(pair, state)
        for pair in graph.biphones.pairs.tolist()
        for state in (0, 1)
    )


def test_most_biphones_that_the_graph_lacks_are_guessed_right(corpora, an4):
    tree, theirs, positions = (
        an4.hmms().tree,
        load_tree(str(corpora / "an4/chain/tree")),
        an4.lexicon.positions,
    )
    seen, heard = set(map(tuple, an4.biphones.pairs.tolist())), np.unique(an4.biphones.pairs[:, 1]).tolist()
    unseen = [
        (a, b) for a in heard for b in heard if (a, b) not in seen and positions.allow(np.array([[a, b]]))
    ]
    assert (
        len(unseen) > 1000 and np.mean([tree.pdf(pair, 0) == theirs.pdf(pair, 0) for pair in unseen]) > 0.75
    )


def test_a_graph_or_a_tree_of_another_model_is_named(corpora, tmp_path):
    model = older_layout(corpora, tmp_path / "an4")
    shutil.copyfile(corpora / "mboshi/tree/tree", model / "tree")
    with pytest.raises(InputError, match="tree: the tree has 448 pdfs and the transition model 192"):
        read(model).hmms()
    shutil.copyfile(corpora / "mboshi/kaldi.mdl", model / "final.mdl")
    with pytest.raises(InputError, match=r"HCLG\.fst: .*does not fit the model"):
        read(model)
    model = copy_of(corpora / "an4/vosk", tmp_path / "pair")
    for other in ("mboshi/kaldi.mdl", "an4/gmm/final.mdl"):
        shutil.copyfile(corpora / other, model / "am/final.mdl")
        with pytest.raises(InputError, match=r"HCLr\.fst: the graph does not fit the model"):
            read(model)
    (model := older_layout(corpora, tmp_path / "words")).joinpath("words.txt").write_text("<eps> 0\nA 2\n")
    with pytest.raises(InputError, match=r"words\.txt lacks"):
        read(model)


def best_paths(kaldi, folder, model, graph, words, scores):
    """By Kaldi's decoder: each utterance's words, and its log-likelihood a frame."""
    log = kaldi(
        f"decode-faster-mapped --beam=1000 --acoustic-scale=1 --allow-partial=false"
        f" --word-symbol-table={words} {model} {graph} ark:{scores} ark:/dev/null",
        folder,
    ).stderr
    return re.findall(r"(?m)^u\d+ (.*)", log), [
        float(own) for own in re.findall(r"for utterance u\d+ is (\S+)", log)
    ]


def write_scores(path, pdfs, frames, count=5):
    with TableWriter(f"ark:{path}") as table:
        for number in range(count):
            table.write(
                f"u{number}", scores := np.random.default_rng(number).normal(0, 4, (frames, pdfs)).astype("f")
            )
    return scores


def compose_rebuilt(kaldi, graph, hmms, folder):
    folder.mkdir()
    lang = Lang.of(graph.weighted_lexicon(), graph.lexicon.pronunciations)
    model = LanguageModel.from_grammar(graph.require_grammar(), graph.folder.vosk_layout.word_symbols())
    files = compile_graph(lang, hmms, lookahead=True) | {"Gr.fst": ngram_blocks(model.to_grammar(lang.words))}
    for name, parts in files.items():
        (folder / name).write_bytes(b"".join(parts))
    kaldi(with_extensions("fstcompose HCLr.fst Gr.fst | fstconnect > HCLG.fst"), folder)
    return folder / "HCLG.fst", folder / "words.txt"


def assert_same_paths(ours, theirs, tolerance):
    assert [own.replace("OH", "O") for own in ours[0]] == [
        own.replace("OH", "O") for own in theirs[0]
    ] and len(ours[0]) == 5
    assert ours[1] == pytest.approx(theirs[1], abs=tolerance)


@pytest.mark.parametrize("whole", [False, True])
def test_a_rebuilt_graph_gives_the_words_and_scores_of_mkgraphs(kaldi, corpora, tmp_path, an4, whole):
    model = corpora / "an4/chain/final.mdl"
    graph = an4
    if whole:
        shutil.copyfile(corpora / "an4/lang/G.fst", older_layout(corpora, tmp_path) / "G.fst")
        graph = read(tmp_path)
    write_scores(tmp_path / "scores", 192, 30)
    ours = best_paths(
        kaldi, tmp_path, model, *compose_rebuilt(kaldi, graph, graph.hmms(), tmp_path / "new"), "scores"
    )
    theirs = best_paths(
        kaldi, tmp_path, model, corpora / "an4/graph/HCLG.fst", corpora / "an4/graph/words.txt", "scores"
    )
    assert_same_paths(ours, theirs, 1e-3)


def test_a_triphone_model_needs_its_tree_and_then_gives_the_same_graph(kaldi, corpora, tmp_path, an4):
    model, lang = older_layout(corpora, tmp_path / "model"), corpora / "an4/lang"
    triphone_gmm(kaldi, corpora / "an4", tmp_path)
    kaldi(
        f"""compile-graph --transition-scale=1 --self-loop-scale=1 \\
          --read-disambig-syms={lang}/phones/disambig.int \\
          tree final.mdl {lang}/L_disambig.fst {lang}/G.fst model/HCLG.fst
        cp final.mdl model && mkdir model/rescore && cp {lang}/G.fst model/rescore""",
        tmp_path,
    )
    with pytest.raises(InputError, match=r"triphone.*put the file `tree` beside final\.mdl"):
        read(model).hmms()
    shutil.copyfile(tmp_path / "tree", model / "tree")
    graph = read(model)
    assert {word: set(own) for word, own in graph.lexicon.pronunciations.items() if word != "<UNK>"} == {
        word: set(own) for word, own in an4.lexicon.pronunciations.items()
    }
    write_scores(tmp_path / "scores", graph.biphones.model.pdf_count, 60)
    ours = best_paths(
        kaldi, tmp_path, "final.mdl", *compose_rebuilt(kaldi, graph, graph.hmms(), tmp_path / "new"), "scores"
    )
    assert_same_paths(
        ours, best_paths(kaldi, tmp_path, "final.mdl", "model/HCLG.fst", "model/words.txt", "scores"), 1e-3
    )
    with pytest.raises(InputError, match="made with another tree"):
        replace(an4.biphones, left_phones=an4.biphones.left_phones[::-1]).check_tree(an4.hmms().tree)


@pytest.mark.parametrize("repeats", [1, 150])
def test_the_alignment_is_kaldis(kaldi, corpora, tmp_path, an4, repeats):
    """The long one needs more states than the band holds, so its scores favour a path as real ones do."""
    words, hmms, folder = ["ZERO", "A", "TWENTY"] * repeats, an4.hmms(), corpora / "an4"
    scores = write_scores(tmp_path / "scores", 192, 40 * repeats, 1)
    aligner = TranscriptAligner(an4.lexicon.pronounce(words), 1, hmms)
    if repeats > 1:
        spoken = [0, *an4.lexicon.sample_phones(words, np.random.default_rng(0)).tolist()]
        places = np.arange(len(scores)) * (len(spoken) - 1) // len(scores)
        scores[np.arange(len(scores)), [hmms.tree.pdf(spoken[at : at + 2], 1) for at in places]] += 10
        with TableWriter(f"ark:{tmp_path}/scores") as table:
            table.write("u0", scores)
    numbers = {word: number for number, word in read_symbols(str(folder / "lang/words.txt")).items()}
    (tmp_path / "text").write_text(f"u0 {' '.join(str(numbers[word]) for word in words)}\n")
    for name, beam in ("best", 1e-3), ("wide", 6.0):
        (tmp_path / name).write_text(f"u0 \n{aligner.align(scores, beam).lattice}\n")
    kaldi(
        f"""set -e
        compile-train-graphs {folder}/chain/tree {folder}/chain/final.mdl {folder}/lang/L.fst ark:text ark:- |
          align-compiled-mapped --beam=500 --transition-scale=0 --self-loop-scale=0 \\
            {folder}/chain/final.mdl ark:- ark:scores ark:theirs
        lattice-best-path ark:best ark:/dev/null ark:ours""",
        tmp_path,
    )
    ours, theirs = (next(read_table(tmp_path / name, read_ints))[1] for name in ("ours", "theirs"))
    assert np.mean(ours == theirs) > 0.99
    best, wide = ((tmp_path / name).read_text().count(",") for name in ("best", "wide"))
    assert 1.3 * best < wide < 30 * best and aligner.align(scores[:5], 6.0) is None


def next_word_chances(model, state):
    """With back-off taken only for the words that a state lacks. The end is word 0."""
    chances, arcs = {}, range(*model.first_arcs[state : state + 2])
    for arc in (arc for arc in arcs if not model.outputs[arc]):
        chances = {
            word: own * np.exp(-model.costs[arc])
            for word, own in next_word_chances(model, model.targets[arc]).items()
        }
    chances |= {model.outputs[arc]: np.exp(-model.costs[arc]) for arc in arcs if model.outputs[arc]}
    return chances | ({0: np.exp(-model.finals[state])} if model.finals[state] < np.inf else {})


@pytest.mark.parametrize("words", [3, 2000])
def test_kneser_ney_sums_to_one_and_backs_off_to_the_words_that_follow_many(words):
    tokens = np.random.default_rng(0).zipf(1.3, (3000, 5)) % words + 3
    tokens[:, -1], tokens[:1000, :2] = 0, (1, 2)
    model = estimated_grammar(tokens.ravel())
    assert [sum(next_word_chances(model, state).values()) for state in range(20)] == pytest.approx(
        [1] * 20, abs=1e-4
    )
    assert model.costs.min() > 0 and next_word_chances(model, 0)[2] < next_word_chances(model, 0)[4] / 2


def test_a_mixture_shares_the_empty_history_by_its_weight():
    general = LanguageModel.from_frequencies({"a": 1, "b": 3}).to_grammar("abc")
    domain = LanguageModel.from_frequencies({"c": 1}).to_grammar("abc")
    expected = {0: 1 / 11, 1: 2 / 11, 2: 6 / 11, 3: 2 / 11}
    assert next_word_chances(mix(general, domain, 0.2), 0) == pytest.approx(expected)


NEW_WORD = "NEAT N IY T"


@pytest.mark.parametrize(
    ("text", "has_names"),
    [
        (NEW_WORD, True),
        ("\ufeff;;; a comment\r\nNEAT(2)  N IY1 T # another\r\n", True),
        ("NEAT 0.5 N IY T", True),
        (f"{NEW_WORD}\nnine N AY N\nT T IY", False),
        ("NEAT {N} {IY} {T}", False),
        ("NEAT N IY2 T\nnine N AY1 N\nT T IY1", False),
        ("NEAT n iy t\nnine n ay1 n\nT t iy1", False),
    ],
)
def test_a_users_lexicon_in_each_form(tmp_path, an4, names, text, has_names):
    numbered = an4.phone_names()
    (tmp_path / "lexicon").write_bytes(
        text.format_map({names[sound]: own for sound, own in numbered.items()}).encode()
    )
    lexicon = extend_lexicon(
        an4.lexicon, read_lexicon_lines(str(tmp_path / "lexicon")), names if has_names else numbered
    )
    assert set(lexicon_text(lexicon, names)) ^ set(lexicon_text(an4.lexicon, names)) == {f"{NEW_WORD}\n"}


@pytest.mark.parametrize(
    ("line", "complaint"),
    [
        (NEW_WORD, "no phone named N. Use the names"),
        ("NEAT", "has no phones"),
        ("NEAT p91", "no phone named p91"),
        ("NEAT = KNEE", "no word KNEE"),
        ("<s> p1", "cannot be a word"),
    ],
)
def test_a_fault_in_a_users_lexicon_is_named(tmp_path, an4, line, complaint):
    (tmp_path / "lexicon").write_text(f"ABC = a b c\n{line}")
    with pytest.raises(InputError, match=f"lexicon line 2: .*{complaint}"):
        extend_lexicon(an4.lexicon, read_lexicon_lines(str(tmp_path / "lexicon")), an4.phone_names())


def test_a_phone_list_that_does_not_fit_is_not_used(corpora, an4):
    assert (
        base_phone_names(an4.lexicon.positions, read_symbols(str(corpora / "mboshi/tree/phones.txt")))
        == an4.phone_names()
    )
