"""From the checked audio to the settings of the training run."""

from components.features.front_end import FrontEnd
from components.hmm.clustering import monophone_tree
from runner.building import method, networks
from runner.building.alignment import align_all, copies
from runner.building.basis import Basis
from runner.building.chain_folder import make_chain_folder
from runner.building.first_model import train_first_model
from runner.building.inputs import Inputs
from runner.building.material import gather
from runner.building.request import Request
from runner.cluster.placement import find_device
from runner.events import Listener, Notice
from runner.features.clip_features import make_features
from runner.inference.alignments import Aligner
from runner.settings import Settings
from storage.io.folder import Folder


def training_settings(request: Request, work: Folder, preset: str = "small") -> Settings:
    made = {
        "train": "noisy-features" if request.noise else "features",
        "lat-dir": "lattices",
        "chain-dir": "chain",
        "network": "network.xconfig",
    }
    places = {"out": request.out, **{flag: work.url_of(name) for flag, name in made.items()}}
    return Settings.parse({**method.training_settings(networks.PRESETS[preset]), **places, **request.flags})


def prepare(
    request: Request, inputs: Inputs, earlier: Basis | None, work: Folder, listener: Listener
) -> Settings:
    material, address = gather(request, inputs, work, listener), request.address
    # A run that goes on keeps the preset that its first device chose.
    preset = request.preset or (earlier.preset if earlier else None)
    machines = training_settings(request, work)
    device = find_device(machines, listener)
    preset = preset or networks.preset_for(material.hours, device)
    if not inputs.network:
        listener(Notice(f"the network is the preset {preset}, for {material.hours:,.2f} hours of audio"))
    work.write("mfcc.conf", method.features_conf(material.sample_rate))
    front_end = FrontEnd.read(work.url_of("mfcc.conf"), None, is_live=True)
    phones, unheard, stand_ins, lexicon = material.inventory

    clips, hmms = copies(material.clips), phones.hmms(monophone_tree(phones, stand_ins))
    store = make_features(front_end, request.audio, clips, work / "features", address, listener)
    first = train_first_model(request, material.inventory, clips, store, hmms, work, listener)
    aligner = Aligner(first, hmms, method.STRIDE, None, store, lexicon.silence, method.LATTICE_BEAM)
    lattices = align_all(aligner, material, work, machines, listener)
    pdfs = make_chain_folder(material, store, lattices, hmms.model, work / "chain", address, listener)
    if material.noises:
        name = f"{request.audio} with noise"
        make_features(front_end, name, clips, work / "noisy-features", address, listener, material.noises)
    network = inputs.network or networks.PRESETS[preset].xconfig()
    work.write("network.xconfig", networks.with_outputs(network, pdfs).encode())
    Basis(
        inputs.method(),
        preset,
        material.sample_rate,
        inputs.dictionary.spells,
        list(phones.silences),
        list(phones.sounds),
        sorted(unheard),
        sorted(inputs.dictionary.words),
    ).write(request.folder)
    return training_settings(request, work, preset)
