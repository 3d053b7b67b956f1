"""What is said of a model's errors, and of the transcripts that it is trained on."""

import numpy as np
import pytest
from scipy.stats import binomtest

from components.decoding.alignment import Misfit
from components.language.dictionary import Dictionary
from runner.pipeline.clean import misfitting_keys
from runner.pipeline.judge import Judge, TimedScorer
from runner.pipeline.survey import AudioFacts, Surveyed
from runner.pipeline.texts import read_source
from runner.recognition.intervals import rate_with_interval
from runner.recognition.scoring import scoring_normaliser
from runner.recognition.seen_sentences import SeenSentences
from runner.recognition.verdict import Verdict
from storage.corpus.corpus import Corpus
from storage.corpus.splitting import HeldOutUnit
from storage.corpus.utterance import Utterance

WORDS = ["turn", "on", "off", "the", "light"]


def test_no_errors_in_few_words_prove_little():
    rate = rate_with_interval(np.zeros(10), np.full(10, 3), 30)
    assert rate == pytest.approx((0, 0, 100 * binomtest(0, 30).proportion_ci(method="wilson").high), abs=1e-4)


def test_the_interval_holds_the_true_rate_though_speakers_differ():
    rng = np.random.default_rng(0)
    lengths = np.full(8, 200)
    rates = [rate_with_interval(rng.binomial(lengths, rng.beta(4, 16, 8)), lengths, 1600) for _ in range(400)]
    assert 0.92 < np.mean([rate.low < 20 < rate.high for rate in rates]) < 0.98


def judge(pairs, *, words=WORDS, speaker="ben", can_pronounce=lambda word: True):
    held_out = Corpus(Utterance(f"u{n}", "u.wav", said, speaker) for n, (said, _) in enumerate(pairs))
    scorer = TimedScorer(scoring_normaliser(words), keep_details=True)
    for utterance, (said, heard) in zip(held_out, pairs, strict=True):
        scorer.add(utterance.key, said, heard)
    training = Corpus([Utterance("t", "t.wav", "on", "anna")])
    return Judge(
        held_out=held_out,
        unit=HeldOutUnit.GIVEN,
        training=Surveyed(training, {"t": AudioFacts(1800, 16000, False, "", "")}),
        left_out_share=0.0,
        files={},
        language_model=None,
        model_words=words,
        can_pronounce=can_pronounce,
        missing_words_path="missing_words.txt",
        sentences_in_lm=0,
        lm_source="--lm",
    ).judge(scorer)


def test_it_says_how_much_of_the_error_is_words_that_the_model_lacks():
    pairs = [
        ("Turn on the [noise] kettle.", "turn on the light off"),
        ("turn off the light", "turn on the light"),
    ]
    judgement = judge(pairs)
    lines = judgement.verdict.lines()
    assert lines[0].startswith("held-out WER: 37.50%, on 8 words (CER ")
    assert "the model lacks: 1 of the 8 held-out words (12.5%), which make 2 of the 3 errors" in lines
    assert "next step: give --lm much more text" in lines[-1]
    assert judgement.notes["unknown"] == [{"word": "kettle", "count": 1}]
    assert Verdict.of_record(judgement.notes["verdict"]) == judgement.verdict
    assert "give --lexicon" in judge(pairs, can_pronounce=WORDS.__contains__).verdict.advice


@pytest.mark.parametrize(
    ("speaker", "expected"),
    [
        ("ben", "by 1 speaker that it was not trained on"),
        ("anna", "by 1 speaker that it was also trained on"),
        (None, "The speakers are unknown"),
    ],
)
def test_it_says_on_whom_it_was_measured(speaker, expected):
    assert expected in judge([("turn on", "turn on")], speaker=speaker).verdict.measured_on


def test_a_model_with_nearly_every_word_wrong_is_refused_though_most_letters_are_right():
    judgement = judge([("lights turns offs", "light turn off")] * 19 + [("turn on light", "turn on light")])
    assert judgement.verdict.wer.value == 95 and judgement.verdict.cer.value < 25
    assert "95.0% of the held-out words wrong" in judgement.complaint


def test_where_words_are_parts_of_written_ones_the_cer_leads_and_decides():
    judgement = judge(
        [("안녕하세요 여러분", "안 녕하 세요 여러 분")], words=["안녕", "하세요", "여러분", "안", "분"]
    )
    assert judgement.verdict.lines()[0].startswith("held-out CER: 0.00%, on 8 characters (WER 166.67%")
    assert judgement.complaint is None


def count_seen(held_out_texts, lm):
    held_out = Corpus(Utterance(f"u{n}", "u.wav", text) for n, text in enumerate(held_out_texts))
    seen = SeenSentences(held_out)
    read_source(str(lm), Dictionary(spells_by_letters=True).normaliser, seen, lambda event: None)
    return seen.count(held_out)


def test_held_out_sentences_are_found_in_a_book_however_it_is_wrapped(tmp_path):
    (lm := tmp_path / "book").write_text(
        "Go home. It was late, and the last\nof the boats had come in. Stay!\n"
    )
    assert count_seen(["go home", "and the last of the boats had come in"], lm) == 2
    assert count_seen(["home", "the last of the trains had long since gone"], lm) == 0


def test_held_out_sentences_are_found_in_an_arpa_file(tmp_path):
    words = ["<s>", *"abcdefg", "</s>"]
    sections = [
        [f"-1 {' '.join(words[start : start + order])}" for start in range(len(words) - order + 1)]
        for order in (1, 2, 3)
    ]
    lines = ["\\data\\", *(f"ngram {order}={len(rows)}" for order, rows in enumerate(sections, 1))]
    for order, rows in enumerate(sections, 1):
        lines += [f"\\{order}-grams:", *(f"{row} -0.5" if order < 3 else row for row in rows)]
    (lm := tmp_path / "lm.arpa").write_text("\n".join([*lines, "\\end\\", ""]))
    assert count_seen(["a b c d e f g", "a b c e d f g"], lm) == 1


def misfits(prefix, count, per_frame, against_decoys):
    ratios = np.linspace(*against_decoys, count)
    return {f"{prefix}{n}": Misfit(per_frame + n / 1000, 1.0, ratio) for n, ratio in enumerate(ratios)}


def test_hard_speech_is_kept_and_wrong_transcripts_are_not_however_many():
    right = misfits("right", 100, 0.2, (0.05, 0.3)) | misfits("hard", 5, 2.0, (0.2, 0.39))
    assert misfitting_keys(right) == set()
    few = misfits("wrong", 3, 2.0, (0.6, 0.9))
    assert misfitting_keys(right | few) == few.keys()
    most = misfits("wrong", 300, 2.0, (0.7, 1.3))
    assert misfitting_keys(right | most) == most.keys()
