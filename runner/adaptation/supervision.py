"""From clips with transcripts to what `descant train` takes: lattices and a chain folder."""

from collections import Counter
from collections.abc import Iterator, Sequence

import numpy as np

from components.hmm.tree import tree_bytes
from components.language.lexicon import Lexicon
from components.supervision.phone_model import PhoneModelOptions
from runner.adaptation.original import Original
from runner.events import Listener, Notice, StageStarted, start_progress
from runner.inference.alignments import Aligner, make_lattices, place_aligner
from runner.sections import WorkerSettings
from runner.targets.chain_graphs import aligned_phones, graph_files, phone_ngrams
from storage.audio.spans import Clip
from storage.errors import require
from storage.io.folder import Folder
from storage.store.reader import Store

_BEAM = 6.0
_PHONE_MODEL = PhoneModelOptions(order=3, unpruned_order=2, extra_states=500)
_SHARES = (0.5, 0.4, 0.1)  # of the transcripts, the language model's sentences and the vocabulary
_COUNTS = 10**8  # in all, so that a count of 1 is small
_SAMPLED_WORDS, _WORDS_A_SENTENCE = 100_000, 10


def align(
    original: Original,
    lexicon: Lexicon,
    clips: Sequence[Clip],
    store: Store,
    folder: Folder,
    machines: WorkerSettings,
    listener: Listener,
) -> None:
    cmvn, transcripts = original.feeding.online_cmvn, {clip.key: str(clip.text).split() for clip in clips}
    aligner = Aligner(
        original.model.network, original.hmms, original.stride, cmvn, store, lexicon.silence, _BEAM
    )
    aligner, runner = place_aligner(aligner, machines, listener)
    meter = start_progress(listener, "aligning the transcripts", len(clips))
    misfits = make_lattices(aligner, transcripts, lexicon, folder, runner, meter)
    if failed := [key for key, misfit in misfits.items() if misfit is None]:
        first = next(clip for clip in clips if clip.key == failed[0])
        complaint = (
            f"{len(failed)} of {len(clips)} transcripts have more words than their audio can hold,"
            f" such as {first.label}"
        )
        require(2 * len(failed) < len(clips), complaint)
        listener(Notice(f"{complaint}; they are left out"))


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
    original: Original, lexicon: Lexicon, lattices: Folder, folder: Folder, listener: Listener
) -> None:
    """A denominator of the new transcripts alone would let the model forget every other word."""
    listener(StageStarted("making the denominator"))
    ngrams: Counter[tuple[int, ...]] = Counter()
    for sentences, share in zip(
        (aligned_phones(lattices, original.hmms.model), _said(original, lexicon), _listed(lexicon)),
        _SHARES,
        strict=True,
    ):
        total = (own := phone_ngrams(sentences, _PHONE_MODEL.order)).total()
        ngrams.update({ngram: max(1, round(share * _COUNTS * count / total)) for ngram, count in own.items()})
    files = graph_files(ngrams, original.hmms, _PHONE_MODEL) | {"tree": tree_bytes(original.hmms.tree)}
    for name, data in files.items():
        folder.write(name, data)
