"""Giving the AN4 model new words and text with no audio, judged by the vosk package."""

import json
import shutil

import numpy as np
import pytest

import descant as api
from components.formats.files import load_transition_model
from components.formats.graph_folder import load_graph
from components.formats.model_folder import ModelFolder
from components.formats.vosk_graph import VoskGraph
from components.fst.fst import Arcs, Fst
from components.fst.writing import const_blocks
from components.language.language_model import LanguageModel
from runner.pipeline.added_phrases import read_added_phrases
from storage.text.normaliser import Normaliser
from tests.audio import some_of
from tests.made_up_language import make_lexicon
from tests.training import contents
from tests.vosk_models import copy_of, heard_by_vosk, older_layout, with_ngram_grammar, with_rescoring


@pytest.fixture
def speech(corpora, tmp_path):
    return some_of(corpora / "an4/audio/dev", tmp_path / "speech", slice(0, 78, 3))


def heard(model, data, word_list=None):
    paths = [line.split()[1] for line in (data / "wav.scp").read_text().splitlines()]
    return [word.replace("OH", "O") for words in heard_by_vosk(model, paths, word_list) for word in words]


def read_graph(model):
    folder = ModelFolder.for_vosk(str(model))
    return VoskGraph.read(folder, load_transition_model(folder.path))


def language_model(model):
    graph = read_graph(model)
    return LanguageModel.from_grammar(graph.grammar, graph.files.words)


def test_a_word_that_was_renamed_is_heard_again_and_the_rest_is_as_it_was(
    descant, kaldi, corpora, speech, tmp_path
):
    model = with_ngram_grammar(kaldi, copy_of(corpora / "an4/vosk", tmp_path / "model"))
    original = contents(model)
    (tmp_path / "lexicon").write_text("FYVE = FIVE\n")
    command = "vocabulary", model, "--out", tmp_path / "out", "--lexicon", tmp_path / "lexicon"
    done = descant(*command, "--add", "fyve:3")
    before = heard(model, speech)
    assert "FIVE" in before
    assert heard(tmp_path / "out/vosk", speech) == [word.replace("FIVE", "FYVE") for word in before]
    assert "words: 100, of which 1 are new" in done.stdout and contents(model) == original
    assert set(heard(tmp_path / "out/vosk", speech, ["FYVE", "[unk]"])) == {"FYVE", "[unk]"}
    again = descant(*command, "--add", "fyve:3")
    assert again.stdout == done.stdout and "is up to date" in again.stderr


def test_boosts_phrases_and_text_move_the_language_model(corpora, tmp_path):
    (tmp_path / "text").write_text("Enter nine nine.\n" * 5)
    plain, boosted, mixed = (
        language_model(api.vocabulary(corpora / "an4/vosk", out=tmp_path / name, **keywords).model)
        for name, keywords in {
            "plain": {},
            "boosted": {"add": {"yes": 10, "no": 0.1, "help stop go": 1}},
            "mixed": {"lm": tmp_path / "text", "lm_weight": 0.5},
        }.items()
    )
    before, after = plain.unigram_probabilities(), boosted.unigram_probabilities()
    odds = {word: after[word] / before[word] / (after["ONE"] / before["ONE"]) for word in before}
    assert odds["YES"] >= 10 and odds["NO"] == pytest.approx(0.1, rel=0.01)
    assert odds["TWO"] == pytest.approx(1, rel=0.01)
    for model, sentence in (boosted, ["HELP", "STOP", "GO"]), (mixed, ["ENTER", "NINE", "NINE"]):
        assert model.perplexity([sentence]).value < plain.perplexity([sentence]).value / 4


def test_pronunciations_are_guessed_from_the_graph_and_can_be_corrected(corpora, tmp_path):
    """The model first gains a lexicon that is large enough to learn from."""
    names = read_graph(corpora / "an4/vosk").phone_names()
    lexicon = make_lexicon(1500)
    sounds = sorted({phone for (phones,) in lexicon.values() for phone in phones})
    name_of = dict(zip(sounds, list(names.values())[2:], strict=False))
    lines = {word.upper(): " ".join(map(name_of.get, phones)) for word, (phones,) in lexicon.items()}
    word, phones = lines.popitem()
    (tmp_path / "lexicon").write_text("".join(f"{own} {line}\n" for own, line in lines.items()))
    first = api.vocabulary(corpora / "an4/vosk", out=tmp_path / "first", lexicon=tmp_path / "lexicon")

    second = api.vocabulary(first.model, out=tmp_path / "second", add=word.lower())
    guesses = tmp_path / "second/guessed_words.txt"
    assert guesses.read_text().splitlines()[0] == f"{word}\t1.00\t{phones}" and second.new_word_count == 1
    guesses.write_text(f"{word}\t1.00\tp5 p6\n")
    api.vocabulary(first.model, out=tmp_path / "second", add=word, lexicon=guesses)
    assert [len(own) for own in read_graph(second.model).lexicon.pronunciations[word]] == [2]
    assert guesses.read_text() == f"{word}\t1.00\tp5 p6\n"


def test_rescoring_is_kept(kaldi, corpora, speech, tmp_path):
    model = with_rescoring(kaldi, corpora, older_layout(corpora, tmp_path / "model"), unlikely_word="FIVE")
    (tmp_path / "lexicon").write_text("FYVE = FIVE\n")
    result = api.vocabulary(model, out=tmp_path / "out", lexicon=tmp_path / "lexicon")
    said = heard(result.model, speech)
    assert "FYVE" in said and "FIVE" not in said
    with pytest.raises(api.InputError, match="cannot be met"):
        api.vocabulary(model, out=tmp_path / "out", max_size=1)


def test_a_grammar_that_is_no_ngram_model_stays_whole(corpora, speech, tmp_path):
    model = tmp_path / "first/vosk"
    api.vocabulary(corpora / "an4/vosk", out=model.parent)
    labels = {word: label for label, word in read_graph(model).files.words.items()}
    words = np.array([labels["ONE"], labels["TWO"], labels["ONE"]])
    arcs = Arcs(np.array([0, 1, 2]), np.array([1, 2, 0]), words, words, 0.0)
    (model / "graph/Gr.fst").write_bytes(b"".join(const_blocks(Fst.from_arcs(0, np.zeros(3), [arcs]))))
    result = api.vocabulary(model, out=tmp_path / "out", add="five")
    assert set(heard(result.model, speech)) == {"ONE", "TWO", "FIVE"}
    assert load_graph(f"{result.model}/graph/Gr.fst").state_count >= 3

    def costs(word, **keywords):
        graph = read_graph(api.vocabulary(model, out=tmp_path / "out", **keywords).model)
        (label,) = (label for label, own in graph.files.words.items() if own == word)
        return graph.grammar.costs[graph.grammar.outputs == label]

    assert costs("FIVE", add="five") - costs("FIVE", add="five:10") == pytest.approx([np.log(10)], abs=1e-4)
    assert costs("TWO", add="two:0.01") == pytest.approx([np.log(100)])


def test_a_whole_graph_can_be_changed_again_and_again(corpora, tmp_path):
    model = older_layout(corpora, tmp_path / "model")
    shutil.copyfile(corpora / "an4/lang/G.fst", model / "G.fst")
    (tmp_path / "lexicon").write_text("AA = A A\n")
    first = api.vocabulary(
        model, out=tmp_path / "first", lexicon=tmp_path / "lexicon", add="yes:9", whole_graph=True
    )
    second = api.vocabulary(first.model, out=tmp_path / "second")
    expected = language_model(first.model).unigram_probabilities()
    assert expected["YES"] > 5 * expected["NO"] and "AA" in expected
    assert language_model(second.model).unigram_probabilities() == pytest.approx(expected, rel=1e-4)
    assert not (tmp_path / "second/vosk/G.fst").exists()


def test_a_file_that_moves_to_another_flag_makes_the_model_again(corpora, tmp_path):
    (tmp_path / "words").write_text("YES NO\n")
    api.vocabulary(corpora / "an4/vosk", out=tmp_path / "out", add=tmp_path / "words")
    result = api.vocabulary(corpora / "an4/vosk", out=tmp_path / "out", lm=tmp_path / "words")
    assert not any("up to date" in note for note in result.notes)


def test_a_model_that_is_clearly_worse_is_not_written(descant_inline, corpora, speech, tmp_path):
    command = "vocabulary", corpora / "an4/vosk", "--out", tmp_path / "out", "--valid", speech
    done = descant_inline(*command)
    assert "before" in done.stdout and "perplexity" in done.stdout
    good = contents(tmp_path / "out/vosk")
    (tmp_path / "lexicon").write_text(
        "".join(f"X{word} = {word}\n" for word in ("ONE", "TWO", "FIVE", "E", "A"))
    )
    flags = "--lexicon", tmp_path / "lexicon", "--add", "xone:99, xtwo:99, xfive:99, xe:99, xa:99"
    assert "clearly worse" in descant_inline(*command, *flags, status=1).stderr
    assert contents(tmp_path / "out/vosk") == good
    descant_inline(*command, *flags, "--allow-worse")
    assert contents(tmp_path / "out/vosk") != good


@pytest.mark.parametrize(
    ("kind", "flags", "complaint"),
    [
        ("whole", [], "Put the G.fst that it was made from beside it"),
        ("rnnlm", [], "has rnnlm/, which knows only the old words"),
        ("taken", [], "already holds vosk"),
        ("run", [], "holds a run"),
        ("plain", ["--add", "zebra"], "the lexicon is too small to guess pronunciations from: ZEBRA"),
        ("plain", ["--add", "words.dic"], "words.dic: there is no such file"),
        ("plain", ["--add", "one two:0.1"], "only a single word can be held back"),
        ("plain", ["--lm-weight", "0.5"], "--lm-weight needs --lm"),
        ("plain", ["--max-size", "2"], "--max-size of 2.0 MB cannot be met"),
        ("plain", ["--lm-weight", "1"], "--lm-weight must lie between 0 and 1"),
    ],
)
def test_what_would_be_lost_or_cannot_be_done_is_refused(
    descant_inline, corpora, tmp_path, kind, flags, complaint
):
    model, out = tmp_path / "model", tmp_path / "out"
    older_layout(corpora, model) if kind == "whole" else copy_of(corpora / "an4/vosk", model)
    stray = {"rnnlm": model / "rnnlm/final.raw", "taken": out / "vosk/mine", "run": out / "run.json"}.get(
        kind
    )
    if stray:
        stray.parent.mkdir(parents=True)
        stray.write_text("mine")
    assert complaint in descant_inline("vocabulary", model, "--out", out, *flags, status=2).stderr
    assert not (out / "vosk/am").exists() and not (out / "vosk/final.mdl").exists()


def test_format_1_of_vocabulary_json_opens(corpora, tmp_path):
    (tmp_path / "vosk").mkdir()
    shutil.copyfile(corpora / "an4/vosk/am/final.mdl", tmp_path / "vosk/README")
    record = {"format": 1, "result": {}, "vocabulary": {"stamp": "5e", "digests": {}, "word_count": 1}}
    (tmp_path / "vocabulary.json").write_text(json.dumps(record))
    assert api.vocabulary(corpora / "an4/vosk", out=tmp_path).word_count == 99
    assert (tmp_path / "vosk/README").exists()


def added(tmp_path, text, name="words"):
    (tmp_path / name).write_bytes(text.encode())
    return read_added_phrases([str(tmp_path / name)], Normaliser(["new", "york", "안녕"]))


@pytest.mark.parametrize(
    "line", ["New York:2.5", "new york\t2.5", "new york : 2.5", "new york:2.5e+00", '"New York",2.5']
)
def test_a_boost_in_each_form(tmp_path, line):
    assert added(tmp_path, f"\ufeffZebra\r\n\r\n{line}\r\n") == {("zebra",): 1, ("new", "york"): 2.5}


def test_other_ways_to_list_words(tmp_path):
    assert added(tmp_path, "sep=;\nnew york;2,5\n;\nzebra;\n") == {("new", "york"): 2.5, ("zebra",): 1}
    assert added(tmp_path, "mp3:5\ncovid19,2\n") == {("mp3",): 5, ("covid19",): 2}
    assert read_added_phrases(["AC/DC, queen"], Normaliser(["new"])) == {("ac", "dc"): 1, ("queen",): 1}
    assert added(tmp_path, '["New York", "zebra", "[unk]"]') == {("new", "york"): 1, ("zebra",): 1}
    assert added(tmp_path, "zebra 12\n", "missing_words.txt") == {("zebra",): 1}
    assert added(tmp_path, "안녕히\n") == {("안녕히",): 1}
    assert read_added_phrases(["zebra, New York:3,yak"], Normaliser(["new"])) == {
        ("zebra",): 1,
        ("new", "york"): 3,
        ("yak",): 1,
    }


@pytest.mark.parametrize(
    ("line", "complaint"),
    [
        ("route 66", "66 may be a boost or a word"),
        ("web 2.0", "may be a boost"),
        ("york:1,000", "no comma"),
        ("york:0", "a boost must be"),
        ("?!", "has no words"),
    ],
)
def test_a_fault_in_a_list_is_named(tmp_path, line, complaint):
    with pytest.raises(api.InputError, match=f"words line 2: .*{complaint}"):
        added(tmp_path, f"new\n{line}\n")
