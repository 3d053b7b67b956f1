"""From an audio file or a command's output to mono samples."""

import io
import re
from typing import BinaryIO, NamedTuple

import numpy as np

from storage.errors import InputError, blame, require
from storage.io.streams import is_command, open_named_input
from storage.kaldi.specifiers import Place

MAX_SAMPLES = 1 << 30  # of a recording: 18 hours at 16 kHz, or 6 at 48
MIN_RATE, MAX_RATE = 1_000, 768_000
FULL_SCALE = 32768  # Kaldi's features expect the range of 16-bit integers

# libsndfile opens a file twenty times as fast as FFmpeg does. But it only guesses an MP3's length, and it
# knows none of the other three.
_FFMPEG_FORMATS = {".mp3": "mp3", ".m4a": "mp4", ".mp4": "mp4", ".aac": "aac", ".webm": "webm"}
SUFFIXES = frozenset((".wav", ".flac", ".ogg", ".oga", ".opus", ".aif", ".aiff", ".sph", *_FFMPEG_FORMATS))
_LOUDEST = 1e9
_BLOCK, _HEAD = 1 << 20, 256
_UNKNOWN_SIZE = 0x7F000000  # a program that writes WAV to a pipe puts this or more in the header
_LEAST_SHARE = 0.9  # of what the header says; some recorders lose their last buffer
_SHORT_DATA = re.compile(r"^data : (\d+) \(should be (\d+)\)", re.MULTILINE)


class Audio(NamedTuple):
    samples: np.ndarray  # float32, up to FULL_SCALE
    rate: int

    @property
    def seconds(self) -> float:
        return len(self.samples) / self.rate


def _mono(block: np.ndarray, channel: int | None) -> np.ndarray:
    """`block` is (samples, channels)."""
    channels = block.shape[1]
    require(channel is None or channel < channels, f"it has {channels} channels, so none is number {channel}")
    if block.dtype != np.int16:
        require(np.abs(block).max(initial=0) < _LOUDEST, "its samples are not finite")
        block = block * FULL_SCALE
    if channel is None and channels > 1:
        return block.mean(axis=1, dtype=np.float32)
    return block[:, channel or 0].astype(np.float32)


def _add(blocks: list[np.ndarray], block: np.ndarray, count: int) -> int:
    require(count + len(block) <= MAX_SAMPLES, f"it has more than {MAX_SAMPLES} samples; split it")
    blocks.append(block)
    return count + len(block)


def _handle(stream: BinaryIO) -> BinaryIO | int:
    """With a file's descriptor, libsndfile need not call back into Python to read."""
    return stream.fileno() if isinstance(getattr(stream, "raw", None), io.FileIO) else stream


def _with_libsndfile(stream: BinaryIO, channel: int | None) -> tuple[list[np.ndarray], int]:
    import soundfile

    blocks: list[np.ndarray] = []
    try:
        with soundfile.SoundFile(_handle(stream), closefd=False) as file:
            for stated, found in _SHORT_DATA.findall(file.extra_info):
                is_whole = int(stated) >= _UNKNOWN_SIZE or int(found) >= _LEAST_SHARE * int(stated)
                require(is_whole, f"it is cut short: it has {found} of its {stated} bytes of audio")
            count, size = 0, max(1, min(file.frames, _BLOCK))
            kind = "int16" if file.subtype == "PCM_16" else "float32"  # NumPy converts faster
            while count < file.frames and len(block := file.read(size, kind, always_2d=True)):
                count = _add(blocks, _mono(block, channel), count)
            return blocks, file.samplerate
    except soundfile.LibsndfileError as error:
        raise InputError(f"it is damaged, or is not audio of a known kind ({error.error_string})") from None


def _with_ffmpeg(stream: BinaryIO, container: str, channel: int | None) -> tuple[list[np.ndarray], int]:
    import av

    blocks: list[np.ndarray] = []
    try:
        # With the format named, FFmpeg cannot take the file for a playlist and open what that lists.
        with av.open(stream, "r", format=container) as file:
            require(file.streams.audio, "it has no audio track")
            count, rate = 0, file.streams.audio[0].rate
            to_floats = av.AudioResampler("fltp")
            for frame in file.decode(audio=0):
                for floats in to_floats.resample(frame):
                    count, rate = _add(blocks, _mono(floats.to_ndarray().T, channel), count), floats.rate
            return blocks, rate
    except (av.FFmpegError, ValueError) as error:
        raise InputError(f"it is damaged, or is not {container} audio ({error})") from None


def _seekable(source: BinaryIO, place: Place) -> BinaryIO:
    if place.offset is not None:  # in an ark of WAV files
        source.seek(place.offset)
        head = source.read(8)
        return io.BytesIO(head + source.read(int.from_bytes(head[4:], "little")))
    if source.seekable() and not is_command(place.path):
        return source
    data = source.read()  # a WAV header from a pipe may give 0 for a size that it does not know
    return io.BytesIO(
        data[:_HEAD].replace(b"data\0\0\0\0", b"data\xff\xff\xff\xff", data[:4] == b"RIFF") + data[_HEAD:]
    )


def read_audio(place: Place, channel: int | None = None, folder: str | None = None) -> Audio:
    """With no `channel`, the mean of them all. A command runs in `folder`."""
    with open_named_input(place.path, folder, "an audio file") as source, blame(place):
        stream = _seekable(source, place)
        container = _FFMPEG_FORMATS.get(place.path[place.path.rfind(".") :].lower())
        blocks, rate = (
            _with_ffmpeg(stream, container, channel) if container else _with_libsndfile(stream, channel)
        )
        require(blocks, "it holds no samples")
        require(
            MIN_RATE <= rate <= MAX_RATE, f"its rate is {rate} Hz; the limits are {MIN_RATE} and {MAX_RATE}"
        )
    return Audio(blocks[0] if len(blocks) == 1 else np.concatenate(blocks), rate)
