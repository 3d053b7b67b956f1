"""Whisper as a teacher: its languages, and its conversion for CTranslate2."""

import re
import shutil
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from runner.teachers.hub import CONFIG, HubModel
from runner.teachers.teacher import Teacher, Transcriber
from runner.teachers.whisper_decoding import WhisperDecoder
from storage.errors import InputError, require
from storage.text.language import Language

_MIN_MULTILINGUAL_TOKENS = 51865
_LANGUAGE_TOKEN = re.compile(r"<\|([a-z]{2,3})\|>")
_OTHER_CODES = {"nb": "no"}


def _language_codes(model: HubModel) -> dict[str, str]:
    """Return Whisper's code for each of a model's languages, by the code that `--language` comes to."""
    if model.settings(CONFIG).get("vocab_size", 0) < _MIN_MULTILINGUAL_TOKENS:
        return {"en": "en"}
    codes = {}
    for code in _LANGUAGE_TOKEN.findall(model.text("added_tokens.json") or model.text("tokenizer.json")):
        with suppress(InputError):
            codes[Language.parse(code).code] = code
    require(codes, f"--teacher {model.name} has no tokenizer.json")
    return codes | {code: other for code, other in _OTHER_CODES.items() if other in codes}


@dataclass(frozen=True, kw_only=True)
class WhisperTeacher(Teacher):
    min_confidence = 0.4

    model: HubModel
    checks_language: bool

    @classmethod
    def of(cls, model: HubModel, language: Language | None) -> "WhisperTeacher":
        codes = _language_codes(model)
        if language and language.code not in codes:
            raise InputError(
                f"--teacher {model.name} lacks the language {language.code}. It has"
                f" {', '.join(sorted(codes))}. For a language that no teacher has, transcribe some of the"
                " audio and give --teacher self"
            )
        code = codes[language.code] if language else None
        # Tuning on one language spoils the telling of them, and may have used another's code for it.
        is_for_one_language = bool(model.settings("generation_config.json").get("language"))
        require(
            code or not is_for_one_language,
            f"--teacher {model.name} was tuned on one language; give --language",
        )
        model = model.with_weights()
        return cls(
            name=model.name,
            digest=model.digest(),
            memory_bytes=model.memory_bytes(),
            language="en" if len(codes) == 1 else code,
            model=model,
            checks_language=len(codes) > 1 and not is_for_one_language,
        )

    @property
    def finds_language(self) -> bool:
        return self.language is None

    def converted(self) -> Path:
        """Return the model in CTranslate2's format. Each machine makes that once, in the hub's cache."""
        from filelock import FileLock
        from huggingface_hub import cached_assets_path

        cache = cached_assets_path("descant", "whisper")
        folder = cache / self.digest
        with FileLock(cache / f"{self.digest}.lock"):
            if not folder.exists():
                from ctranslate2.converters import TransformersConverter
                from transformers import AutoTokenizer

                unfinished = cache / f"{self.digest}.part"
                with self.model.for_transformers() as source:
                    tokenizer = AutoTokenizer.from_pretrained(source, trust_remote_code=False)
                    TransformersConverter(source).convert(unfinished, quantization="float16", force=True)
                tokenizer.backend_tokenizer.save(str(unfinished / "tokenizer.json"))
                shutil.move(unfinished, folder)
        return folder

    def load(self, device: str, threads: int) -> Transcriber:
        return WhisperDecoder(self.converted(), device, threads, self.checks_language)
