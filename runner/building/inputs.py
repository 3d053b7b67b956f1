"""The texts of a build, read and checked before any audio is."""

from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import partial
from itertools import chain

from components.formats.files import read_network_text
from components.language.dictionary import UNKNOWN_WORDS, Dictionary
from runner.building import networks
from runner.building.basis import MISSING_WORDS, Basis
from runner.building.language import Language, read_language
from runner.building.request import Request
from runner.cluster.stage import digest_of, digest_of_list
from runner.data.features import check_features
from runner.data.transcribed import commonest, counted_lines, read_clips, read_transcribed, split
from runner.events import Listener, Notice
from runner.sections import TrainingSettings
from runner.training.initial_model import outline
from storage.corpus.corpus import ClipTable
from storage.errors import error_context, require
from storage.io.folder import Folder

_HELD_OUT = 0.05
_ANY_PDFS = 104


class _Normaliser(dict[str, str]):
    """Puts a transcript in the dictionary's words. A corpus has few distinct tokens, so it keeps them."""

    def __init__(self, dictionary: Dictionary) -> None:
        self._dictionary = dictionary

    def __missing__(self, token: str) -> str:
        self[token] = " ".join(self._dictionary.words_of(token))
        return self[token]

    def __call__(self, text: str) -> str:
        return " ".join(filter(None, map(self.__getitem__, text.split())))

    def count(self, texts: Iterable[str | None]) -> Counter[str]:
        """The words of texts that are still as they were read."""
        counts = Counter[str]()
        for token, count in Counter(chain.from_iterable(map(str.split, map(str, texts)))).items():
            for word in self[token].split():
                counts[word] += count
        return counts


@dataclass(frozen=True)
class Inputs:
    dictionary: Dictionary
    training: ClipTable  # their texts are in the dictionary's words, like the next's
    held_out: ClipTable
    word_counts: Counter[str]  # of both
    noises: ClipTable
    network: str | None  # its text
    language: Language | None  # of --lm
    method: Callable[[], dict[str, str | None]]  # it digests every transcript, so it waits until it is needed

    def list_missing_words(self, folder: Folder, listener: Listener) -> None:
        counts = self.word_counts.copy()
        counts.update(self.language.words if self.language else {})
        lacking = (
            word for word in counts if not self.dictionary.ways(word) and word.lower() not in UNKNOWN_WORDS
        )
        missing = Counter({word: counts[word] for word in lacking})
        folder.write(MISSING_WORDS, counted_lines(missing))
        if missing:
            advice = (
                "write numbers and signs out in letters"
                if self.dictionary.spells
                else "add them to the lexicon"
            )
            listener(
                Notice(
                    f"{len(missing):,} words have no pronunciation: {commonest(missing)}."
                    f" {folder.url_of(MISSING_WORDS)} lists them; {advice}"
                )
            )


def _read_network(path: str) -> str:
    text = read_network_text(path)
    with error_context(path):
        network = outline(networks.with_outputs(text, _ANY_PDFS), 0)
        require("ivector" not in network.inputs, "`descant build` makes no i-vectors, so remove that input")
        check_features(network, "`descant build`", networks.INPUT_DIM, None)
        require(network.dims.get("output") == _ANY_PDFS, f"write its output's dim as {networks.OUTPUT_DIM}")
    return text


def _method(request: Request, clips: ClipTable, noises: ClipTable, network: str | None) -> dict:
    """No path is part of it, so a corpus may move."""
    names = [
        str(field.alias) for field in TrainingSettings.model_fields.values() if field.alias != "allow-worse"
    ]
    given = TrainingSettings.parse(
        {"seed": 0} | {name: request.flags[name] for name in names if name in request.flags}
    )
    transcripts = ((clip.key, clip.span[1:3], str(clip.text).split()) for clip in clips[clips.key_order()])
    return {
        "audio or transcripts": digest_of_list(transcripts),
        "--noise": digest_of(sorted(noises.keys())) if noises else None,
        "--network": network and digest_of(network.split()),
        "--preset": request.preset,
        **{
            f"--{name}": str(value)
            for name, value in given.model_dump(by_alias=True, exclude_unset=True).items()
        },
    }


def _check_unchanged(request: Request, earlier: Basis, method: dict[str, str | None]) -> None:
    for name in {**method, **earlier.method}:
        require(
            method.get(name) == earlier.method.get(name),
            f"{request.folder} was started with other {name}; restore that, or choose another --out."
            " Only --lexicon and --lm may change once a model is trained",
        )


def read_inputs(request: Request, earlier: Basis | None, listener: Listener) -> Inputs:
    dictionary = Dictionary.read(request.lexicon, earlier.spells if earlier else not request.lexicon)
    require(
        request.lexicon or dictionary.spells, f"{request.folder} was started with --lexicon, and needs one"
    )
    clips = read_transcribed(request.audio, request.allow_commands, listener)
    if request.valid:
        held = read_transcribed(request.valid, request.allow_commands, listener)
    else:
        held, clips = split(request.audio, clips, _HELD_OUT)
    noises = read_clips([request.noise], request.allow_commands, listener) if request.noise else ClipTable()
    noises = noises[noises.recording_order()]
    network = _read_network(request.network) if request.network else None
    method = partial(_method, request, clips, noises, network)
    if earlier:
        _check_unchanged(request, earlier, method())
    normalise = _Normaliser(dictionary)
    counts = normalise.count(chain(clips.texts(), held.texts()))
    held = held.rewritten(normalise)
    require(any(held.texts()), "no held-out utterance has words; give others as --valid")
    language = read_language(request.lm, dictionary, listener) if request.lm else None
    require(
        not language or any(map(dictionary.ways, language.words)),
        f"no word of {request.lm} has a pronunciation",
    )
    return Inputs(dictionary, clips.rewritten(normalise), held, counts, noises, network, language, method)
