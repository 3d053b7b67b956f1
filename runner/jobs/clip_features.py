"""The features of transcribed clips, in a store that lasts until the clips change."""

from collections.abc import Sequence
from functools import partial

from components.features.front_end import FrontEnd
from runner.events import Listener, begin_stage
from runner.jobs.audio_source import AudioSource
from runner.jobs.compress import SourceChangedError, compress
from storage.audio.clips import Clip, Span
from storage.errors import require
from storage.io.folder import Folder
from storage.store.reader import Store

MAX_FRAMES = 200_000  # of an utterance: half an hour, and a little for playing it slowly


def make_features(
    front_end: FrontEnd,
    name: str,
    clips: Sequence[Clip],
    folder: Folder,
    address: str | None,
    tell: Listener,
    noises: Sequence[Span] = (),
) -> Store:
    meter = begin_stage(tell, f"computing the features of {name}", len(clips))
    job = partial(
        compress,
        store=folder.url,
        overwrite=True,
        address=address,
        progress=lambda done: meter(done.utterances),
    )
    try:
        job(AudioSource([name], clips, front_end, noises), reuse=True)
    except SourceChangedError:
        job(AudioSource([name], clips, front_end, noises))
    store = Store(folder)
    longest = clips[int(store.rows.argmax())]
    require(
        store.rows.max() <= MAX_FRAMES,
        f"{longest.label}: it is longer than half an hour; cut it with a segments file,"
        " or a manifest's start and end",
    )
    return store
