"""The features of transcribed clips, in a store that lasts until the clips change."""

from collections.abc import Sequence
from contextlib import suppress
from functools import partial

from components.features.front_end import FrontEnd
from runner.events import Listener, start_progress
from runner.features.audio_source import AudioSource
from runner.features.compress import SourceChangedError, compress
from storage.audio.spans import Clip, Span
from storage.errors import InputError, require
from storage.ingest.batches import shard_values_for
from storage.io.folder import Folder
from storage.io.streams import file_stamp
from storage.store.reader import Store

MAX_FRAMES = 200_000  # of an utterance: half an hour, and a little for playing it slowly


def _in_earlier_order(clips: Sequence[Clip], folder: Folder) -> Sequence[Clip]:
    """If the folder has a store of these clips, its order stays, since a run may have been trained on it."""
    by_key = {clip.key: clip for clip in clips}
    with suppress(InputError):
        keys = list(Store(folder))
        if by_key.keys() == set(keys):
            return [by_key[key] for key in keys]
    return clips


def make_features(
    front_end: FrontEnd,
    name: str,
    clips: Sequence[Clip],
    folder: Folder,
    address: str | None,
    listener: Listener,
    noises: Sequence[Span] = (),
) -> Store:
    clips = _in_earlier_order(clips, folder)
    meter = start_progress(listener, f"computing the features of {name}", len(clips))
    job = partial(
        compress,
        store=folder.url,
        overwrite=True,
        address=address,
        progress=lambda done: meter(done.utterances),
    )
    options = front_end.mel.options
    seconds = sum(clip.span.likely_seconds(file_stamp(clip.span.recording.path)) for clip in clips)

    def source() -> AudioSource:
        audio = AudioSource([name], clips, front_end, noises)
        audio.shard_values = shard_values_for(seconds * options.rate / options.shift * options.dim)
        return audio

    try:
        job(source(), reuse=True)
    except SourceChangedError:
        job(source())
    store = Store(folder)
    longest = clips[int(store.rows.argmax())]
    require(
        store.rows.max() <= MAX_FRAMES,
        f"{longest.label}: it is longer than half an hour; cut it with a segments file,"
        " or a manifest's start and end",
    )
    return store
