"""Which of a folder's files are recordings."""

from itertools import islice
from pathlib import PurePath

from storage.audio.byte_range import ByteRange
from storage.audio.containers import open_container
from storage.errors import InputError
from storage.io.streams import file_stamp, open_input


def _suffixes(names: str) -> frozenset[str]:
    return frozenset(f".{name}" for name in names.split())


_AUDIO = _suffixes(
    "3ga aac ac3 adts aif aifc aiff amr ape au awb bwf caf dss dts eac3 flac m4a m4b m4p m4r mka mp2 mp3 mpc "
    "mpga oga ogg opus qcp ra rf64 shn snd sph spx tak tta voc w64 wav wave weba wma wv wv1 wv2"
)
_VIDEO = _suffixes("3g2 3gp 3gpp asf avi f4v flv m2ts m4v mkv mov mp4 mpeg mpg mxf ogv rm rmvb vob webm wmv")
# These cannot be read. They count, so that they are refused by name and not passed over.
HEADERLESS = _suffixes("alaw g722 g729 gsm pcm raw sln ulaw vox")
_LOCKED = _suffixes("aa aax ds2")
SUFFIXES = _AUDIO | _VIDEO | HEADERLESS | _LOCKED

_NOT_MEDIA = _suffixes(
    "7z ark arpa arrow ass avif bmp bz2 cha conf csv ctm cue doc docx eaf fst gif heic htm html ini jpeg "
    "jpg json jsonl lab log m3u m3u8 md mdl npy npz parquet pdf phn pkl png pt py rar rtf rttm scp sh srt "
    "ssa stm svg tar textgrid tgz tif tiff toml trn trs tsv txt vtt webp wrd xls xlsx xml xz yaml yml zip zst"
)
_FRAMES_TO_TRY = 8  # other data can look like a frame or two of MP3


def _holds_audio(path: str) -> bool:
    import av

    try:
        with open_input(path) as stream, open_container(ByteRange(stream)) as container:
            tracks = container.streams.audio
            return bool(tracks and list(islice(container.decode(tracks[0]), _FRAMES_TO_TRY)))
    except InputError:
        return True  # it cannot be opened, and reading it will say why
    except (av.FFmpegError, OSError, ValueError):
        return False


def is_media_file(path: str) -> bool:
    """Tell whether a local file or an s3:// object is meant as a recording, be it readable or not.

    A suffix of audio or video is enough. With an unknown suffix, or none, the content decides.
    """
    suffix = PurePath(path.removesuffix(".gz")).suffix.lower()
    if suffix in SUFFIXES:
        return True
    if suffix in _NOT_MEDIA or not file_stamp(path):
        return False
    return _holds_audio(path)
