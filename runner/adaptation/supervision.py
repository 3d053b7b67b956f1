"""From clips with transcripts to what `descant train` takes: features, lattices and a chain folder."""

from collections import Counter
from collections.abc import Iterator, Sequence
from functools import partial

import numpy as np

from components.hmm.lattice import read_lattice
from components.hmm.lexicon import Lexicon
from components.hmm.phone_model import PhoneModelOptions
from components.hmm.phones import PhoneFinder
from components.hmm.tree import tree_bytes
from runner.adaptation.original import Original
from runner.cluster.tasks import Processes, RayTasks
from runner.events import Listener, Notice, Stage, begin_stage
from runner.inference.alignments import Aligner, make_lattices
from runner.jobs.audio_source import AudioSource
from runner.jobs.chain_graphs import graph_files, phone_ngrams
from runner.jobs.compress import SourceChangedError, compress
from runner.jobs.job_folders import job_files, read_jobs
from storage.audio.clips import Clip
from storage.errors import require
from storage.io.folder import Folder
from storage.store.reader import Store

MAX_FRAMES = 200_000  # of an utterance: half an hour, and a little for playing it slowly

_PHONE_MODEL = PhoneModelOptions(order=3, unpruned_order=2, extra_states=500)
_SHARES = (0.5, 0.4, 0.1)  # of the transcripts, the language model's sentences and the vocabulary
_COUNTS = 10**8  # in all, so that a count of 1 is small
_SAMPLED_WORDS, _WORDS_A_SENTENCE = 100_000, 10


def make_features(
    original: Original, name: str, clips: Sequence[Clip], folder: Folder, address: str | None, tell: Listener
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
        job(AudioSource([name], clips, original.front_end), reuse=True)
    except SourceChangedError:
        job(AudioSource([name], clips, original.front_end))
    store = Store(folder)
    longest = clips[int(store.rows.argmax())]
    require(
        store.rows.max() <= MAX_FRAMES,
        f"{longest.label}: it is longer than half an hour; cut it with a segments file,"
        " or a manifest's start and end",
    )
    return store


def align(
    original: Original,
    lexicon: Lexicon,
    clips: Sequence[Clip],
    store: Store,
    folder: Folder,
    address: str | None,
    tell: Listener,
) -> None:
    cmvn, transcripts = original.feeding.online_cmvn, {clip.key: str(clip.text).split() for clip in clips}
    aligner = Aligner(original.model.network, original.hmms, original.stride, cmvn, store, lexicon.silence)
    runner, meter = (
        RayTasks(address) if address else Processes(),
        begin_stage(tell, "aligning the transcripts", len(clips)),
    )
    if failed := make_lattices(aligner, transcripts, lexicon, folder, runner, meter):
        first = next(clip for clip in clips if clip.key == failed[0])
        complaint = (
            f"{len(failed)} of {len(clips)} transcripts have more words than their audio can hold,"
            f" such as {first.label}"
        )
        require(2 * len(failed) < len(clips), complaint)
        tell(Notice(f"{complaint}; they are left out"))


def _aligned(original: Original, lattices: Folder) -> Iterator[np.ndarray]:
    """The phones of one path through each lattice, so that the denominator is sure to have one."""
    finder = PhoneFinder(original.hmms.model)
    for _, _, lattice in read_jobs(job_files(lattices, "lat", "lattices"), read_lattice):
        assert lattice
        first_arcs, state, arcs = np.searchsorted(lattice.sources, np.arange(len(lattice.times))), 0, []
        while state < len(lattice.times) - 1:
            arcs.append(first_arcs[state])
            state = lattice.targets[arcs[-1]]
        yield finder.in_alignment(lattice.ids[lattice.first_ids[arcs[:-1]]])


def _said(original: Original, lexicon: Lexicon) -> Iterator[np.ndarray]:
    rng = np.random.default_rng(0)
    for words in original.graph.sample(_SAMPLED_WORDS):
        for first in range(0, len(words), _WORDS_A_SENTENCE):
            yield lexicon.say(words[first : first + _WORDS_A_SENTENCE], rng)


def _listed(lexicon: Lexicon) -> Iterator[np.ndarray]:
    """Every pronunciation, between silences."""
    pause, ways = (
        (lexicon.silence,) * bool(lexicon.silence),
        [own for ways in lexicon.words.values() for own in ways],
    )
    for first in range(0, len(ways), _WORDS_A_SENTENCE):
        yield np.array(
            [*pause, *(phone for own in ways[first : first + _WORDS_A_SENTENCE] for phone in own + pause)],
            np.int32,
        )


def make_chain_folder(
    original: Original, lexicon: Lexicon, lattices: Folder, folder: Folder, tell: Listener
) -> None:
    """A denominator of the new transcripts alone would let the model forget every other word."""
    tell(Stage("making the denominator"))
    ngrams: Counter[tuple[int, ...]] = Counter()
    for sentences, share in zip(
        (_aligned(original, lattices), _said(original, lexicon), _listed(lexicon)), _SHARES, strict=True
    ):
        total = (own := phone_ngrams(sentences, _PHONE_MODEL.order)).total()
        ngrams.update({ngram: max(1, round(share * _COUNTS * count / total)) for ngram, count in own.items()})
    files = graph_files(ngrams, original.hmms, _PHONE_MODEL) | {"tree": tree_bytes(original.hmms.tree)}
    for name, data in files.items():
        folder.write(name, data)
