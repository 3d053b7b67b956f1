"""The texts of a build, read and checked before any audio is."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

from components.formats.dictionary import UNKNOWN_WORDS, Dictionary
from components.formats.files import read_network_text
from runner.building import networks
from runner.building.basis import MISSING_WORDS, Basis
from runner.building.language import Language, read_language
from runner.building.request import Request
from runner.data.features import check_features
from runner.data.transcribed import commonest, counted_lines, read_transcribed, split
from runner.events import Listener, Notice
from runner.jobs.receipts import digest_of
from runner.sections import TrainingSettings
from runner.training.initial_model import outline
from storage.audio.clips import Clip
from storage.audio.corpus import read_corpus
from storage.errors import blame, require
from storage.io.folder import Folder

_HELD_OUT = 0.05
_ANY_PDFS = 104


@dataclass(frozen=True)
class Inputs:
    dictionary: Dictionary
    training: list[Clip]  # their texts are in the dictionary's words, like the next's
    held_out: list[Clip]
    noises: list[Clip]
    network: str | None  # its text
    language: Language | None  # of --lm
    method: dict[str, str | None]

    def list_missing_words(self, folder: Folder, tell: Listener) -> None:
        counts = Counter(word for clip in self.training + self.held_out for word in str(clip.text).split())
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
            tell(
                Notice(
                    f"{len(missing):,} words have no pronunciation: {commonest(missing)}."
                    f" {folder.url_of(MISSING_WORDS)} lists them; {advice}"
                )
            )


def _read_network(path: str) -> str:
    text = read_network_text(path)
    with blame(path):
        network = outline(networks.with_outputs(text, _ANY_PDFS), 0)
        require("ivector" not in network.inputs, "`descant build` makes no i-vectors, so remove that input")
        check_features(network, "`descant build`", networks.INPUT_DIM, None)
        require(network.dims.get("output") == _ANY_PDFS, f"write its output's dim as {networks.OUTPUT_DIM}")
    return text


def _method(request: Request, clips: Sequence[Clip], noises: Sequence[Clip], network: str | None) -> dict:
    """No path is part of it, so a corpus may move."""
    names = [
        str(field.alias) for field in TrainingSettings.model_fields.values() if field.alias != "allow-worse"
    ]
    given = TrainingSettings.parse(
        {"seed": 0} | {name: request.flags[name] for name in names if name in request.flags}
    )
    return {
        "audio or transcripts": digest_of(sorted((c.key, c.span[1:3], str(c.text).split()) for c in clips)),
        "--noise": digest_of(sorted(clip.key for clip in noises)) if noises else None,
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


def read_inputs(request: Request, earlier: Basis | None, tell: Listener) -> Inputs:
    dictionary = Dictionary.read(request.lexicon, earlier.spells if earlier else not request.lexicon)
    require(
        request.lexicon or dictionary.spells, f"{request.folder} was started with --lexicon, and needs one"
    )
    clips = read_transcribed(request.audio, request.allow_commands)
    if request.valid:
        held = read_transcribed(request.valid, request.allow_commands)
    else:
        held, _ = split(request.audio, [clip for clip in clips if str(clip.text).strip()], _HELD_OUT)
        keys = {clip.key for clip in held}
        clips = [clip for clip in clips if clip.key not in keys]
    noises = read_corpus([request.noise], request.allow_commands) if request.noise else []
    network = _read_network(request.network) if request.network else None
    method = _method(request, clips, noises, network)
    if earlier:
        _check_unchanged(request, earlier, method)

    def worded(some: Sequence[Clip]) -> list[Clip]:
        return [clip._replace(text=" ".join(dictionary.words_of(str(clip.text)))) for clip in some]

    held = worded(held)
    require(any(clip.text for clip in held), "no held-out utterance has words; give others as --valid")
    language = read_language(request.lm, dictionary, tell) if request.lm else None
    require(
        not language or any(map(dictionary.ways, language.words)),
        f"no word of {request.lm} has a pronunciation",
    )
    return Inputs(dictionary, worded(clips), held, noises, network, language, method)
