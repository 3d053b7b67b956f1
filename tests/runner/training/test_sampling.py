import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from components.backends.reference import Backend
from descant import Store
from runner import schedule
from runner.data.chunks import Group
from runner.data.dataset import Dataset
from runner.data.frame_chunks import LabelChunks
from runner.data.sampling import Sampler, permute
from runner.features.compress import compress
from runner.objectives.base import FRAMES_PER_HOUR
from runner.settings import Settings
from runner.targets.frame_store import store_targets
from runner.targets.frame_targets import read_labels
from runner.targets.matching import TargetTable
from runner.training import defaults
from storage.io.locations import open_folder
from tests.components.support import write_ark


@given(st.integers(1, 3000), st.integers(0, 2**60))
def test_permute_is_a_permutation(count, key):
    assert sorted(permute(np.arange(count), count, key)) == list(range(count))


def test_the_shuffle_mixes_the_whole_corpus_and_differs_by_pass():
    sampler = Sampler([Group(8, 10**10)], 500, seed=0)
    first, second = (sampler.draws(range(n, n + 1))[0].chunks for n in (0, sampler.per_pass))
    assert np.histogram(first, 5, (0, 10**10))[0].min() > 70
    assert not set(first) & set(second)


@given(st.lists(st.integers(1, 60), min_size=1, max_size=3), st.integers(1, 9), st.integers(1, 7))
def test_every_pass_takes_each_chunk_once_however_it_is_shared_out(counts, size, step):
    sampler = Sampler([Group(5, count) for count in counts], size, seed=3)
    total = 2 * sampler.per_pass
    draws = [draw for n in range(0, total, step) for draw in sampler.draws(range(n, min(total, n + step)))]
    assert [d.chunks.tolist() for d in draws] == [d.chunks.tolist() for d in sampler.draws(range(total))]
    taken = [
        (h.pass_number, h.group, c) for d in draws for h in d.halves() for c in h.chunks[h.live].tolist()
    ]
    assert sorted(taken) == [
        (p, g, c) for p in (0, 1) for g, count in enumerate(counts) for c in range(count)
    ]


@given(st.integers(1, 500), st.integers(1, 9), st.integers(1, 30))
def test_rounds_cover_the_run(total, workers, per_job):
    numbers = []
    while len(numbers) < total:
        jobs = schedule.share_out(len(numbers), total, workers, per_job)
        assert all(jobs) and len(jobs) <= workers
        numbers += [number for job in jobs for number in job]
    assert numbers == list(range(total))


@pytest.mark.parametrize(("widths", "stride"), [((8,), 1), ((30, 12), 1), ((24,), 3)])
def test_each_frame_is_trained_once_a_pass_with_its_own_features(tmp_path, widths, stride):
    """Features hold their utterance and row, and labels number all output frames."""
    lengths = [1, 2, 7, 8, 9, 31, 64, 100]
    features = {f"u{u}": np.array([[u, row] for row in range(n)], np.float32) for u, n in enumerate(lengths)}
    frames = [(u, row) for u, n in enumerate(lengths) for row in range(0, n, stride)]
    lines = [
        f"u{u} {' '.join(str(i) for i, f in enumerate(frames) if f[0] == u)}" for u in range(len(lengths))
    ]
    write_ark(tmp_path / "feats.ark", features)
    (tmp_path / "labels").write_text("\n".join(reversed(lines)))
    compress(tmp_path / "feats.ark", tmp_path / "store", method=6, local=True)  # exact for small integers
    store = Store(tmp_path / "store")
    table = TargetTable(str(tmp_path / "labels"), len(frames), stride)
    targets = store_targets(store, table, read_labels, open_folder(tmp_path / "t"))
    dataset = Dataset(store, "none", LabelChunks(targets, widths, 0), 4, 0)
    per_pass = dataset.sampler.per_pass
    for number in range(3):
        seen = []
        for draw in dataset.sampler.draws(range(number * per_pass, (number + 1) * per_pass)):
            batch = dataset.minibatch(Backend(), draw, (2, 1), False)
            assert batch.l2_count == batch.supervision.weights.sum()
            for t, b in np.argwhere(batch.supervision.weights[:, :, 0]):
                seen.append(label := batch.supervision.ids[t, b, 0])
                u, row = frames[label]
                around = [[u, np.clip(row + offset, 0, lengths[u] - 1)] for offset in (-2, -1, 0, 1)]
                assert batch.inputs["input"][t * stride : t * stride + 4, b].tolist() == around
        assert sorted(seen) == list(range(len(frames)))


def test_schedules():
    dropout = schedule.DropoutSchedule.parse("0,0@0.20,0.3@0.50,0")
    assert [dropout.at(p) for p in (0, 0.2, 0.35, 0.5, 1)] == pytest.approx([0, 0, 0.15, 0.3, 0])
    assert schedule.DropoutSchedule.parse("0,0.2,0").at(0.5) == 0.2
    assert schedule.learning_rate(0.01, 0.0001, 0.5, False) == pytest.approx(0.001)
    assert schedule.learning_rate(0.01, 0.0001, 0.9, True) == 0.0001
    for text in ("", "0,1", "0,0.1@0.7,0.2@0.3,0", "x"):
        with pytest.raises(ValueError):
            schedule.DropoutSchedule.parse(text)


@pytest.mark.parametrize("objective", [{}, {"objective": "chain", "chain-dir": "c"}])
def test_defaults_suit_minutes_and_a_thousand_hours(objective):
    settings = Settings.parse({"network": "n", "train": "t", "train-targets": "a", "out": "o", **objective})
    small = defaults.choose(settings, 72_000, 18, "cuda", 2)
    large = defaults.choose(settings, 1000 * FRAMES_PER_HOUR, 80, "cuda", 8)
    assert 4 * 72_000 / (small.minibatch_size * max(small.chunk_width)) > 200  # updates
    assert 4 * 72_000 / (2 * small.frames_per_round) > 25  # rounds
    assert (large.minibatch_size, large.chunk_width[0] >= 140) == (64, True)
    assert large.frames_per_round > 100 * 64 * 150
