"""How a trained model is run: its device, its frame rate, and its features."""

from collections.abc import Callable, Iterator

from components.backends.devices import gpu_count
from runner.data.features import beside, choose_cmvn
from storage.errors import InputError, require
from storage.ingest.sources import FeatureSource, Utterance, read_utterances


def resolve_device(device: str) -> str:
    require(device in ("auto", "cpu", "cuda"), f"--device must be auto, cpu or cuda, not {device}")
    return device if device != "auto" else "cuda" if gpu_count() else "cpu"


def stride_beside(model: str) -> int | None:
    """The frame subsampling factor that a decode folder states."""
    folder = beside(model)
    if not folder or not folder.exists("frame_subsampling_factor"):
        return None
    text = folder.read("frame_subsampling_factor").decode("utf-8-sig", "replace").strip()
    if not text.isdecimal() or not 0 < int(text[:9]) <= 100:
        raise InputError(f"{folder.url_of('frame_subsampling_factor')}: expected a small positive integer")
    return int(text)


def read_features(
    model: str, data: str, cmvn: str | None, allow_commands: bool, say: Callable[[str], None]
) -> Iterator[Utterance]:
    """Normalised as `cmvn` asks, or else as the model's folder says."""
    source = FeatureSource(data, allow_commands=allow_commands)
    mode, reason = choose_cmvn(cmvn, model, source.companions.cmvn, data)
    say(f"cmvn {mode} ({reason})")
    return read_utterances(source, mode)
