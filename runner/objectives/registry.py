"""The objectives by name."""

from runner.inference.trees import Numbering, check_same_tree
from runner.objectives.base import Evaluation, Scores, TrainingObjective
from runner.objectives.chain import ChainTraining
from runner.objectives.frames import CrossEntropyTraining, QuadraticTraining
from runner.objectives.speaker import SpeakerTraining
from runner.sections import Section
from storage.errors import require
from storage.io.streams import file_stamp

# A trained model is evaluated by the first that it implies.
OBJECTIVES: dict[str, type[TrainingObjective]] = {
    objective.name: objective
    for objective in (SpeakerTraining, ChainTraining, QuadraticTraining, CrossEntropyTraining)
}


def evaluate(request: Evaluation, settings: Section) -> Scores:
    """Score a trained model by the objective that it implies. `settings` has the objectives' sections."""
    require("output" in request.network.outputs, "the network has no output named output")
    candidates = (objective_type(settings) for objective_type in OBJECTIVES.values())
    objective = next(candidate for candidate in candidates if candidate.is_implied(request.network))
    require(objective.pools or not request.trials, "--trials needs a speaker model")
    path = objective.transition_model()
    graph_numbering = Numbering.of_file(path) if path and file_stamp(path) else None
    check_same_tree([request.numbering, graph_numbering, objective.numbering(request.targets)])
    return objective.evaluate(request)
