"""Levels, silence and clipping, and the fingerprint of a long recording."""

import tracemalloc

import numpy as np
import pytest
import soundfile

from experiments.demo_speech import RATE, WORDS, say
from storage.audio.excerpts import stream_spans
from storage.audio.fingerprint import Fingerprinter, similarities
from storage.audio.levels import LevelMeter
from storage.audio.spans import Span
from storage.kaldi.specifiers import Place
from tests.audio import voice

CODINGS = [("wav", "PCM_16"), ("wav", "FLOAT"), ("flac", "PCM_24"), ("mp3", None), ("ogg", None)]


def speech(seed=0):
    samples = say(WORDS[:6], np.random.default_rng(seed))
    return samples / np.abs(samples).max()


def levels_of(tmp_path, samples, suffix="wav", subtype=None):
    path = tmp_path / f"audio.{suffix}"
    soundfile.write(path, samples, RATE, subtype)
    for _, excerpt in stream_spans([Span(Place(str(path), None))], None):
        meter = LevelMeter(excerpt.rate)
        for block in excerpt.blocks:
            meter.add(block)
    return meter.result()


@pytest.mark.parametrize("coding", CODINGS)
@pytest.mark.parametrize("ceiling", [1.0, 0.3])
def test_clipping_is_found_in_any_coding_and_at_any_level(tmp_path, coding, ceiling):
    samples = speech()
    clipped = ceiling * np.clip(samples / np.quantile(np.abs(samples), 0.95), -1, 1)
    share = levels_of(tmp_path, clipped, *coding).clipped_share
    assert share == pytest.approx(0.05, abs=0.002 if coding[1] else 0.02)


@pytest.mark.parametrize("coding", CODINGS)
@pytest.mark.parametrize("gain", [10, 40])
def test_hard_clipping_is_found(tmp_path, coding, gain):
    assert levels_of(tmp_path, np.clip(gain * speech(), -1, 1), *coding).clipped_share > 0.05


@pytest.mark.parametrize("coding", [*CODINGS, ("wav", "ULAW"), ("wav", "PCM_U8")])
def test_speech_that_only_touches_full_scale_is_not_clipped(tmp_path, coding):
    for samples in (speech(0), speech(1), 0.1 * speech(2), voice(3)):
        assert levels_of(tmp_path, samples, *coding).clipped_share == 0


def test_floats_beyond_full_scale_are_not_clipped(tmp_path):
    assert levels_of(tmp_path, 4 * speech(), "wav", "FLOAT").clipped_share == 0


@pytest.mark.parametrize("hertz", [200, 440, 1000])
def test_a_tone_is_clipped_only_if_its_top_is_flat(tmp_path, hertz):
    tone = np.sin(2 * np.pi * hertz * np.arange(RATE) / RATE)
    assert levels_of(tmp_path, 0.5 * tone).clipped_share == 0
    assert levels_of(tmp_path, np.clip(3 * tone, -1, 1)).clipped_share > 0.7


def test_level_and_silence_take_no_notice_of_an_offset(tmp_path):
    rng = np.random.default_rng(0)
    samples = 0.2 + np.concatenate([rng.normal(0, 0.1, RATE), rng.normal(0, 0.001, 3 * RATE)])
    levels = levels_of(tmp_path, samples)
    assert levels.speech_db == pytest.approx(-20, abs=1)
    assert levels.silence_share == 0.75


def test_less_than_a_frame_is_silence(tmp_path):
    assert levels_of(tmp_path, np.array([0.5, -0.5])).silence_share == 1


def test_hours_of_audio_take_little_memory_and_keep_their_contour():
    rate = 1000  # so that each sample is a step
    gains = np.random.default_rng(0).uniform(100, 1000, 64)
    block = np.resize(np.float32([1, -1]), 10 * rate + 1)

    def contour(blocks_per_gain):
        fingerprinter = Fingerprinter(rate)
        for gain in np.repeat(gains, blocks_per_gain):
            fingerprinter.add(block * np.float32(gain))
        return fingerprinter.result().contour

    tracemalloc.start()
    of_ten_hours = contour(56)
    _, peak_bytes = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak_bytes < 50e6
    assert similarities([of_ten_hours], [contour(1)])[0, 0] > 0.999
