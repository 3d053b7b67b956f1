"""Features and i-vectors against Kaldi's programs."""

import shutil

import numpy as np
import pytest

from components.features.extractor_folder import read_extractor
from components.features.front_end import FrontEnd
from components.features.ivectors import OnlineIvectors
from components.features.mel_kernel import take_logs
from components.features.resampling import LIVE_BAND, resample, resample_blocks
from storage.audio.excerpts import read_spans
from storage.corpus.reading import read_corpus
from storage.errors import InputError
from storage.io.locations import open_folder
from storage.kaldi.tables import TableWriter, read_table
from storage.kaldi.wire import Reader
from tests.audio import voice, write_folder

HIRES = "use-energy=false num-mel-bins=40 num-ceps=40 high-freq=-400 allow-upsample allow-downsample"


def both(kaldi, tmp_path, kind, options, rate, recordings):
    conf = tmp_path / f"{kind}.conf"
    conf.write_text("".join(f"--{option}\n" for option in options.split()))
    data = write_folder(tmp_path / "data", recordings, rate)
    kaldi(f"compute-{kind}-feats --config={conf} scp:{data}/wav.scp ark:{tmp_path}/ark")
    front_end = FrontEnd.read(str(conf), None)
    corpus = read_corpus(data)
    spans = [utterance.span for utterance in corpus]
    ours = [front_end.features(audio, corpus[number].key) for number, audio in read_spans(spans, None)]
    return ours, [matrix for _, matrix in read_table(tmp_path / "ark", Reader.matrix)]


@pytest.mark.parametrize(
    ("kind", "options", "rate"),
    [
        ("mfcc", "", 16000),
        *[("mfcc", HIRES, rate) for rate in (8000, 11025, 16000, 44100, 48000)],
        ("mfcc", "sample-frequency=8000 high-freq=3700 snip-edges=false window-type=hamming", 8000),
        (
            "mfcc",
            "htk-compat raw-energy=false energy-floor=1e8 window-type=blackman cepstral-lifter=0",
            16000,
        ),
        ("mfcc", "htk-compat use-energy=false round-to-power-of-two=false window-type=sine", 16000),
        ("mfcc", "sample-frequency=22050 frame-length=32 frame-shift=7 snip-edges=false", 22050),
        ("fbank", "num-mel-bins=80", 16000),
        ("fbank", "use-energy remove-dc-offset=false preemphasis-coefficient=0 window-type=hanning", 16000),
        ("fbank", "use-energy htk-compat use-power=false window-type=rectangular low-freq=0", 16000),
        ("fbank", "use-log-fbank=false htk-compat", 16000),
    ],
)
def test_features_are_kaldis(kaldi, tmp_path, kind, options, rate):
    recordings = {"long": voice(2.71, rate), "short": voice(0.04, rate, 1)}
    for ours, theirs in zip(
        *both(kaldi, tmp_path, kind, f"dither=0 {options}", rate, recordings), strict=True
    ):
        assert ours.shape == theirs.shape and ours.dtype == np.float32
        assert np.abs(ours - theirs).max() < 1e-3 * np.ptp(theirs)


def test_dither_fills_silence_as_kaldis_does(kaldi, tmp_path):
    (ours,), (theirs,) = both(kaldi, tmp_path, "fbank", "dither=2", 16000, {"quiet": np.zeros(160_000)})
    np.testing.assert_allclose(ours.mean(axis=0), theirs.mean(axis=0), atol=0.15)
    np.testing.assert_allclose(ours.std(axis=0), theirs.std(axis=0), rtol=0.2)


@pytest.mark.parametrize(
    ("name", "text", "complaint"),
    [
        ("pitch.conf", "--sample-frequency=16000", "pitch features are not supported"),
        ("feats.conf", "--min-f0=50", "pitch features are not supported"),
        ("mfcc.conf", "--num-ceps=40", "--num-ceps must be 1 to --num-mel-bins"),
        ("mfcc.conf", "--vtln-warp=0.9", "cannot follow the option --vtln-warp"),
        ("mfcc.conf", "--high-freq=9000", "between 0 and 8000 Hz"),
        ("mfcc.conf", "--frame-length=nan", "--frame-length cannot be nan"),
        ("fbank.conf", "--num-mel-bins=300", "--num-mel-bins is too large"),
    ],
)
def test_a_conf_that_cannot_be_followed_is_named(tmp_path, name, text, complaint):
    (tmp_path / name).write_text(text)
    with pytest.raises(InputError, match=f"{name}: .*{complaint}"):
        FrontEnd.read(str(tmp_path / name), None)


@pytest.mark.parametrize(
    "options",
    [
        "",
        "max-count=10 ivector-period=7 num-gselect=2 min-post=0.2",
        "online-cmvn-iextractor max-remembered-frames=100 posterior-scale=0.5 max-count=100",
    ],
)
def test_ivectors_are_kaldis(kaldi, corpora, tmp_path, options):
    folder = shutil.copytree(corpora / "an4/extractor", tmp_path / "extractor", copy_function=shutil.copyfile)
    with (folder / "ivector_extractor.conf").open("a") as conf:
        conf.writelines(f"--{option}\n" for option in options.split())
    spoken = [matrix for _, matrix in read_table(corpora / "an4/dev/feats.ark", Reader.matrix)]
    features = {"a1": spoken[0], "a2": np.concatenate(spoken[1:14]), "a3": spoken[14][:1], "a4": spoken[15]}
    with TableWriter(f"ark:{tmp_path}/feats") as table:
        for key, matrix in features.items():
            table.write(key, matrix)
    kaldi(
        "ivector-extract-online2 --config=extractor/ivector_extractor.conf"
        " 'ark:echo a a1 a2 a3 a4|' ark:feats ark:ivectors",
        tmp_path,
    )
    ivectors = OnlineIvectors(read_extractor(open_folder(folder)))
    heard, theirs = ivectors.new_speaker(), dict(read_table(tmp_path / "ivectors", Reader.matrix))
    for key, matrix in features.items():
        np.testing.assert_allclose(ivectors.compute(matrix, heard), theirs[key], atol=1e-3)


def test_an_extractor_that_does_not_suit_is_named(corpora, tmp_path):
    (tmp_path / "mfcc.conf").write_text("")
    with pytest.raises(InputError, match=r"dimension 13, and .*extractor takes 40"):
        FrontEnd.read(str(tmp_path / "mfcc.conf"), open_folder(corpora / "an4/extractor"))
    with pytest.raises(InputError, match=r"it has no final\.ie, final\.dubm"):
        read_extractor(open_folder(tmp_path))


def test_logarithms_are_as_exact_as_float32_allows():
    values = np.float32(2) ** np.random.default_rng(0).uniform(-23, 127, 10_000).astype(np.float32)
    values = np.append(values, np.float32([0, 1, 1.0001, np.inf, np.nan]))
    floor = np.float32(1e-7)
    expected = np.log(np.maximum(values, floor).astype(np.float64))
    take_logs(values, floor)
    np.testing.assert_allclose(values, expected, rtol=3e-7)


@pytest.mark.parametrize(("rate", "wanted"), [(44100, 16000), (8000, 16000), (17600, 16000), (8000, 8000)])
def test_resampling_block_by_block_gives_the_same_samples(rate, wanted):
    samples = voice(1.3, rate).astype(np.float32)
    blocks = np.split(samples, [1, 8, 3000, 3001, 9000])
    streamed = np.concatenate(list(resample_blocks(blocks, rate, wanted, LIVE_BAND)))
    np.testing.assert_allclose(streamed, resample(samples, rate, wanted, LIVE_BAND), atol=1e-6)
