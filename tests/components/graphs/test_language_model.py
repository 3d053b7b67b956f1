"""Estimating, mixing, pruning and editing n-gram models, against plain references."""

import math
from collections import Counter, defaultdict
from functools import cache
from itertools import product

import numpy as np
import pytest

from components.language import language_model
from components.language.grammar import sentence_acceptor
from components.language.language_model import LanguageModel, Prices
from components.language.mixture import MIN_WEIGHT, Source, mix_with_base, mix_with_transcripts, tune_weights
from components.language.ngram import counting
from components.language.ngram.frequencies import frequencies
from components.language.ngram.table import rows_of
from components.language.ngram.text import Text

PRICES = Prices(arc=8, state=10)


def sentences_of(seed, count=300, words="abcdefgh"):
    """Sentences in which each word depends on the two before it. A larger count only adds to them."""
    rng = np.random.default_rng(seed)
    chances = rng.dirichlet(np.full(len(words), 0.3), (len(words), len(words)))
    sentences = []
    for _ in range(count):
        numbers = [0, 0]
        for _ in range(rng.integers(1, 9)):
            numbers.append(rng.choice(len(words), p=chances[numbers[-2], numbers[-1]]))
        sentences.append([words[number] for number in numbers[2:]])
    return sentences


@cache
def model_of(seed, words="abcdefgh", order=4):
    return LanguageModel.from_text(Text.of(sentences_of(seed, words=words)), order)


def probability(model, history, word):
    """Of a word after the start of a sentence and `history`. None is the end of the sentence."""
    return math.exp(-model.costs(Text.of([[*history, word] if word else history]))[len(history)])


def assert_normalised(model):
    for history in [*product(model.words[-3:], repeat=1), *product(model.words[::3], repeat=3)]:
        total = sum(probability(model, history, word) for word in [*model.words, None])
        assert total == pytest.approx(1, abs=1e-4)


def plain_kneser_ney(sentences, order):
    """Return the probability function of the textbook model."""
    counts = [Counter() for _ in range(order + 1)]
    for words in sentences:
        padded = ("<s>", *words, None)
        for stop in range(2, len(padded) + 1):
            ngram = padded[max(0, stop - order) : stop]
            counts[len(ngram)][ngram] += 1
    for length in range(order, 1, -1):
        counts[length - 1].update(ngram[1:] for ngram in counts[length])
    following = defaultdict(dict)
    discounts = {}
    for length in range(1, order + 1):
        sizes = Counter(counts[length].values())
        discounts[length] = [0, 0.5, 1, 1.5]
        if min(sizes[size] for size in (1, 2, 3, 4)) >= 10:
            scale = sizes[1] / (sizes[1] + 2 * sizes[2])
            discounts[length][1:] = [
                max(0.1, n - (n + 1) * scale * sizes[n + 1] / sizes[n]) for n in (1, 2, 3)
            ]
        for ngram, count in counts[length].items():
            following[ngram[:-1]][ngram[-1]] = count

    def chance(history, word):
        lower = chance(history[1:], word) if history else 1 / len(counts[1])
        if not (seen := following.get(history)):
            return lower
        discount = discounts[len(history) + 1]
        own = seen.get(word, 0) - discount[min(3, seen.get(word, 0))]
        return (own + lower * sum(discount[min(3, count)] for count in seen.values())) / sum(seen.values())

    return lambda history, word: chance(("<s>", *history)[1 - order :], word)


@pytest.mark.parametrize(("order", "shard_tokens"), [(3, 10**6), (4, 10**6), (4, 300), (8, 300)])
def test_the_estimate_is_modified_kneser_ney_however_the_text_is_sharded(monkeypatch, order, shard_tokens):
    monkeypatch.setattr(counting, "_SHARD_TOKENS", shard_tokens)
    model = LanguageModel.from_text(Text.of(sentences_of(0)), order)
    reference = plain_kneser_ney(sentences_of(0), order)
    tried = sentences_of(0, 30) + sentences_of(1, 30)
    expected = [
        reference(words[:place], word) for words in tried for place, word in enumerate([*words, None])
    ]
    assert np.exp(-model.costs(Text.of(tried))) == pytest.approx(expected, rel=1e-4)


def test_the_rarest_ngrams_and_words_are_cut_to_fit(monkeypatch):
    whole = LanguageModel.from_text(Text.of(sentences_of(0)), max_ngrams=300)
    monkeypatch.setattr(counting, "_SHARD_TOKENS", 300)
    sharded = LanguageModel.from_text(Text.of(sentences_of(0)), max_ngrams=300)
    assert sharded.ngram_counts == whole.ngram_counts and 200 < sum(whole.ngram_counts[1:]) <= 300
    assert_normalised(sharded)
    monkeypatch.setattr(language_model, "MAX_ESTIMATED_WORDS", 5)
    commonest = [word for word, _ in Text.of(sentences_of(0)).word_counts().most_common(5)]
    capped = LanguageModel.from_text(Text.of(sentences_of(0)))
    assert capped.words == commonest
    assert_normalised(capped)


def test_one_word_is_text_enough():
    model = LanguageModel.from_text(Text.of([["yes"]]))
    assert_normalised(model)
    assert model.perplexity([["yes", "no"]])[1:] == (2, 1)
    assert_normalised(mix_with_transcripts([Source.from_model("it", model)], [["no"]], ["anna"]).model)


def test_a_mixture_has_the_mean_probability_for_each_listed_ngram():
    first = model_of(0)
    second = model_of(1, "fghij", 3)
    mixed = LanguageModel.mix([first, second], [0.7, 0.3])
    assert_normalised(mixed)
    short = [words for words in sentences_of(1, 100, "fghij") if len(words) == 2]
    for history, word in [(words[:-1], words[-1]) for words in sentences_of(0, 40) + short]:
        if history:
            mean = 0.7 * probability(first, history, word) + 0.3 * probability(second, history, word)
            assert probability(mixed, history, word) == pytest.approx(mean, rel=1e-4)


def test_weights_follow_the_held_out_text_and_starve_no_model():
    models = [model_of(0), model_of(1), model_of(2, "xyz")]
    held_out = sentences_of(0, 500)[300:] + sentences_of(1, 350)[300:] + [["unknown"]]
    first, second, third = tune_weights(models, held_out)
    assert first > 2 * second > 2 * third == pytest.approx(2 * MIN_WEIGHT)
    assert first + second + third == pytest.approx(1)


def test_transcripts_are_held_out_by_speaker():
    # Each speaker repeats sentences of their own, which would flatter a model of the same speaker.
    sentences = sentences_of(0, 320)[300:]
    transcripts = [sentences[number % 20] for number in range(200)]
    speakers = [number % 4 for number in range(200)]
    source = Source.from_model("text", model_of(0))
    assert mix_with_transcripts([source], transcripts, speakers).weights[0] < 0.4
    assert mix_with_transcripts([source], transcripts, None).weights[0] > 0.7


def test_new_text_never_outweighs_the_base_unless_told_to():
    other = Source.from_text("other", Text.of(sentences_of(1, 100, "xyz")))
    same = Source.from_text("same", Text.of(sentences_of(0, 312)[300:]))
    assert mix_with_base(model_of(0), [other]).weights == [0.5, 0.5]
    assert mix_with_base(model_of(0), [same]).weights[1] < 0.25
    assert mix_with_base(model_of(0), [other, same], 0.8).weights == pytest.approx([0.2, 0.4, 0.4])


def test_dropping_words_keeps_the_odds_between_the_others():
    model = model_of(0)
    smaller = model.restricted_to(set("abcdex"))
    assert sorted(smaller.words) == list("abcde")
    assert_normalised(smaller)
    for history in product("abc", repeat=2):
        odds = [
            probability(each, history, "d") / probability(each, history, "e") for each in (model, smaller)
        ]
        assert odds[0] == pytest.approx(odds[1], rel=1e-4)


def test_the_frequencies_of_words_are_those_of_the_text():
    text = Text.of(sentences_of(0))
    expected = np.bincount(text.tokens) / len(text.tokens)
    assert frequencies(model_of(0).table).as_ngram[0] == pytest.approx(expected, rel=0.15)


def test_pruning_fills_its_budget_and_loses_more_as_that_shrinks():
    model = model_of(0)
    perplexities = []
    for share in 1, 0.5, 0.2, 0.05:
        budget = share * model.size(PRICES)
        pruned = model.pruned(budget, PRICES)
        grammar = pruned.to_grammar(pruned.words)
        arc_count = np.count_nonzero(grammar.labels) + np.isfinite(grammar.finals).sum()
        assert budget - 100 < pruned.size(PRICES) == 8 * arc_count + 10 * grammar.state_count <= budget
        assert_normalised(pruned)
        perplexities.append(pruned.perplexity(sentences_of(0)).value)
    assert perplexities == sorted(perplexities)
    assert model.pruned(0, PRICES).ngram_counts == [9]


def walk(grammar, labels):
    """Return a sentence's cost in a grammar, backing off only where it must."""
    state = grammar.start
    cost = 0.0
    for label in [*labels, None]:
        while True:
            arcs = {grammar.labels[arc]: arc for arc in range(*grammar.first_arcs[state : state + 2])}
            if label is None and np.isfinite(grammar.finals[state]):
                return cost + grammar.finals[state]
            arc = arcs.get(label, arcs.get(0))
            cost += grammar.costs[arc]
            state = grammar.targets[arc]
            if label in arcs:
                break


@pytest.mark.parametrize("share", [1, 0.3, 0])
def test_a_grammar_gives_the_models_costs_and_can_be_read_back(share):
    model = model_of(0).pruned(share * model_of(0).size(PRICES), PRICES)
    words = list("xhgfedcbay")
    grammar = model.to_grammar(words)
    tried = sentences_of(1, 40)
    costs = model.costs(Text.of(tried))
    walked = sum(walk(grammar, [words.index(word) + 1 for word in sentence]) for sentence in tried)
    assert grammar.start == 1 and walked == pytest.approx(costs.sum(), rel=1e-5)

    symbols = dict(enumerate(["<eps>", *words, "#0"]))
    for fst in grammar, grammar.with_labels(np.where(grammar.labels, grammar.labels, len(symbols) - 1)):
        again = LanguageModel.from_grammar(fst, symbols)
        assert again.ngram_counts == model.ngram_counts
        assert again.costs(Text.of(tried)) == pytest.approx(costs, abs=1e-4)


def test_a_grammar_that_is_no_ngram_model_is_not_read_as_one():
    model = model_of(0)
    symbols = dict(enumerate(model.words, 1))
    assert LanguageModel.from_grammar(sentence_acceptor(np.array([1, 2])), symbols) is None
    grammar = model.to_grammar(model.words)
    rng = np.random.default_rng(0)
    for arc in rng.integers(0, len(grammar.targets), 50):
        targets = grammar.targets.copy()
        targets[arc] = (targets[arc] + rng.integers(1, grammar.state_count)) % grammar.state_count
        assert LanguageModel.from_grammar(grammar._replace(targets=targets), symbols) is None


def test_a_boost_multiplies_the_odds_of_a_word_after_every_history():
    model = model_of(0)
    boosted = model.boosted({"d": 4})
    assert_normalised(boosted)
    for history in product("abd", repeat=2):
        odds = [
            probability(each, history, "d") / probability(each, history, "e") for each in (model, boosted)
        ]
        assert odds[1] == pytest.approx(4 * odds[0], rel=1e-4)


def test_new_words_and_phrases_change_little_else():
    model = model_of(0)
    phrases = {("new",): 1e-3, ("x", "y", "a", "z", "b"): 1e-4, ("a", "w"): 1e-4}
    larger = model.with_phrases(phrases)
    assert_normalised(larger)
    assert larger.unigram_probabilities()["new"] == pytest.approx(1e-3, rel=0.01)
    for place in range(1, 5):
        assert probability(larger, ["c", *"xyaz"[:place]], "yazb"[place - 1]) > 0.8
    assert (
        0.01 > probability(larger, "a", "w") > 10 * probability(model.with_phrases({("w",): 1e-5}), "a", "w")
    )
    tried = sentences_of(0, 400)[300:]
    assert larger.perplexity(tried).value == pytest.approx(model.perplexity(tried).value, rel=0.005)


def test_a_word_list_is_a_unigram_model_that_takes_phrases():
    model = LanguageModel.from_frequencies({"a": 60, "b": 30, "c": 10})
    assert_normalised(model)
    assert math.exp(-model.cost_at_rank(0.8)) == pytest.approx(model.unigram_probabilities()["b"])
    larger = model.with_phrases({("x", "a", "c"): 1e-3})
    assert probability(larger, "xa", "c") > 0.8 and len(rows_of(larger.table, 3)) == 1
