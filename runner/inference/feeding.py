"""How a model is fed: from the flags, from its folder, or by a guess that is tested against it."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import chain

from components.backends.devices import gpu_count
from components.features.online_cmvn import OnlineCmvn, OnlineOptions
from components.formats.model_folder import CMVN_OPTIONS, ONLINE, SLIDING, CmvnChoice, ModelFolder
from components.formats.nnet3 import Model
from components.network.embedding import pools_utterances
from components.network.network import Network
from runner.inference.input_statistics import InputTest, take_sample
from runner.inference.online_source import OnlineSource, global_statistics
from runner.inference.speaker_source import SpeakerSource, voice_table
from storage.errors import InputError, error_context, require
from storage.ingest.sources import FeatureSource
from storage.ingest.utterances import NormalisedSource, UtteranceFeatures, normalised, read_utterances
from storage.store.reader import is_store

_AS_READ = ONLINE, SLIDING


def resolve_device(device: str) -> str:
    require(device in ("auto", "cpu", "cuda"), f"--device must be auto, cpu or cuda, not {device}")
    return device if device != "auto" else "cuda" if gpu_count() else "cpu"


def choose_stride(asked: int | None, folder: ModelFolder, model: Model, note: Callable[[str], None]) -> int:
    """The frame subsampling factor. No model holds its own, and Kaldi's tools take 1."""
    if stride := asked or folder.stride:
        return stride
    if "output-xent" in model.network.outputs or (model.transitions and not model.transitions.is_hmm):
        note(f"{folder.path} looks like a chain model, and most of those need --frame-subsampling-factor 3")
    return 1


@dataclass(frozen=True)
class Features:
    """A source that the user names, with its normalisation."""

    name: str
    cmvn: CmvnChoice
    extractor_id: str | None
    reads_statistics: bool
    allow_commands: bool
    ivector_dir: str | None = None
    online: OnlineCmvn | None = None
    voice: str | None = None  # the vad.scp that chooses its frames

    @property
    def _is_for_speakers(self) -> bool:
        return self.cmvn.mode == SLIDING or bool(self.voice)

    @property
    def later_cmvn(self) -> str:
        """What is left to apply to the source. Online and sliding CMVN are applied as it is read."""
        return "none" if self.cmvn.mode in _AS_READ else self.cmvn.mode

    @property
    def is_stored(self) -> bool:
        """Whether it is a store that can be used as it is."""
        return is_store(self.name) and self.cmvn.mode not in _AS_READ

    def source(self, normalised_first: bool = False) -> FeatureSource:
        """Each can be read once."""
        kind: Callable[..., FeatureSource] = (
            partial(OnlineSource, online=self.online) if self.online else FeatureSource
        )
        if self._is_for_speakers:
            kind = partial(SpeakerSource, slides=self.cmvn.mode == SLIDING, voice=self.voice)
        return (NormalisedSource if normalised_first else kind)(
            self.name,
            allow_commands=self.allow_commands,
            cmvn=self.reads_statistics,
            ivector_dir=self.ivector_dir,
        )


@dataclass(frozen=True)
class Feeding:
    network: Network
    folder: ModelFolder | None  # None for a network that is not yet trained
    cmvn: str | None  # as --cmvn has it
    allow_commands: bool
    allow_other_ivectors: bool
    note: Callable[[str], None]
    online_options: str | None = None
    online: OnlineCmvn | None = None  # if it is already settled

    def _stated_cmvn(self) -> CmvnChoice | None:
        if not self.cmvn:
            usual = CmvnChoice(SLIDING, "a speaker model") if pools_utterances(self.network) else None
            return (self.folder.cmvn if self.folder else None) or usual
        require(
            self.cmvn in (*CMVN_OPTIONS, *_AS_READ),
            f"--cmvn must be none, mean, mean-var, online or sliding, not {self.cmvn}",
        )
        if self.cmvn not in ("none", ONLINE) and self.folder and self.folder.is_vosk:
            self.note(f"Vosk never applies speakers' statistics, so --cmvn {self.cmvn} will not suit it")
        return CmvnChoice(self.cmvn, "--cmvn")

    def _online_cmvn(self, data: str) -> OnlineCmvn:
        """A trained model keeps the statistics that it knows."""
        known = self.folder.online_cmvn if self.folder else None
        with error_context("--online-cmvn-options"):
            options = OnlineOptions.parse(self.online_options or "")
        if known:
            return OnlineCmvn(known.global_statistics, options) if self.online_options else known
        if self.folder:
            self.note(f"{self.folder.path} has no online CMVN, so the global statistics come from {data}")
        return OnlineCmvn(global_statistics(data, self.allow_commands), options)

    def features(self, data: str, keep_statistics: bool = False, ivector_dir: str | None = None) -> Features:
        """Statistics that are not used are not read, unless `keep_statistics`."""
        choice = self._stated_cmvn()
        reads = keep_statistics or not choice or choice.mode not in ("none", *_AS_READ)
        source = FeatureSource(data, allow_commands=self.allow_commands, cmvn=reads, ivector_dir=ivector_dir)
        has_statistics = source.companions.cmvn
        guess = ("mean", "the data has cmvn.scp") if has_statistics else ("none", "the data has no cmvn.scp")
        choice = choice or CmvnChoice(*guess, is_certain=False)
        require(
            choice.mode in ("none", *_AS_READ) or has_statistics,
            f"{choice.reason} asks for CMVN ({choice.mode}), but {data} has no cmvn.scp;"
            " if it is applied, use --cmvn none",
        )
        if self.folder and source.extractor_id and "ivector" in self.network.inputs:
            self.check_extractors({self.folder.path: self.folder.extractor_id, data: source.extractor_id})
        online = (self.online or self._online_cmvn(data)) if choice.mode == ONLINE else None
        voice = None
        if pools_utterances(self.network):
            require(
                choice.mode in ("none", SLIDING),
                f"a speaker model takes --cmvn sliding or none, not {choice.mode}",
            )
            voice = voice_table(data)
        return Features(
            data, choice, source.extractor_id, reads, self.allow_commands, ivector_dir, online, voice
        )

    def check_extractors(self, ids: Mapping[str, str | None]) -> None:
        """As in Kaldi, an input that has no final.ie.id passes."""
        if len(set(filter(None, ids.values()))) < 2 or "ivector" not in self.network.inputs:
            return
        listed = ", and ".join(f"{name} has {str(own)[:40]}" for name, own in ids.items())
        complaint = f"the i-vector extractors differ: as final.ie.id, {listed}"
        require(self.allow_other_ivectors, f"{complaint}. Use one extractor, or pass --allow-other-ivectors")
        self.note(complaint)

    def test_guess(
        self, features: Features, utterances: Iterator[UtteranceFeatures]
    ) -> Sequence[UtteranceFeatures]:
        """Stop if a guess at CMVN is clearly wrong. Returns the raw utterances that the test used up."""
        guess = features.cmvn
        if guess.is_certain or not self.folder:
            return []
        if not (test := InputTest(self.network)).is_possible:
            self.note(
                f"cmvn {guess.mode} is a guess, and {self.folder.path} keeps no statistics to test it by"
            )
            return []
        sample = take_sample(utterances)
        with error_context(features.name):
            better = test.better_mode(guess.mode, sample)
        if better:
            raise InputError(
                f"{self.folder.path} does not say how it is fed, and cmvn {guess.mode}"
                f" ({guess.reason}) does not fit"
                f" the statistics that it keeps of its input. They fit --cmvn {better}"
                + (", which needs a data folder with cmvn.scp" if guess.mode == "none" else "")
                + f". Pass that, or --cmvn {guess.mode} to go on as it is"
            )
        return sample

    def utterances(
        self, features: Features, source: FeatureSource | None = None
    ) -> Iterator[UtteranceFeatures]:
        raw = read_utterances(source or features.source(), None)
        for utterance in chain(self.test_guess(features, raw), raw):
            with error_context(f"{features.name}: key {utterance.key}"):
                ready = normalised(utterance, features.later_cmvn)
            yield ready
