"""A CTC model as a teacher, in Transformers: wav2vec 2.0, MMS, HuBERT and their like."""

import math
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass

import numpy as np
import yaml

from runner.teachers.hub import CARD, CONFIG, HubModel
from runner.teachers.speech import RATE
from runner.teachers.teacher import Hearing, Teacher, Transcriber, as_heard
from storage.audio.decoding import Audio
from storage.errors import InputError, require
from storage.text.language import Language

_GPU_BATCH = 16


def _code_of(name: str) -> str | None:
    """Return the language of a name such as `eng` or `srp-script_latin`, as `--language` would have it."""
    with suppress(InputError):
        return Language.parse(name.partition("-")[0]).code
    return None


def choose_adapter(names: Iterable[str], language: Language) -> str | None:
    """Choose among the languages of an MMS model. Some have an adapter for each of their scripts."""
    from babel import Locale

    script = Locale("en").scripts.get(language.script, language.script).lower()
    fitting = sorted(name for name in names if _code_of(name) == language.code)
    return min(fitting, key=lambda name: script not in name, default=None)


def _languages_on_card(model: HubModel) -> set[str]:
    """Return the languages that the head of a model's card names. It may name none."""
    parts = model.text(CARD).split("---", 2)
    try:
        head = yaml.load(parts[1], yaml.BaseLoader) if len(parts) == 3 else None  # `no` is Norwegian
    except (yaml.YAMLError, RecursionError):
        head = None
    names = head.get("language", []) if isinstance(head, dict) else []
    names = names if isinstance(names, list) else [names]
    return set(filter(None, (_code_of(name) for name in names if isinstance(name, str))))


@dataclass(frozen=True, kw_only=True)
class CtcTeacher(Teacher):
    min_confidence = 0.85

    model: HubModel
    adapter: str | None  # of an MMS model's language

    @classmethod
    def of(cls, model: HubModel, language: Language | None) -> "CtcTeacher":
        adapter = None
        vocabularies = model.settings("vocab.json")
        has_adapters = model.settings(CONFIG).get("adapter_attn_dim") and any(
            isinstance(vocabulary, dict) for vocabulary in vocabularies.values()
        )
        if has_adapters:
            if not language:
                raise InputError(f"--teacher {model.name} cannot tell its languages apart; give --language")
            adapter = choose_adapter(vocabularies, language)
            require(adapter, f"--teacher {model.name} lacks the language {language.code}")
        elif language and (codes := _languages_on_card(model)):
            require(
                language.code in codes,
                f"--teacher {model.name} lacks the language {language.code}. Its {CARD} names"
                f" {', '.join(sorted(codes))}",
            )
        model = model.with_weights(f"adapter.{adapter}.safetensors") if adapter else model.with_weights()
        return cls(
            name=model.name,
            digest=model.digest(),
            memory_bytes=model.memory_bytes(),
            model=model,
            adapter=adapter,
        )

    def load(self, device: str, threads: int) -> Transcriber:
        return _Ctc(self, device, threads)


class _Ctc:
    def __init__(self, teacher: CtcTeacher, device: str, threads: int) -> None:
        import torch
        from transformers import AutoFeatureExtractor, AutoModelForCTC, AutoTokenizer

        torch.set_num_threads(threads)
        with teacher.model.for_transformers() as folder:
            self._front_end = AutoFeatureExtractor.from_pretrained(folder, trust_remote_code=False)
            self._tokenizer = AutoTokenizer.from_pretrained(folder, trust_remote_code=False)
            network, report = AutoModelForCTC.from_pretrained(
                folder, trust_remote_code=False, use_safetensors=True, output_loading_info=True
            )
            if teacher.adapter:
                network.load_adapter(teacher.adapter, use_safetensors=True)
                self._tokenizer.set_target_lang(teacher.adapter)
        # Transformers would fill them in at random. The mask's embedding serves only in training.
        lacking = sorted(name for name in report["missing_keys"] if "masked_spec_embed" not in name)
        require(not lacking, f"--teacher {teacher.model.name} lacks weights: {', '.join(lacking[:3])}")
        self._network = network.to(device, torch.float32 if device == "cpu" else torch.float16).eval()
        self._batch_size = 1 if device == "cpu" else _GPU_BATCH  # padding would only cost a CPU time

    def _hear(self, stretches: Sequence[np.ndarray]) -> list[Hearing]:
        import torch

        inputs = self._front_end(list(stretches), sampling_rate=RATE, padding="longest", return_tensors="pt")
        with torch.inference_mode():
            logits = self._network(**inputs.to(self._network.device, dtype=self._network.dtype)).logits
            log_probabilities, tokens = logits.float().log_softmax(-1).cpu().max(-1)
        longest = max(map(len, stretches))
        hearings = []
        for number, stretch in enumerate(stretches):
            frame_count = math.ceil(tokens.shape[1] * len(stretch) / longest)
            its_tokens = tokens[number, :frame_count]
            is_letter = its_tokens != self._network.config.pad_token_id
            confidence = log_probabilities[number, :frame_count][is_letter].mean().exp().nan_to_num()
            hearings.append(Hearing(self._tokenizer.decode(its_tokens.tolist()), float(confidence)))
        return hearings

    def __call__(self, audio: Sequence[Audio], language: str | None) -> list[Hearing]:
        by_length = sorted(range(len(audio)), key=lambda number: len(audio[number].samples))
        hearings: dict[int, Hearing] = {}
        for first in range(0, len(audio), self._batch_size):
            numbers = by_length[first : first + self._batch_size]
            heard = self._hear([as_heard(audio[number]) for number in numbers])
            hearings.update(zip(numbers, heard, strict=True))
        return [hearings[number] for number in range(len(audio))]
