"""Long recordings of the made-up language, whose words have known times."""

from typing import NamedTuple

import numpy as np
import soundfile

from experiments.demo_speech import RATE, WORDS, say_with_times


class Sentence(NamedTuple):
    words: list[str]
    times: np.ndarray  # the start and the end of each word

    @property
    def typed(self):
        return f"{' '.join(self.words).capitalize()}."


def write_chapter(path, count, seed):
    """Write so many sentences as one recording, with their text beside it."""
    rng = np.random.default_rng(seed)
    sentences = []
    path.parent.mkdir(parents=True, exist_ok=True)
    with soundfile.SoundFile(path, "w", RATE, 1) as stream:
        for _ in range(count):
            words = rng.choice(WORDS, rng.integers(6, 12)).tolist()
            samples, times = say_with_times(words, rng)
            sentences.append(Sentence(words, times + stream.frames / RATE))
            stream.write(samples)
    path.with_suffix(".txt").write_text("\n".join(sentence.typed for sentence in sentences))
    return sentences


def spoken_between(sentences, start, end):
    return [
        word
        for sentence in sentences
        for word, middle in zip(sentence.words, sentence.times.mean(axis=1), strict=True)
        if start <= middle < end
    ]


def bare_words(text):
    return "".join(sign for sign in text.lower() if sign.isalpha() or sign == " ").split()
