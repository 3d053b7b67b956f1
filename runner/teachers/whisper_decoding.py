"""Running Whisper in CTranslate2. Short stretches of speech share its 30 s window."""

import ctypes
import math
import sys
from collections.abc import Sequence
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np

from runner.teachers.speech import RATE
from runner.teachers.teacher import GAP_SECONDS, WINDOW_SECONDS, Hearing, as_heard, fill_windows
from storage.audio.decoding import Audio

# Whisper hardly tells these apart, so one is never taken for a foreign language in another.
_KINDRED = (
    *({"no", "nn", "da", "sv"}, {"hr", "bs", "sr", "sl", "mk"}, {"hi", "ur"}, {"id", "ms", "jw", "su"}),
    *({"zh", "yue"}, {"es", "gl", "ca", "oc"}, {"pt", "gl"}, {"cs", "sk"}, {"nl", "af"}, {"de", "lb", "yi"}),
)
_FOREIGN_ODDS = 20  # of the likeliest language against the expected one

_MAX_TOKENS = 440  # of the decoder's 448 places
_INPUT_SECONDS = 0.01  # of a frame, like the next
_OUTPUT_SECONDS = 0.02
_END_DELAY_SECONDS = 0.1  # the attention leaves a word about so long after its end

_CUBLAS = "libcublas.so.12"

# From glibc's malloc.h.
_M_TRIM_THRESHOLD = -1
_M_MMAP_MAX = -4
_M_ARENA_MAX = -8


def keep_freed_memory() -> None:
    """Attention takes and frees 70 MB or more in each layer. Fresh pages for it nearly double the time."""
    if tune_malloc := getattr(ctypes.CDLL(None), "mallopt", None):
        tune_malloc(_M_MMAP_MAX, 0)
        tune_malloc(_M_ARENA_MAX, 1)
        tune_malloc(_M_TRIM_THRESHOLD, 2**31 - 1)


def _load_cublas() -> None:
    """CTranslate2 opens it by name at its first product, and does not look among pip's packages."""
    packaged = (Path(folder, "nvidia/cublas/lib", _CUBLAS) for folder in sys.path)
    ctypes.CDLL(str(next(filter(Path.exists, packaged), _CUBLAS)))


def foreign_language(probabilities: dict[str, float], expected: str) -> str | None:
    """Return the language that is spoken, if it is clearly not the expected one or one of its kin."""
    kindred = {expected, *chain.from_iterable(group for group in _KINDRED if expected in group)}
    likeliest = max(probabilities, key=probabilities.__getitem__)
    kindred_probability = sum(probabilities.get(code, 0) for code in kindred)
    return likeliest if probabilities[likeliest] > _FOREIGN_ODDS * kindred_probability else None


class WhisperDecoder:
    def __init__(self, folder: Path, device: str, threads: int, checks_language: bool) -> None:
        import ctranslate2
        import tokenizers
        from faster_whisper.feature_extractor import FeatureExtractor

        keep_freed_memory()
        if device == "cuda":
            _load_cublas()
        self._device = device
        self._checks_language = checks_language
        self._model = ctranslate2.models.Whisper(
            str(folder), device, compute_type="auto", intra_threads=threads
        )
        self._vocabulary = tokenizers.Tokenizer.from_file(str(folder / "tokenizer.json"))
        self._front_end = FeatureExtractor(feature_size=self._model.n_mels)

    def _tokenizer(self, language: str) -> Any:
        from faster_whisper.tokenizer import Tokenizer

        return Tokenizer(self._vocabulary, self._model.is_multilingual, "transcribe", language)

    def _encode(self, windows: Sequence[Sequence[np.ndarray]]) -> Any:
        from ctranslate2 import StorageView

        size = WINDOW_SECONDS * RATE
        features = []
        for stretches in windows:
            samples = np.concatenate([np.pad(stretch, (0, int(GAP_SECONDS * RATE))) for stretch in stretches])
            features.append(self._front_end(np.pad(samples, (0, size))[:size], padding=0))
        batch = np.ascontiguousarray(features, np.float32)
        if self._device != "cpu":
            return self._model.encode(StorageView.from_array(batch))
        # A batch makes a CPU no faster at this, and multiplies the memory.
        encoded = [np.array(self._model.encode(StorageView.from_array(one[None]))) for one in batch]
        return StorageView.from_array(np.concatenate(encoded))

    def _languages(self, encoded: Any, count: int, expected: str | None) -> list[dict[str, float]]:
        """Return the probability of each language, in each window."""
        if expected and not self._checks_language:
            return [{expected: 1.0}] * count
        ranked = self._model.detect_language(encoded)
        return [{token.strip("<|>"): probability for token, probability in pairs} for pairs in ranked]

    def _hear(self, windows: Sequence[Sequence[np.ndarray]], language: str | None) -> list[list[Hearing]]:
        """Transcribe a batch of windows. With no language, they get the one that is likeliest over all."""
        encoded = self._encode(windows)
        languages = self._languages(encoded, len(windows), language)
        language = language or max(languages[0], key=lambda code: sum(each[code] for each in languages))
        tokenizer = self._tokenizer(language)
        prompts = [[*tokenizer.sot_sequence, tokenizer.no_timestamps]] * len(windows)
        # CTranslate2 keeps half of `max_length` for the prompt.
        results = self._model.generate(encoded, prompts, beam_size=1, max_length=2 * _MAX_TOKENS)
        texts = [[token for token in result.sequences_ids[0] if token < tokenizer.eot] for result in results]

        ends = [np.cumsum([len(stretch) / RATE + GAP_SECONDS for stretch in window]) for window in windows]
        frame_counts = [int(min(its_ends[-1], WINDOW_SECONDS) / _INPUT_SECONDS) for its_ends in ends]
        is_endless = [len(result.sequences_ids[0]) >= _MAX_TOKENS for result in results]
        texts = [[] if endless else tokens for tokens, endless in zip(texts, is_endless, strict=True)]
        stand_in = tokenizer.encode(".")  # the alignment needs some text
        aligned = [tokens or stand_in for tokens in texts]
        alignments = self._model.align(encoded, tokenizer.sot_sequence, aligned, frame_counts)

        hearings = []
        for number, tokens in enumerate(texts):
            blank = Hearing(
                text="",
                confidence=0.0,
                language=language,
                other_language=foreign_language(languages[number], language),
                is_endless=is_endless[number],
            )
            shares = _share_out(tokens, alignments[number], ends[number], tokenizer)
            hearings.append([blank._replace(text=text, confidence=confidence) for text, confidence in shares])
        return hearings

    def __call__(self, audio: Sequence[Audio], language: str | None) -> list[Hearing]:
        stretches = list(map(as_heard, audio))
        windows = fill_windows(len(stretch) / RATE for stretch in stretches)
        heard = self._hear([[stretches[number] for number in window] for window in windows], language)
        hearings = list(chain.from_iterable(heard))
        # One stretch may have set off a loop, or a script may need more tokens than a full window allows.
        shared = chain.from_iterable(window for window in windows if len(window) > 1)
        again = [number for number in shared if hearings[number].is_endless]
        for first in range(0, len(again), len(windows)):
            numbers = again[first : first + len(windows)]
            alone = self._hear([[stretches[number]] for number in numbers], hearings[0].language)
            for number, (hearing,) in zip(numbers, alone, strict=True):
                hearings[number] = hearing
        return hearings


def _share_out(
    tokens: list[int], alignment: Any, ends: np.ndarray, tokenizer: Any
) -> list[tuple[str, float]]:
    """Give each word of a window to the stretch in which it ends. Returns each one's text and confidence."""
    token_numbers, frames = np.array(alignment.alignments).T
    first_steps = np.searchsorted(token_numbers, np.arange(len(tokens) + 1)).clip(max=len(frames) - 1)
    token_starts = frames[first_steps] * _OUTPUT_SECONDS
    token_probabilities = alignment.text_token_probs
    boundaries = ends[:-1] - GAP_SECONDS / 2 + _END_DELAY_SECONDS

    texts = [""] * len(ends)
    log_probabilities: list[list[float]] = [[] for _ in ends]
    stretch = 0
    first = 0
    for word, its_tokens in zip(*tokenizer.split_to_word_tokens(tokens), strict=True):
        stop = first + len(its_tokens)
        if any(map(str.isalnum, word)):  # a punctuation mark stays with the word before it
            stretch = int(np.searchsorted(boundaries, token_starts[stop]))
            log_probabilities[stretch] += [math.log(max(p, 1e-9)) for p in token_probabilities[first:stop]]
        texts[stretch] += word
        first = stop
    confidences = [math.exp(np.mean(values)) if values else 0.0 for values in log_probabilities]
    return [(text.strip(), confidence) for text, confidence in zip(texts, confidences, strict=True)]
