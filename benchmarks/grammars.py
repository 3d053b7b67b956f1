"""Commands and rejection: run-time grammars of 20 phrases and [unk], through the vosk package alone.

    python -m benchmarks.grammars VOSK_MODEL SPEECH [--other AUDIO] [--words 2 4] [--grammars 10]

Each grammar's phrases are cut from the transcribed SPEECH, between the words that the model finds when it is
told the transcript, and get a little quiet on each side. A command is recognised if Vosk gives its words, and
nothing else but [unk]. Other speech is cuts of SPEECH, or of AUDIO, that have none of the phrases, and a
fifth as many noises. One is accepted if a whole phrase is anywhere in what Vosk gives.
"""

import argparse
import json
from collections.abc import Iterator
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import soundfile
import vosk
from scipy.signal import lfilter, resample_poly

from components.formats.model_folder import ModelFolder
from storage.corpus.reading import read_corpus
from storage.corpus.utterance import Utterance
from storage.text.normaliser import Normaliser

RATE = 16000
UNKNOWN = "[unk]"

_PHRASES = 20
_OTHER_CUTS = 40  # for each grammar
_FRAME = RATE // 100
_QUIET_SECONDS = 0.3
_QUIET_LEVEL = 10  # of 32,768


class Clip(NamedTuple):
    text: str
    samples: np.ndarray


def load(utterance: Utterance) -> np.ndarray:
    samples, rate = soundfile.read(utterance.audio, dtype="int16")
    return resample_poly(samples.astype(float), RATE, rate)


def hear(model: vosk.Model, phrases: list[str], samples: np.ndarray) -> list[dict]:
    """Return the words, with their times."""
    recogniser = vosk.KaldiRecognizer(model, RATE, json.dumps(phrases, ensure_ascii=False))
    recogniser.SetWords(True)
    samples = samples.clip(-32768, 32767).astype(np.int16)
    results = []
    for first in range(0, len(samples), 4000):
        if recogniser.AcceptWaveform(samples[first : first + 4000].tobytes()):
            results.append(recogniser.Result())
    results.append(recogniser.FinalResult())
    return [word for result in results for word in json.loads(result).get("result", ())]


def padded(samples: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    before, after = rng.normal(0, _QUIET_LEVEL, (2, int(_QUIET_SECONDS * RATE)))
    return np.concatenate([before, samples, after])


def quietest_sample(samples: np.ndarray, start: float, end: float) -> int:
    firsts = range(int(start * RATE), int(end * RATE) + 1, _FRAME)
    return min(firsts, key=lambda first: np.square(samples[first - _FRAME // 2 : first + _FRAME // 2]).sum())


def cut_phrases(
    model: vosk.Model, speech: list[Utterance], lengths: range, rng: np.random.Generator
) -> Iterator[Clip]:
    """Cut each utterance that Vosk can follow word for word into phrases."""
    for utterance in speech:
        samples = load(utterance)
        words = hear(model, [utterance.text], samples)
        if [word["word"] for word in words] != utterance.words:
            continue
        # A chain model may call half of a word silence, so its times alone would clip the phrases.
        gaps = [quietest_sample(samples, before["end"], after["start"]) for before, after in pairwise(words)]
        bounds = [0, *gaps, len(samples)]
        first = 0
        while len(words) - first >= lengths.start:
            end = min(first + rng.choice(lengths), len(words))
            cut = samples[bounds[first] : bounds[end]]
            yield Clip(" ".join(utterance.words[first:end]), padded(cut, rng))
            first = end


def cut_anywhere(speech: list[Utterance], rng: np.random.Generator) -> Iterator[Clip]:
    """Cut a stretch of one to three seconds from each utterance. Its text is that of the whole."""
    for utterance in speech:
        samples = load(utterance)
        length = int(rng.uniform(1, 3) * RATE)
        first = rng.integers(max(1, len(samples) - length))
        yield Clip(utterance.text or "", padded(samples[first : first + length], rng))


def make_noise(rng: np.random.Generator) -> np.ndarray:
    """Make two seconds of hiss, rumble, hum or knocks."""
    times = np.arange(2 * RATE) / RATE
    white = rng.normal(size=len(times))
    kinds = [
        white,
        lfilter([1], [1, -0.98], white),
        sum(np.sin(2 * np.pi * harmonic * rng.uniform(50, 400) * times) for harmonic in (1, 2, 3)),
        lfilter([1], [1, -0.9], white) * np.exp(-30 * (times % rng.uniform(0.2, 0.7))),
    ]
    noise = kinds[rng.integers(len(kinds))]
    return padded(noise / noise.std() * rng.uniform(100, 3000), rng)


def has_phrase(text: str, phrases: list[str]) -> bool:
    return any(f" {phrase} " in f" {text} " for phrase in phrases)


def text_heard(model: vosk.Model, phrases: list[str], samples: np.ndarray) -> str:
    return " ".join(word["word"] for word in hear(model, [*phrases, UNKNOWN], samples))


def measure(model: vosk.Model, commands: list[Clip], others: list[Clip], grammar_count: int) -> None:
    rng = np.random.default_rng(0)
    outcomes: dict[str, list[bool]] = {}
    for _ in range(grammar_count):
        by_text = {commands[number].text: commands[number] for number in rng.permutation(len(commands))}
        phrases = list(by_text)[:_PHRASES]
        for phrase in phrases:
            text = text_heard(model, phrases, by_text[phrase].samples)
            words = [word for word in text.split() if word != UNKNOWN]
            outcomes.setdefault("commands recognised", []).append(words == phrase.split())
            outcomes.setdefault("  with no [unk] beside them", []).append(text == phrase)
        unlike = [clip.samples for clip in others if not has_phrase(clip.text, phrases)]
        speech = [unlike[number] for number in rng.permutation(len(unlike))[:_OTHER_CUTS]]
        noises = [make_noise(rng) for _ in range(_OTHER_CUTS // 5)]
        for kind, clips in ("speech", speech), ("noise", noises):
            for samples in clips:
                is_accepted = has_phrase(text_heard(model, phrases, samples), phrases)
                outcomes.setdefault("other speech and noise accepted", []).append(is_accepted)
                outcomes.setdefault(f"  {kind}", []).append(is_accepted)
    for name, results in outcomes.items():
        print(f"{name}: {np.mean(results):.1%} of {len(results)}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("model")
    parser.add_argument("speech")
    parser.add_argument("--other")
    parser.add_argument(
        "--words", type=int, nargs=2, default=[2, 4], help="the least and the most in a phrase"
    )
    parser.add_argument("--grammars", type=int, default=10)
    options = parser.parse_args()

    vosk.SetLogLevel(-1)
    model = vosk.Model(model_path=options.model)
    normaliser = Normaliser(ModelFolder.for_vosk(options.model).vosk_layout.word_symbols().values())
    rng = np.random.default_rng(0)
    speech = read_corpus(options.speech).with_texts(normaliser.normalise)
    known = [utterance for utterance in speech if all(word in normaliser for word in utterance.words)]
    commands = list(cut_phrases(model, known, range(options.words[0], options.words[1] + 1), rng))
    others = commands
    if options.other:
        others = list(cut_anywhere(list(read_corpus(options.other).with_texts(normaliser.normalise)), rng))
    print(f"{len(commands):,} phrases were cut from {len(known):,} of {len(speech):,} utterances")
    measure(model, commands, others, options.grammars)


if __name__ == "__main__":
    main()
