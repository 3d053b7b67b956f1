"""Features that are computed as they are compressed."""

import tracemalloc

import numpy as np
import pytest
import soundfile

from components.features.front_end import FrontEnd
from runner.features.audio_source import AudioSource
from storage.audio.excerpts import read_spans
from storage.audio.spans import Span
from storage.codec.compressed import Method
from storage.corpus.utterance import Utterance
from storage.ingest.batches import Encoding, encode_batch, plan
from storage.kaldi.specifiers import Place
from tests.audio import voice

RATE = 16000


@pytest.fixture
def front_end(tmp_path):
    conf = tmp_path / "mfcc.conf"
    conf.write_text("--num-mel-bins=40\n--num-ceps=40\n")
    return FrontEnd.read(str(conf), None)


def write(path, samples):
    soundfile.write(path, samples, RATE)
    return Place(str(path))


def source_of(spans, front_end):
    utterances = [
        Utterance(f"u{number}", span.recording.path, start=span.start, end=span.end)
        for number, span in enumerate(spans)
    ]
    return AudioSource([spans[0].recording.path], utterances, front_end)


def test_entries_keep_their_order_when_their_recordings_alternate(tmp_path, front_end):
    recordings = [write(tmp_path / f"{seed}.wav", voice(6, seed=seed)) for seed in range(2)]
    spans = [Span(recording, start, start + 2) for start in (4, 0, 2) for recording in recordings]
    source = source_of(spans, front_end)
    made = list(source.maker(list(source.entries())))
    assert [entry.key for entry in made] == [f"u{number}" for number in range(6)]
    for entry, span in zip(made, spans, strict=True):
        ((_, audio),) = read_spans([span], None)
        assert np.array_equal(entry.features, front_end.features(audio, entry.key))


def test_a_task_does_not_hold_its_whole_shard(tmp_path, front_end):
    def peak_bytes(minutes):
        recording = write(tmp_path / "a.wav", np.ones(60 * minutes * RATE, np.int16))
        spans = [Span(recording, start, start + 10) for start in range(0, 60 * minutes, 10)]
        source = source_of(spans, front_end)
        source.shard_values = 1 << 30
        (batch,) = plan(source, 0)
        encoding = Encoding(None, Method.AUTO, False, 0, source.base, source.maker)
        tracemalloc.start()
        receipt = encode_batch(batch, encoding)
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        assert len(receipt.kept) == len(spans)
        return peak

    peak_bytes(1)  # loads the kernels
    assert peak_bytes(20) < 1.2 * peak_bytes(2)
