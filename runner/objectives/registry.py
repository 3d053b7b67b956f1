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
    """`settings` has the objectives' own sections."""
    require("output" in request.network.outputs, "the network has no output named output")
    objectives = (objective(settings) for objective in OBJECTIVES.values())
    objective = next(each for each in objectives if each.is_implied(request.network))
    require(objective.pools or not request.trials, "--trials needs a speaker model")
    own = objective.transition_model()
    graphs = Numbering.of_file(own) if own and file_stamp(own) else None
    check_same_tree([request.numbering, graphs, objective.numbering(request.targets)])
    return objective.evaluate(request)
