"""Trees and decoding graphs for a new model, against Kaldi's own programs."""

import itertools
from collections import Counter
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from components.decoding.compile_graph import compile_graph
from components.decoding.cost_recovery import with_recovered_costs
from components.decoding.recovery import Biphones, recover_lexicon
from components.formats.files import transition_model_bytes
from components.formats.lang_folder import lang_files
from components.fst.reading import load_fst
from components.hmm.clustering import TreeStatistics, grow_tree, monophone_tree
from components.hmm.phone_set import PhoneSet
from components.hmm.tree import tree_bytes
from components.language.arpa import read_arpa
from components.language.branch_tolls import has_tolls
from components.language.dictionary import Dictionary
from components.language.grammar import DROPPED, renumber_words
from components.language.inventory import phone_family
from components.language.lang import Lang, numbered_lexicon
from components.language.lexicon import EVEN_COSTS, PronunciationCosts
from components.language.pronunciation_counts import LearntPronunciations, PronunciationCounts
from storage.errors import InputError
from storage.io.locations import open_folder
from storage.text.letters import letters
from tests.components.support import write_ark

PHONES = PhoneSet(("SIL", "SPN"), tuple("abcde"))


def statistics(rng, mean_of):
    contexts = np.array([(a, b, c) for a in range(31) for b in range(1, 31) for c in (0, 1)])
    means = np.array([mean_of(*row) for row in contexts.tolist()]) + rng.normal(0, 0.01, (len(contexts), 3))
    return TreeStatistics(contexts, 50 * np.hstack([np.ones((len(means), 1)), means, means**2 + 1]))


def test_the_tree_finds_the_contexts_that_matter():
    names, kinds = PHONES.base_names, PHONES.positions.of_phone

    def mean_of(left, phone, _):
        colour = (names[phone] == "a" and names[left] in "bc") + (names[phone] == "d" and kinds[phone] == 1)
        return [{"b": 9, "c": 10}.get(names[phone], 0), colour, ord(names[phone][0]) % 3]

    alone = monophone_tree(PHONES, {"e": "a"})
    a, b, c, d, e = (PHONES.base_numbers[name] for name in "abcde")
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


def with_random_costs(lexicon, rng):
    """As in Kaldi's lexicons, most words are too rare to have costs of their own."""
    keys = [(word, phones) for word, choices in lexicon.pronunciations.items() for phones in choices]
    edges, *rows = (PronunciationCosts(*row) for row in (rng.integers(-24, 24, (26, 3)) / 16).tolist())
    costs = dict(zip(keys, rows, strict=False))
    return replace(lexicon, costs=costs, usual_costs=PronunciationCosts(pause=1.25), edge_costs=edges)


def write_random_lang(rng, path, *, weighs_silences=False):
    """With five phones there are many homophones, and words that begin others."""
    words = [f"w{number}" for number in range(60)]
    (path / "lexicon.txt").write_text(
        "".join(
            f"{word} {rng.uniform(0.1, 1):.2f} {' '.join(rng.choice(list('abcde'), rng.integers(1, 6)))}\n"
            for word in words[:55] + words[:20]
        )
    )
    (path / "lm.arpa").write_text(random_arpa(rng, words))
    dictionary = Dictionary.read(str(path / "lexicon.txt"), spells_by_letters=False)
    lexicon, _ = numbered_lexicon(PHONES, dictionary, words, LearntPronunciations({}, 0.0))
    if weighs_silences:
        lexicon = with_random_costs(lexicon, rng)
    lang = Lang.of(lexicon, words)
    # With all the words, since dropping some would normalise the model, and Kaldi does not.
    model = read_arpa(str(path / "lm.arpa"))
    numbers = [0, *(lang.words.index(word) + 1 if word in lang.words else DROPPED for word in words)]
    lang = replace(lang, grammar=renumber_words(model.to_grammar(words), np.array(numbers)))
    for name, data in lang_files(lang, PHONES).items():
        open_folder(path / "lang").write(name, data)
    return lang


def kaldis_lexicon_text(lexicon):
    """What make_lexicon_fst.py prints for these lines, with silence at a probability of a half."""
    likeliest = {("[unk]", "SPN"): np.exp(-5)}
    for word, probability, *phones in map(str.split, lexicon.splitlines()):
        likeliest[word, *phones] = max(float(probability), likeliest.get((word, *phones), 0))
    half = np.log(2)
    lines = [f"0 1 <eps> <eps> {half}", f"0 2 <eps> <eps> {half}", "2 1 SIL <eps>", "1"]
    new_states = itertools.count(3)
    for (word, *phones), probability in likeliest.items():
        suffixes = "S" if len(phones) == 1 else "B" + "I" * (len(phones) - 2) + "E"
        state, output, cost = 1, word, -np.log(probability)
        for phone, suffix in zip(phones[:-1], suffixes, strict=False):
            target = next(new_states)
            lines.append(f"{state} {target} {phone}_{suffix} {output} {cost}")
            state, output, cost = target, "<eps>", 0
        lines += [f"{state} {end} {phones[-1]}_{suffixes[-1]} {output} {cost + half}" for end in (1, 2)]
    return "\n".join([*lines, ""])


def test_the_lexicon_fst_is_equivalent_to_kaldis(kaldi, tmp_path):
    write_random_lang(np.random.default_rng(0), tmp_path)
    lexicon = (tmp_path / "lexicon.txt").read_text()
    (tmp_path / "expected.txt").write_text(kaldis_lexicon_text(lexicon))
    (tmp_path / "different.txt").write_text(kaldis_lexicon_text(lexicon + "w0 1.0 e e e e e e"))
    # Both put a word on its first phone, so they can be compared exactly, as acceptors of pairs of labels.
    kaldi(
        """set -e
        for name in expected different; do
          fstcompile --isymbols=lang/phones.txt --osymbols=lang/words.txt $name.txt $name.fst
        done
        cp lang/L.fst plain.fst
        fstrmsymbols lang/phones/disambig.int lang/L_disambig.fst |
          fstrmsymbols --apply-to-output=true lang/phones/wdisambig_words.int > stripped.fst
        fstencode --encode_labels expected.fst codes /dev/null
        # fstequivalent needs a start state that no arc enters, so a silence goes in front of each.
        printf '0 1 1 0\\n1\\n' | fstcompile > opening.fst
        for name in expected different plain stripped; do
          fstconcat opening.fst $name.fst | fstrmepsilon | fstencode --encode_labels --encode_reuse - codes |
            fstdeterminize --delta=1e-6 > $name.pairs
        done
        fstequivalent expected.pairs plain.pairs
        fstequivalent expected.pairs stripped.pairs""",
        tmp_path,
    )
    assert kaldi("fstequivalent different.pairs plain.pairs", tmp_path, check=False).returncode == 2


def all_costs(lexicon):
    return {
        (word, phones): lexicon.costs.get((word, phones), lexicon.usual_costs)
        for word, choices in lexicon.pronunciations.items()
        for phones in choices
        if word != "[unk]"
    } | {"edges": lexicon.edge_costs}


def read_back(graph, hmms, lang, grammar):
    biphones = Biphones.of_graph(graph, hmms.model, [])
    lexicon = recover_lexicon(graph, biphones, PHONES.positions, dict(enumerate(lang.words, 1)))
    labels = {word: label for label, word in enumerate(lang.words, 1)}
    return with_recovered_costs(lexicon, graph, biphones, labels, grammar)


def test_costs_and_the_loop_of_phones_are_read_back_from_a_lookahead_graph(tmp_path):
    rng = np.random.default_rng(0)
    lang = write_random_lang(rng, tmp_path, weighs_silences=True)
    hmms = PHONES.hmms(grow_tree(statistics(rng, lambda *_: rng.normal(size=3)), PHONES, {}, 70))
    for has_extras in True, False:
        lexicon = replace(
            lang.lexicon, has_phone_loop=has_extras, has_tolls=has_extras, edge_costs=EVEN_COSTS
        )
        files = compile_graph(replace(lang, lexicon=lexicon), hmms, lookahead=True)
        (tmp_path / "HCLr.fst").write_bytes(b"".join(files["HCLr.fst"]))
        graph = load_fst(tmp_path / "HCLr.fst")
        recovered = read_back(graph, hmms, lang, None)
        assert all_costs(recovered) == all_costs(lexicon)
        assert recovered.has_phone_loop == has_tolls(graph) == has_extras


@pytest.mark.parametrize("seed", range(3))
def test_the_graph_gives_the_words_and_scores_of_kaldis(kaldi, tmp_path, seed):
    rng, folder = np.random.default_rng(seed), open_folder(tmp_path)
    lang = write_random_lang(rng, tmp_path, weighs_silences=seed > 0)
    hmms = PHONES.hmms(grow_tree(statistics(rng, lambda *_: rng.normal(size=3)), PHONES, {}, 70))
    for name, blocks in compile_graph(lang, hmms, lookahead=False).items():
        folder.write(name, blocks)
    folder.write("tree", tree_bytes(hmms.tree))
    folder.write("final.mdl", transition_model_bytes(hmms.model))
    scores = {f"u{n:02}": 2 * rng.normal(size=(rng.integers(1, 40), 70)).astype("f") for n in range(30)}
    write_ark(tmp_path / "scores", scores)
    kaldi(
        "arpa2fst --disambig-symbol=#0 --read-symbol-table=lang/words.txt lm.arpa G.fst"
        # On a longer path, float32 rounds the sum by more than the tolerance.
        " && fstequivalent --random --seed=1 --npath=200 --max_length=60"
        " <(fstproject --project_type=output G.fst)"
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
    if seed > 0:  # Kaldi has moved the costs about, and they are read back all the same
        graph = load_fst(tmp_path / "theirs.fst")
        assert all_costs(read_back(graph, hmms, lang, lang.grammar)) == all_costs(lang.lexicon)
        other = lang.grammar._replace(costs=rng.uniform(0, 20, len(lang.grammar.costs)).astype("f"))
        with pytest.raises(InputError, match="another language model"):
            read_back(graph, hmms, lang, other)
    assert (
        "WARNING" not in kaldi("fstinfo --test_properties --fst_verify_properties HCLG.fst", tmp_path).stderr
    )


def test_pronunciations_and_silences_are_learnt_from_what_lies_between_words():
    counts = PronunciationCounts(PHONES)
    long, short, other = (PHONES.word_phones(names) for names in ("ab", "a", "cde"))
    for _ in range(8):
        counts.add(["x", "y", "x"], [1, *long, 1, *other, *long, 1])
    counts.add(["x", "y"], [*short, *other, 1])
    learnt = counts.learn({"x": [("a", "b"), ("a",), ("e",)], "y": [("c", "d", "e")]})

    usual = 9 / 19  # 8 of the 17 gaps have a silence
    choices = {("a", "b"): 1.0, ("a",): 1.0, ("e",): 1.0, ("d",): 1.0}
    costs, _, pauses = np.array(learnt.costs("x", choices)).T
    assert np.exp(-costs) == pytest.approx([1, 2 / 17, 1 / 17, 1])  # the last has joined the lexicon since
    assert 1 / (1 + np.exp(pauses)) == pytest.approx(
        [(8 + 2 * usual) / 10, 2 * usual / 3, usual, usual], abs=0.01
    )
    assert np.exp(-np.array(learnt.costs("z", {("a",): 0.8, ("b",): 0.2}))[:, 0]) == pytest.approx([0.8, 0.2])


@settings(max_examples=60, derandomize=True, deadline=None)
@given(st.text())
def test_any_text_gives_words_that_a_symbol_table_can_hold(text):
    normaliser = Dictionary(spells_by_letters=True).normaliser
    words = normaliser.words(f"One, {text} two!")
    assert (words[0], words[-1]) == ("one", "two")
    for word in words:
        assert word.split() == [word] and all(own.split() == [own] for own in letters(word))
        assert word not in ("<eps>", "<s>", "</s>")


def test_words_are_spelt_by_their_letters():
    assert letters("itsω\u0301ε\u0303") == ("i", "t", "s", "ώ", "ε\u0303") and letters("B52") == ()
    assert len(letters("한국")) == 6 and letters("हिंदी") == tuple("हिंदी")
    assert Counter(map(phone_family, ["AH0", "AH1", "á", "a_3", "a", "9"])) == {"AH": 2, "a": 3, "9": 1}
    dictionary = Dictionary(spells_by_letters=True)
    assert dictionary.normaliser.words("<s> Hi [NOISE] there</s>") == ["hi", "[NOISE]", "there"]
    assert not dictionary.pronunciations("[NOISE]")
