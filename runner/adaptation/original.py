"""The Vosk model that is adapted, read and checked."""

from dataclasses import dataclass

from components.features.front_end import FrontEnd
from components.formats.files import load_model
from components.formats.model_folder import ModelFolder
from components.formats.nnet3 import Model
from components.formats.vosk_folder import VoskFolder
from components.formats.vosk_graph import VoskGraph
from components.hmm.expansion import Hmms
from runner.data.features import check_features
from runner.events import Listener, Notice, StageStarted
from storage.errors import InputError, require


@dataclass(frozen=True)
class Original:
    home: VoskFolder
    feeding: ModelFolder
    model: Model
    front_end: FrontEnd
    graph: VoskGraph
    hmms: Hmms

    @property
    def stride(self) -> int:
        return self.feeding.stride or 1

    @classmethod
    def read(cls, home: VoskFolder, listener: Listener) -> "Original":
        require(not home.has("pitch.conf"), f"{home.url('pitch.conf')}: pitch features are not supported")
        feeding = ModelFolder(home.url("final.mdl"))
        front_end = FrontEnd.read(home.features_conf, feeding.extractor, is_live=True)
        if not (model := load_model(feeding.path)).transitions:
            raise InputError(f"{feeding.path} has no transition model, so it is a raw network")
        require(
            model.is_chain,
            f"{feeding.path} has priors, so it is a cross-entropy model; only chain models can be adapted",
        )
        takes_ivectors = "ivector" in model.network.inputs
        require(
            front_end.extractor or not takes_ivectors,
            f"{feeding.path} takes i-vectors, and {home} has no ivector/final.ie",
        )
        ivector_dim = front_end.extractor.dim if front_end.extractor else None
        check_features(model.network, str(home), front_end.mel.options.dim, ivector_dim)
        listener(StageStarted(f"reading the graph of {home}"))
        graph = VoskGraph.read(home, model.transitions)
        hmms = graph.hmms()
        listener(
            Notice(f"it holds {len(graph.lexicon.words):,} words and {len(graph.biphones.rows):,} biphones")
        )
        return cls(home, feeding, model, front_end, graph, hmms)
