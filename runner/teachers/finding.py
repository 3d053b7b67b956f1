"""Finding the teacher that `--teacher` names, and refusing one that cannot do the work."""

import re
from importlib.util import find_spec
from pathlib import Path

from components.formats.model_folder import holds_model
from runner.events import Listener, StageStarted
from runner.teachers.ctc import CtcTeacher
from runner.teachers.hub import CONFIG, HubModel
from runner.teachers.teacher import Teacher
from runner.teachers.vosk import VoskTeacher
from runner.teachers.whisper import WhisperTeacher
from storage.errors import InputError, require
from storage.io.locations import open_folder
from storage.io.streams import is_s3
from storage.text.language import Language

SELF = "self"  # in place of a teacher: a first model of the transcribed audio

_HUB_NAME = re.compile(r"\w[\w.-]*/\w[\w.-]*")
_EXTRA = ("ctranslate2", "faster_whisper", "huggingface_hub", "torch", "transformers")


def _check_extra(name: str) -> None:
    lacking = [module for module in _EXTRA if not find_spec(module)]
    require(
        not lacking,
        f"--teacher {name} needs the extra `teacher`, of which {', '.join(lacking)} cannot be imported."
        " In Descant's folder, run: pip install '.[teacher]'",
    )


def _is_hub_name(name: str) -> bool:
    """A mistyped path to a folder that is here must not be sent to the hub."""
    return bool(_HUB_NAME.fullmatch(name)) and not Path(name).parent.exists()


def find_teacher(name: str, language_code: str | None, listener: Listener) -> Teacher:
    """Check a teacher, and fetch it if `name` is one on the hub. No weights are loaded yet."""
    language = Language.parse(language_code) if language_code else None
    folder = open_folder(name)
    if folder.is_folder():
        if holds_model(folder) or not folder.exists(CONFIG):
            return VoskTeacher.of(name)
        require(not is_s3(name), f"--teacher {name}: copy it from S3 to a folder that every worker sees")
        _check_extra(name)
        model = HubModel(folder.url)
    else:
        require(
            _is_hub_name(name),
            f"--teacher {name} is no folder. Give a model's folder, or its name on the Hugging Face hub, such"
            " as openai/whisper-small",
        )
        _check_extra(name)
        listener(StageStarted(f"fetching {name}"))
        model = HubModel.on_hub(name)

    config = model.settings(CONFIG)
    require("auto_map" not in config, f"--teacher {name} needs code of its own, which Descant does not run")
    if config.get("model_type") == "whisper":
        return WhisperTeacher.of(model, language)
    architectures = str(config.get("architectures") or "of no known kind")
    if "ForCTC" not in architectures:
        raise InputError(
            f"--teacher {name} is {architectures}. A teacher is Whisper, a CTC model that was trained to"
            " write text, or a Vosk model"
        )
    return CtcTeacher.of(model, language)
