"""The script that lays out the benchmarks' corpus."""

import soundfile

from benchmarks.mini_librispeech import lay_out
from storage.corpus.reading import read_corpus
from tests.audio import voice


def test_mini_librispeech_is_split_by_speaker(tmp_path):
    for speaker in "163", "118", "19":
        (chapter := tmp_path / "checkout/LibriSpeech/train-clean-5" / speaker / "7").mkdir(parents=True)
        (chapter / f"{speaker}-7.trans.txt").write_text(f"{speaker}-7-0000 IT'S {speaker}\n")
        soundfile.write(chapter / f"{speaker}-7-0000.flac", voice(), 16000)
    lay_out(tmp_path / "checkout", tmp_path / "out")
    for name, speakers in {"test": ["163"], "train": ["118", "19"], "dev": ["118"], "tune": ["19"]}.items():
        corpus = read_corpus(tmp_path / f"out/{name}.tsv")
        assert [(utterance.speaker, utterance.text) for utterance in corpus] == [
            (speaker, f"IT'S {speaker}") for speaker in speakers
        ]
        assert all(soundfile.info(utterance.span.recording.path).duration == 1 for utterance in corpus)
