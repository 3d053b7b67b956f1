"""A small model's size, speed and memory, and what `descant vocabulary` does to one.

    python -m benchmarks.small_model speed SMALL WHOLE AUDIO
    python -m benchmarks.small_model words SMALL AUDIO WORK
    python -m benchmarks.small_model large VOSK_MODEL WORK WORD

`speed` takes a built model, and what `descant vocabulary SMALL --whole-graph` makes of it: the same n-grams.
Each recognises AUDIO in a process of its own: with one recogniser, and with a new one for each utterance.
`words` takes 50 words that AUDIO has out of a model, and adds them back with no pronunciation.
`large` times the adding of one word.
"""

import argparse
import json
import os
import time
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace
from multiprocessing import get_context
from pathlib import Path

import kaldialign
import numpy as np
import soundfile

from benchmarks.support.contenders import ONE_THREAD, peak_resident, processor

_WORD_COUNT = 50
_COMMON_WORDS = 2000  # no model lacks these


def recognise(model_path: str, paths: list[str], keeps_recogniser: bool) -> tuple[list[str], float, int]:
    """Return the texts, the CPU seconds for each second of audio, and the peak memory."""
    import vosk

    vosk.SetLogLevel(-1)
    model = vosk.Model(model_path=model_path)
    recogniser = None
    texts = []
    seconds = 0.0
    started = time.thread_time()
    for path in paths:
        samples, rate = soundfile.read(path, dtype="int16")
        seconds += len(samples) / rate
        if not (recogniser and keeps_recogniser):
            recogniser = vosk.KaldiRecognizer(model, rate)
        results = []
        for first in range(0, len(samples), 4000):
            if recogniser.AcceptWaveform(samples[first : first + 4000].tobytes()):
                results.append(recogniser.Result())
        results.append(recogniser.FinalResult())
        texts.append(" ".join(json.loads(result)["text"] for result in results))
    return texts, (time.thread_time() - started) / seconds, peak_resident(os.getpid())


def wer(references: list[str], texts: list[str]) -> float:
    pairs = [
        (said.lower().split(), heard.lower().split()) for said, heard in zip(references, texts, strict=True)
    ]
    errors = sum(kaldialign.edit_distance(said, heard)["total"] for said, heard in pairs)
    return 100 * errors / sum(len(said) for said, _ in pairs)


def speed(small: str, whole: str, audio: str) -> None:
    from storage.corpus.reading import read_corpus

    corpus = read_corpus(audio)
    paths = [str(utterance.audio) for utterance in corpus]
    for keeps_recogniser in True, False:
        print("One recogniser:" if keeps_recogniser else "A new recogniser for each utterance:")
        factors = []
        for model in small, whole:
            with ProcessPoolExecutor(1, get_context("spawn")) as pool:
                texts, factor, peak = pool.submit(recognise, model, paths, keeps_recogniser).result()
            factors.append(factor)
            size = sum(path.stat().st_size for path in Path(model).rglob("*") if path.is_file())
            print(
                f"  {model}: {size / 1e6:.1f} MB, WER {wer(list(corpus.texts()), texts):.2f}%,"
                f" {1 / factor:.1f} times real time, {peak / 1e6:.0f} MB of memory",
                flush=True,
            )
        print(f"  the first is {factors[1] / factors[0]:.2f} times as fast")


def without_words(model: str, spoken: Counter[str], work: Path) -> list[str]:
    """Write WORK/vosk, which lacks some of the spoken words, and return them."""
    from components.formats.model_folder import ModelFolder
    from components.language.language_model import LanguageModel
    from runner.pipeline.graph import GraphMaker, GraphOptions
    from runner.pipeline.workspace import Workspace
    from runner.recognition.base_model import BaseModel
    from runner.recognition.model_files import write_model
    from storage.io.locations import open_folder

    base = BaseModel.read(ModelFolder.for_vosk(model), lambda event: None)
    layout = base.folder.vosk_layout
    language_model = LanguageModel.from_grammar(base.graph.require_grammar(), layout.word_symbols())
    common = dict(Counter(language_model.unigram_probabilities()).most_common(_COMMON_WORDS))
    candidates = sorted(word for word in spoken if word in language_model and word not in common)
    taken = np.random.default_rng(0).choice(candidates, _WORD_COUNT, replace=False).tolist()

    lexicon = base.graph.weighted_lexicon()
    kept = {word: choices for word, choices in lexicon.pronunciations.items() if word not in taken}
    graph = GraphMaker(
        hmms=base.hmms,
        lexicon=replace(lexicon, pronunciations=kept),
        needed_words=kept,
        other_bytes=0,
        options=GraphOptions(np.inf, is_firm=False, is_whole=False),
        work=Workspace(open_folder(work), None, lambda event: None),
    ).make(language_model)
    files = base.files | {layout.path(name): path for name, path in graph.files.items()}
    write_model(files, open_folder(work / "vosk"))
    return taken


def words(model: str, audio: str, work: str) -> None:
    import descant
    from storage.corpus.reading import read_corpus

    references = [text.lower() for text in read_corpus(audio).texts()]
    taken = without_words(model, Counter(" ".join(references).split()), Path(work))
    added = descant.vocabulary(Path(work, "vosk"), out=Path(work, "added"), add=taken)
    is_elsewhere = [set(text.split()).isdisjoint(taken) for text in references]
    for name, folder in ("the original", model), ("with the words added back", added.model):
        texts = [utterance.text for utterance in descant.transcribe(folder, audio).utterances]
        pairs = (
            kaldialign.align(said.split(), heard.split(), "")
            for said, heard in zip(references, texts, strict=True)
        )
        are_heard = [said == heard for alignment in pairs for said, heard in alignment if said in taken]
        elsewhere = wer(
            np.compress(is_elsewhere, references).tolist(), np.compress(is_elsewhere, texts).tolist()
        )
        print(
            f"{name}: {np.mean(are_heard):.1%} of their {len(are_heard)} occurrences are recognised."
            f" WER {wer(references, texts):.2f}%, and {elsewhere:.2f}%"
            f" in the {sum(is_elsewhere)} other utterances",
            flush=True,
        )


def large(model: str, work: str, word: str) -> None:
    from benchmarks.graph import measure
    from benchmarks.quality import DESCANT

    Path(work).mkdir(parents=True)
    started = time.monotonic()
    measure("vocabulary", f"{DESCANT} vocabulary {Path(model).resolve()} --out new --add {word}", Path(work))
    print(f"{time.monotonic() - started:.0f} s by the clock")


if __name__ == "__main__":
    commands = {"speed": speed, "words": words, "large": large}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("command", choices=commands)
    parser.add_argument("arguments", nargs=3)
    options = parser.parse_args()
    os.environ |= ONE_THREAD
    print(processor())
    commands[options.command](*options.arguments)
