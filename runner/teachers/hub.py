"""A model in Hugging Face's layout, on the hub or in a folder. Only its settings and safetensors are read."""

import json
import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any

from runner.cluster.digests import files_digest
from storage.errors import InputError, require

CONFIG = "config.json"
CARD = "README.md"
WEIGHTS = ("model.safetensors", "model.safetensors.index.json", "model-*-of-*.safetensors")

_SETTINGS = (
    *(CONFIG, CARD, "generation_config.json", "preprocessor_config.json", "processor_config.json"),
    *("tokenizer.json", "tokenizer_config.json", "vocab.json", "merges.txt", "normalizer.json"),
    *("added_tokens.json", "special_tokens_map.json"),
)
_MEMORY_PER_PROCESS = 800 << 20
_MEMORY_PER_WEIGHT_BYTE = 2


@dataclass(frozen=True)
class HubModel:
    name: str  # on the hub, or the folder's absolute path
    revision: str | None = None  # the hub's commit, so that every worker has the same. None for a folder
    patterns: tuple[str, ...] = _SETTINGS  # of the files that are used

    @classmethod
    def on_hub(cls, name: str) -> "HubModel":
        """Fetch a model's settings, and not yet its weights."""
        return cls(name, revision=cls(name, "main")._folder().name)  # noqa: SLF001

    def _folder(self) -> Path:
        if not self.revision:
            require(Path(self.name).is_dir(), f"a worker cannot see {self.name}: use a folder that all share")
            return Path(self.name)
        os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")
        from huggingface_hub import snapshot_download
        from huggingface_hub.errors import HfHubHTTPError
        from huggingface_hub.utils import disable_progress_bars

        disable_progress_bars()
        try:
            folder = snapshot_download(self.name, revision=self.revision, allow_patterns=list(self.patterns))
        except (HfHubHTTPError, OSError, ValueError) as error:
            raise InputError(
                f"--teacher {self.name} is no folder, and the Hugging Face hub did not give a model of that"
                f" name: {first_line(error)}"
            ) from None
        return Path(folder)

    def files(self) -> list[Path]:
        """List the files that are used. A hub's are fetched if this machine lacks them."""
        paths = sorted(self._folder().iterdir())
        return [path for path in paths if any(fnmatchcase(path.name, wanted) for wanted in self.patterns)]

    def text(self, name: str) -> str:
        """Return one of the settings' files, or nothing if the model lacks it."""
        path = self._folder() / name
        return path.read_text(encoding="utf-8-sig", errors="replace") if path.is_file() else ""

    def settings(self, name: str) -> dict[str, Any]:
        try:
            values = json.loads(self.text(name) or "{}")
        except (ValueError, RecursionError):
            values = None
        require(isinstance(values, dict), f"--teacher {self.name}: its {name} is damaged")
        return values

    def with_weights(self, *more: str) -> "HubModel":
        """Fetch the weights, and any `more` files."""
        model = replace(self, patterns=(*self.patterns, *WEIGHTS, *more))
        names = [path.name for path in model.files()]
        has_weights = any(fnmatchcase(name, pattern) for name in names for pattern in WEIGHTS)
        lacking = [name for name in more if name not in names] if has_weights else WEIGHTS[:1]
        if lacking:
            raise InputError(
                f"--teacher {self.name} has no {lacking[0]}. Weights in other formats are not loaded, since a"
                " pickle can run code"
            )
        return model

    def digest(self) -> str:
        return str(files_digest(str(path) for path in self.files() if path.name != CARD))

    def memory_bytes(self) -> int:
        weight_bytes = sum(path.stat().st_size for path in self.files())
        return _MEMORY_PER_PROCESS + _MEMORY_PER_WEIGHT_BYTE * weight_bytes

    @contextmanager
    def for_transformers(self) -> Iterator[str]:
        """Give a folder that has only the files that are used, so that no setting can lead to code."""
        import transformers

        transformers.logging.set_verbosity_error()
        transformers.logging.disable_progress_bar()
        with tempfile.TemporaryDirectory(prefix="descant-") as scratch:
            for path in self.files():
                Path(scratch, path.name).symlink_to(path)
            _check_shards(Path(scratch), self.name)
            yield scratch


def _check_shards(folder: Path, name: str) -> None:
    """An index may name any file, and Transformers would unpickle one that is not a safetensors file."""
    index = folder / WEIGHTS[1]
    shards = json.loads(index.read_bytes())["weight_map"].values() if index.exists() else ()
    for shard in set(shards):
        is_own = fnmatchcase(shard, WEIGHTS[2]) and Path(shard).name == shard
        require(is_own, f"--teacher {name}: {index.name} names {shard}, which is not one of its safetensors")


def first_line(error: Exception) -> str:
    return next(iter(str(error).strip().splitlines()), type(error).__name__)
