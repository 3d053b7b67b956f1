"""Learning from the alignments which pronunciations are used, and where the silences fall."""

from components.hmm.transition_model import TransitionModel
from components.language.inventory import Inventory
from components.language.pronunciation_counts import LearntPronunciations, PronunciationCounts
from components.supervision.phone_lattice import PhoneFinder
from runner.pipeline.align import LATTICES
from runner.pipeline.features import key_at_speed
from runner.pipeline.workspace import Workspace
from runner.targets.chain_graphs import alignment_files
from storage.corpus.corpus import Corpus
from storage.kaldi.tables import read_ints, read_table


def learn_pronunciations(
    originals: Corpus, inventory: Inventory, model: TransitionModel, work: Workspace
) -> LearntPronunciations:
    """Count one copy of each utterance. The transcripts are those that were aligned."""
    work.start("counting pronunciations and silences")
    transcripts = {key_at_speed(utterance.key, 1.0): utterance.text or "" for utterance in originals}
    counts = PronunciationCounts(inventory.phones)
    finder = PhoneFinder(model)
    words: set[str] = set()
    for path in alignment_files(work.folder / LATTICES):
        for key, transition_ids in read_table(path, read_ints):
            if key in transcripts:
                words.update(transcripts[key].split())
                counts.add(transcripts[key].split(), finder.in_alignment(transition_ids).tolist())
    names = inventory.phones.base_names
    choices = {
        word: [tuple(names[phone] for phone in phones) for phones in inventory.lexicon.pronunciations[word]]
        for word in words
    }
    return counts.learn(choices)
