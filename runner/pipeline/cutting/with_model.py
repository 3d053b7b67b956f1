"""Cutting with a trained model, which first learns the words of the text that it lacks."""

from collections import Counter
from collections.abc import Sequence

from components.language.grammar import unigram_probabilities
from runner.pipeline.cutting.cutter import Cut, Cutter
from runner.pipeline.cutting.faults import note_unchecked_words
from runner.pipeline.cutting.hearing import commonest_words
from runner.pipeline.cutting.scripts import Script, count_words
from runner.pipeline.network_tasks import AlignmentModel
from runner.pipeline.new_words import NewWords, pronounce
from runner.pipeline.workspace import Workspace
from runner.recognition.base_model import BaseModel
from runner.sections import WorkerSettings
from storage.io.folder import Folder
from storage.text.tags import is_tag


def _word_frequencies(base: BaseModel) -> dict[str, float]:
    graph = base.graph
    by_number = unigram_probabilities(graph.grammar) if graph.grammar else {}
    return {
        word: by_number[number]
        for number, word in graph.files.words.items()
        if number in by_number and not is_tag(word)
    }


def cut_with_model(
    base: BaseModel,
    listed: NewWords,
    scripts: Sequence[Script],
    name: str,
    *,
    machines: WorkerSettings,
    listing_folder: Folder,
    inputs: Sequence[str],
    work: Workspace,
) -> list[Cut]:
    """The guesses are listed in `listing_folder`, where they replace none of the files `inputs`."""
    word_counts = count_words(scripts)
    known = listed.lexicon.pronunciations
    lacking = Counter({word: count for word, count in word_counts.items() if word not in known})
    lexicon, why_not = pronounce(
        lacking, listed.lexicon, base, listed.normaliser, listing_folder, inputs, work.listener
    )
    note_unchecked_words(word_counts, lexicon, why_not, work)
    cutter = Cutter(
        model=AlignmentModel.of(base),
        front_end=base.front_end,
        lexicon=lexicon,
        phone_names=base.graph.phone_names(),
        common_words=commonest_words(_word_frequencies(base), lexicon)
        or commonest_words(word_counts, lexicon),
        machines=machines,
        name=name,
        work=work,
    )
    return cutter.cut(scripts)
