"""`descant build`: from audio and transcripts to a Vosk model."""

from contextlib import nullcontext
from functools import partial

from experiments.progress import Display
from experiments.session import Session, revisit_experiment
from runner.building import delivery
from runner.building.basis import WORK, earlier_basis, is_trained
from runner.building.inputs import read_inputs
from runner.building.preparation import prepare, training_settings
from runner.building.request import Request
from runner.cluster.connection import connect
from runner.cluster.processes import keeping_processes
from runner.runs.run_folder import Record
from runner.runs.scratch import Scratch


def build(request: Request) -> Record:
    """Returns the run's record. The same request resumes it, and other words only change its graph."""
    settings = training_settings(request, request.folder)  # a bad flag stops it now
    basis = earlier_basis(request)
    trained = basis if is_trained(request.folder) else None
    with Display() as listener:
        inputs = read_inputs(request, basis, listener)
    if trained:
        delivery.check_lexicon(inputs, trained)
    work = Scratch(request.folder / "data", is_unmarked=False).claim(WORK)
    conclude = partial(delivery.deliver, request, inputs, work)
    with work.lock(), connect(request.address) if request.address else nullcontext(), keeping_processes():
        with Display() as listener:
            inputs.list_missing_words(request.folder, listener)
        if trained:
            return revisit_experiment(settings, conclude)
        with Session(settings) as session:
            session.warm_up()
            return session.train(prepare(request, inputs, basis, work, session.display), conclude)
