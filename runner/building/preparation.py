"""From the checked audio to the settings of the training run."""

from components.features.front_end import FrontEnd
from components.hmm.clustering import monophone_tree
from runner.building import method, networks
from runner.building.alignment import align_all, copies
from runner.building.chain_folder import make_chain_folder
from runner.building.first_model import train_first_model
from runner.building.inputs import Inputs
from runner.building.material import gather
from runner.building.request import Request
from runner.cluster.placement import place
from runner.data.features import check_features
from runner.events import Listener, Notice
from runner.inference.alignments import Aligner
from runner.jobs.clip_features import make_features
from runner.settings import Settings
from runner.training.initial_model import outline
from runner.training.run_folder import read_run
from storage.errors import blame, require
from storage.io.folder import Folder

_ANY_PDFS = 104


def training_settings(request: Request, work: Folder, hours: float) -> Settings:
    made = {
        "train": "noisy-features" if request.noise else "features",
        "lat-dir": "lattices",
        "chain-dir": "chain",
        "network": "network.xconfig",
    }
    places = {"out": request.out, **{flag: work.url_of(name) for flag, name in made.items()}}
    return Settings.parse({**method.training_settings(hours), **places, **request.flags})


def _check_network(path: str, text: str, dim: int) -> None:
    with blame(path):
        network = outline(networks.with_outputs(text, _ANY_PDFS), 0)
        require("ivector" not in network.inputs, "`descant build` makes no i-vectors, so remove that input")
        check_features(network, "`descant build`", dim, None)
        require(network.dims.get("output") == _ANY_PDFS, f"write its output's dim as {networks.OUTPUT_DIM}")


def _preset(request: Request, settings: Settings, hours: float, tell: Listener) -> str:
    """A run that goes on keeps the network that its first device chose."""
    if earlier := read_run(request.folder):
        device = "cuda" if "cuda" in earlier["facts"]["backend"].lower() else "cpu"
    else:
        with place(settings, tell) as placement:
            device = placement.device
    name = request.preset or networks.preset_for(hours, device)
    tell(Notice(f"the network is the preset {name}, for {hours:,.2f} hours of audio"))
    return networks.PRESETS[name].xconfig(method.MASKS)


def prepare(request: Request, inputs: Inputs, work: Folder, tell: Listener) -> Settings:
    material, address = gather(request, inputs, work, tell), request.address
    basis, settings = material.basis, training_settings(request, work, material.hours)
    work.write("mfcc.conf", method.features_conf(basis.sample_rate))
    front_end = FrontEnd.read(work.url_of("mfcc.conf"), None, is_live=True)
    if request.network and inputs.network:
        _check_network(request.network, inputs.network, front_end.mel.options.dim)
    network = inputs.network or _preset(request, settings, material.hours, tell)

    clips, hmms = copies(material.clips), basis.phones.hmms(monophone_tree(basis.phones, material.stand_ins))
    store = make_features(front_end, request.audio, clips, work / "features", address, tell)
    first = train_first_model(request, material, clips, store, hmms, work, tell)
    aligner = Aligner(first, hmms, method.STRIDE, None, store, material.lexicon.silence, method.LATTICE_BEAM)
    lattices = align_all(aligner, material, work, address, tell)
    pdfs = make_chain_folder(material, store, lattices, hmms.model, work / "chain", address, tell)
    if material.noises:
        name = f"{request.audio} with noise"
        make_features(front_end, name, clips, work / "noisy-features", address, tell, material.noises)
    work.write("network.xconfig", networks.with_outputs(network, pdfs).encode())
    basis.write(request.folder)
    return settings
