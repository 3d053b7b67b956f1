"""Trees and decoding graphs for a new model, against Kaldi's own programs."""

import gzip
import io
import re
from collections import Counter

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from components.formats.files import transition_model_bytes
from components.hmm.clustering import Statistics, grow_tree, monophone_tree
from components.hmm.phone_set import PhoneSet
from components.hmm.tree import tree_bytes
from components.language import arpa
from components.language.dictionary import Dictionary, family
from runner.building.basis import Basis
from runner.building.graph import make_vocabulary
from runner.building.language import read_language
from storage.errors import InputError
from storage.io.locations import open_folder
from storage.text.normaliser import letters, written_words
from tests.components.support import write_ark

PHONES = PhoneSet(("SIL", "SPN"), tuple("abcde"))
SMALL = "\\data\\\nngram 1=4\nngram 2=1\n\n\\1-grams:\n-99 <s> -0.3\n-1 </s>\n-0.5 é -0.1\n-0.2 b\n\n"
SMALL += "\\2-grams:\n-0.1 <s> é\n\n\\end\\\n"


def statistics(rng, mean_of):
    contexts = np.array([(a, b, c) for a in range(31) for b in range(1, 31) for c in (0, 1)])
    means = np.array([mean_of(*row) for row in contexts.tolist()]) + rng.normal(0, 0.01, (len(contexts), 3))
    return Statistics(contexts, 50 * np.hstack([np.ones((len(means), 1)), means, means**2 + 1]))


def test_the_tree_finds_the_contexts_that_matter():
    names, kinds = PHONES.sound_names, PHONES.edges.kinds

    def mean_of(left, phone, _):
        colour = (names[phone] == "a" and names[left] in "bc") + (names[phone] == "d" and kinds[phone] == 1)
        return [{"b": 9, "c": 10}.get(names[phone], 0), colour, ord(names[phone][0]) % 3]

    alone = monophone_tree(PHONES, {"e": "a"})
    a, b, c, d, e = (PHONES.numbers[name] for name in "abcde")
    assert alone.pdf_count == 12 and alone.pdf((b, e), 1) == alone.pdf((0, a + 2), 1) != alone.pdf((0, a), 0)
    tree = grow_tree(statistics(np.random.default_rng(0), mean_of), PHONES, {}, 18)
    assert tree.pdf_count == PHONES.hmms(tree).model.pdf_count == 18
    for kind in (0, 1):
        assert tree.pdf((b, a), kind) == tree.pdf((c + 1, a), kind) != tree.pdf((d, a), kind)
        assert tree.pdf((a, d), kind) == tree.pdf((b, d + 2), kind) != tree.pdf((a, d + 1), kind)


def random_arpa(rng, words):
    grams = [[("<s>",), ("</s>",), *((word,) for word in words)]]
    for _ in range(2):
        histories = [own for own in grams[-1] if own[-1] != "</s>"]
        pairs = rng.integers((len(histories), len(words) + 1), size=(300, 2))
        grams.append(sorted({(*histories[n], (*words, "</s>")[word]) for n, word in pairs}))
    lines = ["\\data\\", *(f"ngram {n}={len(own)}" for n, own in enumerate(grams, 1))]
    for n, own in enumerate(grams, 1):
        lines += ["", f"\\{n}-grams:"]
        lines += [f"{-2 * rng.random():.3f} {' '.join(g)}" + f" {-rng.random():.3f}" * (n < 3) for g in own]
    return "\n".join([*lines, "", "\\end\\", ""])


@pytest.mark.parametrize("seed", range(3))
def test_the_graph_gives_the_words_and_scores_of_kaldis(kaldi, tmp_path, seed):
    """With five sounds there are many homophones, and words that begin others."""
    rng, folder = np.random.default_rng(seed), open_folder(tmp_path)
    words = [f"w{number}" for number in range(60)]
    (tmp_path / "lexicon.txt").write_text(
        "".join(
            f"{word} {rng.uniform(0.1, 1):.2f} {' '.join(rng.choice(PHONES.sounds, rng.integers(1, 6)))}\n"
            for word in words[:55] + words[:20]
        )
    )
    (tmp_path / "lm.arpa").write_text(random_arpa(rng, words))
    dictionary = Dictionary.read(str(tmp_path / "lexicon.txt"), False)
    basis = Basis({}, "small", 16000, False, list(PHONES.silences), list(PHONES.sounds), [], words)
    language = read_language(str(tmp_path / "lm.arpa"), dictionary, print)
    vocabulary = make_vocabulary(basis, dictionary, language, False, print)
    hmms = PHONES.hmms(grow_tree(statistics(rng, lambda *_: rng.normal(size=3)), PHONES, {}, 70))
    vocabulary.write_graph(hmms, folder)
    vocabulary.write_lang(folder / "lang")
    folder.write("tree", tree_bytes(hmms.tree))
    folder.write("final.mdl", transition_model_bytes(hmms.model))
    scores = {f"u{n:02}": 2 * rng.normal(size=(rng.integers(1, 40), 70)).astype("f") for n in range(30)}
    write_ark(tmp_path / "scores", scores)
    kaldi(
        "arpa2fst --disambig-symbol=#0 --read-symbol-table=lang/words.txt lm.arpa G.fst"
        " && fstequivalent --random --npath=50 <(fstproject --project_type=output G.fst)"
        " <(fstproject --project_type=output lang/G.fst)"
        " && fsttablecompose lang/L_disambig.fst G.fst | fstdeterminizestar --use-log=true"
        " | fstcomposecontext --context-size=2 --central-position=1"
        " --read-disambig-syms=lang/phones/disambig.int windows | fstarcsort > CLG.fst"
        " && make-h-transducer --disambig-syms-out=marks windows tree final.mdl H.fst"
        " && fsttablecompose H.fst CLG.fst | fstdeterminizestar --use-log=true | fstrmsymbols marks"
        " | add-self-loops --self-loop-scale=1.0 --reorder=true final.mdl - theirs.fst",
        tmp_path,
    )

    def decoded(graph):
        kaldi(
            f"latgen-faster-mapped --acoustic-scale=1 --beam=200 --lattice-beam=0.1 final.mdl {graph}"
            " ark:scores ark:- | lattice-1best ark:- ark:-"
            " | nbest-to-linear ark:- ark,t:ids ark,t:words ark,t:costs",
            tmp_path,
        )
        ids, said, costs = ((tmp_path / name).read_text().splitlines() for name in ("ids", "words", "costs"))
        return ids, said, [float(line.split()[1]) for line in costs]

    ours, theirs = decoded("HCLG.fst"), decoded("theirs.fst")
    assert ours[:2] == theirs[:2] and len(" ".join(ours[1]).split()) > 100
    assert ours[2] == pytest.approx(theirs[2], abs=0.02)  # determinizing rounds each weight
    assert (
        "WARNING" not in kaldi("fstinfo --test_properties --fst_verify_properties HCLG.fst", tmp_path).stderr
    )


@pytest.mark.parametrize(
    "saved",
    [
        SMALL.encode(),
        f"made by hand\n\n{SMALL}".replace("\n", " \r\n").replace(" é", "\té").encode("utf-8-sig"),
        SMALL.replace("ngram 1=4", "ngram  1=     4").strip().encode(),
    ],
)
def test_an_arpa_file_as_tools_save_it(tmp_path, saved):
    (path := tmp_path / "lm.gz").write_bytes(gzip.compress(saved))
    assert arpa.is_arpa(str(path)) and arpa.copy_checked(str(path), copy := io.BytesIO()) == ["b", "é"]
    assert copy.getvalue().decode() == SMALL


def test_an_arpa_file_that_is_cut_anywhere_is_refused(tmp_path):
    for size in range(len(SMALL) - 1):
        (path := tmp_path / "lm.arpa").write_text(SMALL[:size])
        with pytest.raises(InputError, match="cut short" if size > 40 else r"lm\.arpa"):
            arpa.copy_checked(str(path), io.BytesIO())


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ("-0.2 b\n", "", "has 3 1-grams, and its head promises 4"),
        ("-0.2 b", "nan b", "line 9: expected a log-probability and 1 words"),
        ("-0.1 <s> é", "-0.1 <s>", "line 12"),
        ("-1 </s>", "-1 c", "lacks the word </s>"),
        ("-0.2 b", "-0.2 #0", "cannot have the word #0"),
        ("ngram 2=1", "ngram 2=999999999", "more than 200,000,000 n-grams"),
    ],
)
def test_a_fault_in_an_arpa_file_is_named(tmp_path, old, new, cause):
    (path := tmp_path / "lm.arpa").write_text(SMALL.replace(old, new))
    with pytest.raises(InputError, match=re.escape(cause)):
        arpa.copy_checked(str(path), io.BytesIO())


@settings(max_examples=60, derandomize=True, deadline=None)
@given(st.text())
def test_any_text_gives_words_that_a_symbol_table_can_hold(text):
    for word in Dictionary([], True).words_of(text):
        assert word.split() == [word] and all(own.split() == [own] for own in letters(word))
        assert word not in ("<eps>", "<s>", "</s>")


def test_words_are_spelt_by_their_letters():
    assert written_words("“L\u2019E\u0301te\u0301”, Straße! ΛΟΓΟΣ 你好") == [
        "l'été",
        "straße",
        "λογος",
        "你",
        "好",
    ]
    assert letters("itsω\u0301ε\u0303") == ("i", "t", "s", "ώ", "ε\u0303") and letters("B52") == ()
    assert len(letters("한국")) == 6 and letters("हिंदी") == tuple("हिंदी")
    assert Counter(map(family, ["AH0", "AH1", "á", "a_3", "a", "9"])) == {"AH": 2, "a": 3, "9": 1}
    dictionary = Dictionary([], True)
    assert dictionary.words_of("<s> Hi [NOISE] there</s>") == ["hi", "[NOISE]", "there"]
    assert not dictionary.ways("[NOISE]")


def test_the_forms_of_a_lexicon(tmp_path):
    lines = (
        ";;; CMUdict\nREAD  R IY1 D\nREAD(2)  R EH1 D # past\nred 0.5 R EH1 D\nbe 0.25 0.1 1.02 0.9 B IY1\n"
    )
    (path := tmp_path / "lexicon.txt").write_text(lines + "reread = be read\n!SIL sil\n")
    dictionary = Dictionary.read(str(tmp_path), False)
    assert dictionary.ways("Read") == {("R", "IY1", "D"): 1, ("R", "EH1", "D"): 1}
    assert dictionary.ways("red") == {("R", "EH1", "D"): 0.5} and dictionary.ways("be") == {
        ("B", "IY1"): 0.25
    }
    assert list(dictionary.ways("reread")) == [("B", "IY1", "R", "IY1", "D")] and dictionary.silences == [
        "sil"
    ]
    (tmp_path / "nonsilence_phones.txt").write_text("R\nD\nIY1 EH1\n")
    with pytest.raises(
        InputError, match=r"lexicon.txt line 5: .*nonsilence_phones.txt does not define the phone B"
    ):
        Dictionary.read(str(path), False)
