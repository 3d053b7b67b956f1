"""Descant's public API. Each name is imported on first use, so a program loads only what it needs."""

import importlib
from typing import TYPE_CHECKING, Any

from descant.installation import check_installation

if TYPE_CHECKING:
    from components import matrix as matrix
    from experiments.recipes.adapt import AdaptResult as AdaptResult
    from experiments.recipes.adapt import adapt as adapt
    from experiments.recipes.align import AlignResult as AlignResult
    from experiments.recipes.align import align as align
    from experiments.recipes.build import BuildResult as BuildResult
    from experiments.recipes.build import build as build
    from experiments.recipes.check import CheckResult as CheckResult
    from experiments.recipes.check import check as check
    from experiments.recipes.label import LabelResult as LabelResult
    from experiments.recipes.label import label as label
    from experiments.recipes.train import TrainResult as TrainResult
    from experiments.recipes.train import train as train
    from experiments.recipes.transcribe import TranscribeResult as TranscribeResult
    from experiments.recipes.transcribe import Transcription as Transcription
    from experiments.recipes.transcribe import UnreadableAudioError as UnreadableAudioError
    from experiments.recipes.transcribe import transcribe as transcribe
    from experiments.recipes.vocabulary import VocabularyResult as VocabularyResult
    from experiments.recipes.vocabulary import vocabulary as vocabulary
    from runner.events import RunError as RunError
    from runner.inference.acoustic_model import AcousticModel as AcousticModel
    from runner.pipeline.cutting.suspects import Suspect as Suspect
    from runner.pipeline.findings.finding import Finding as Finding
    from runner.recognition.intervals import Rate as Rate
    from runner.recognition.scoring import ErrorCounts as ErrorCounts
    from runner.recognition.verdict import Verdict as Verdict
    from storage.annotations.timed_text import Word as Word
    from storage.codec.compressed import CompressedMatrix as CompressedMatrix
    from storage.corpus.utterance import Utterance as Utterance
    from storage.errors import InputError as InputError
    from storage.ingest.writer import StoreWriter as StoreWriter
    from storage.store.reader import Store as Store

_MODULE_OF_NAME = {
    "AcousticModel": "runner.inference.acoustic_model",
    "AdaptResult": "experiments.recipes.adapt",
    "AlignResult": "experiments.recipes.align",
    "BuildResult": "experiments.recipes.build",
    "CheckResult": "experiments.recipes.check",
    "CompressedMatrix": "storage.codec.compressed",
    "ErrorCounts": "runner.recognition.scoring",
    "Finding": "runner.pipeline.findings.finding",
    "InputError": "storage.errors",
    "LabelResult": "experiments.recipes.label",
    "Rate": "runner.recognition.intervals",
    "RunError": "runner.events",
    "Store": "storage.store.reader",
    "StoreWriter": "storage.ingest.writer",
    "Suspect": "runner.pipeline.cutting.suspects",
    "TrainResult": "experiments.recipes.train",
    "TranscribeResult": "experiments.recipes.transcribe",
    "Transcription": "experiments.recipes.transcribe",
    "UnreadableAudioError": "experiments.recipes.transcribe",
    "Utterance": "storage.corpus.utterance",
    "Verdict": "runner.recognition.verdict",
    "VocabularyResult": "experiments.recipes.vocabulary",
    "Word": "storage.annotations.timed_text",
    "adapt": "experiments.recipes.adapt",
    "align": "experiments.recipes.align",
    "build": "experiments.recipes.build",
    "check": "experiments.recipes.check",
    "label": "experiments.recipes.label",
    "matrix": "components",
    "train": "experiments.recipes.train",
    "transcribe": "experiments.recipes.transcribe",
    "vocabulary": "experiments.recipes.vocabulary",
}

if not TYPE_CHECKING:  # or a type checker would accept any name
    __all__ = list(_MODULE_OF_NAME)

    def __getattr__(name: str) -> Any:
        if name not in _MODULE_OF_NAME:
            raise AttributeError(f"module 'descant' has no attribute {name!r}")
        check_installation()
        if name == "matrix":
            return importlib.import_module("components.matrix")
        return getattr(importlib.import_module(_MODULE_OF_NAME[name]), name)


def __dir__() -> list[str]:
    return list(_MODULE_OF_NAME)
