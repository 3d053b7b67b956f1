"""The utterances that can be trained on, and those that are left out."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field

from runner.building.basis import LEFT_OUT
from runner.building.inputs import Inputs
from runner.building.inventory import Inventory, take_inventory
from runner.building.recordings import Heard, listen
from runner.building.request import Request
from runner.events import Listener, Notice
from storage.audio.spans import Clip, Span
from storage.errors import require
from storage.io.folder import Folder

_FEWEST_SECONDS, _FEWEST_UTTERANCES = 60, 10
_SHORTEST, _LONGEST = 0.1, 1800  # seconds of an utterance
_MOST_UNKNOWN_SHARE = 0.34  # of an utterance's words
_NARROW_BAND, _WIDE_BAND = 8000, 16000


@dataclass
class LeftOut:
    """The utterances that are not trained on, each with the reason."""

    source: str
    total: int
    folder: Folder
    listener: Listener
    reasons: dict[str, str] = field(default_factory=dict)

    def add(self, clips: list[Clip], reason: str) -> None:
        clips = [clip for clip in clips if clip.key not in self.reasons]
        self.reasons |= dict.fromkeys((clip.key for clip in clips), reason)
        self.folder.write(LEFT_OUT, "".join(f"{key} {own}\n" for key, own in self.reasons.items()).encode())
        if clips:
            text = f"{reason} in {len(clips):,} of {self.total:,} utterances, such as {clips[0].label}"
            listed = f"{self.folder.url_of(LEFT_OUT)} lists them"
            require(
                2 * len(self.reasons) <= self.total,
                f"{text}. That leaves less than half of {self.source}; {listed}",
            )
            self.listener(Notice(f"{text}. They are left out, and {listed}"))

    def rest_of(self, clips: list[Clip]) -> list[Clip]:
        return [clip for clip in clips if clip.key not in self.reasons]


@dataclass(frozen=True)
class Material:
    clips: list[Clip]
    seconds: dict[str, float]  # by key
    noises: list[Span]
    sample_rate: int
    inventory: Inventory
    left_out: LeftOut

    @property
    def hours(self) -> float:
        return sum(self.seconds[clip.key] for clip in self.clips) / 3600


def _usable(inputs: Inputs, heard: dict[str, Heard], left_out: LeftOut) -> list[Clip]:
    clips, ways = list(inputs.training), inputs.dictionary.ways

    def is_unknown(words: list[str]) -> bool:
        return sum(not ways(word) for word in words) > _MOST_UNKNOWN_SHARE * len(words)

    for clip in clips:
        require(
            heard[clip.key].seconds <= _LONGEST,
            f"{clip.label}: it is longer than half an hour; cut it with a segments file,"
            " or a manifest's start and end",
        )
    left_out.add([clip for clip in clips if not clip.text], "the transcript is empty")
    left_out.add([clip for clip in clips if heard[clip.key].is_silent], "the audio is silent")
    left_out.add([clip for clip in clips if heard[clip.key].seconds < _SHORTEST], "the audio is too short")
    left_out.add(
        [clip for clip in clips if is_unknown(str(clip.text).split())], "too many words have no pronunciation"
    )
    clips = left_out.rest_of(clips)
    seconds = sum(heard[clip.key].seconds for clip in clips)
    require(
        seconds >= _FEWEST_SECONDS and len(clips) >= _FEWEST_UTTERANCES,
        f"{left_out.source} is too little to build a model from: {len(clips)} utterances"
        f" and {seconds:.0f} s are left to train on, and it takes"
        f" {_FEWEST_UTTERANCES} and {_FEWEST_SECONDS} s at the very least."
        " `descant adapt` needs less",
    )
    return clips


def gather(request: Request, inputs: Inputs, work: Folder, listener: Listener) -> Material:
    def heard_in(name: str, source: str, clips: Sequence[Clip]) -> list[Heard]:
        return listen(source, clips, work / "checks" / name, request.address, listener)

    heard_in("held-out", request.valid or "the held-out audio", inputs.held_out)
    noises = heard_in("noise", request.noise, inputs.noises) if request.noise else []
    audible = [clip.span for clip, own in zip(inputs.noises, noises, strict=True) if not own.is_silent]
    require(audible or not request.noise, f"--noise {request.noise}: all its audio is silent")
    keys = inputs.training.keys()
    heard = dict(zip(keys, heard_in("training", request.audio, inputs.training), strict=True))
    left_out = LeftOut(request.audio, len(heard), request.folder, listener)
    clips, dictionary = _usable(inputs, heard, left_out), inputs.dictionary

    counts = Counter(word for clip in clips for word in str(clip.text).split())
    others = [word for clip in inputs.held_out for word in str(clip.text).split()]
    others += [*dictionary.words, *(inputs.language.words if inputs.language else ())]
    inventory = take_inventory(dictionary, counts, others, listener)
    seconds = {clip.key: heard[clip.key].seconds for clip in clips}
    narrow = sum(own for key, own in seconds.items() if heard[key].rate < 0.75 * _WIDE_BAND)
    rate = _NARROW_BAND if 2 * narrow > sum(seconds.values()) else _WIDE_BAND
    return Material(clips, seconds, audible, rate, inventory, left_out)
