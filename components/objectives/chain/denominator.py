"""The denominator graph: every pdf sequence that the phone language model allows."""

import numpy as np

from components.backends.chain_arguments import Denominator
from components.fst.fst import Fst
from components.supervision.denominator_graph import initial_probabilities
from storage.errors import require


def check_pdf_labels(fst: Fst, pdf_count: int) -> None:
    """Check that the labels of den.fst or normalization.fst are pdf + 1, for so many pdfs."""
    require(len(fst.labels) and fst.labels.min() > 0, "expected arcs, and no epsilons")
    require(
        fst.labels.max() <= pdf_count,
        f"the graph uses {fst.labels.max()} pdfs and the network's output has {pdf_count}:"
        " they were built from different trees",
    )


def denominator_from_fst(fst: Fst, pdf_count: int) -> Denominator:
    check_pdf_labels(fst, pdf_count)
    require(min(fst.costs.min(), fst.finals.min()) > -30, "the graph's weights are not probabilities")
    probabilities = np.exp(-fst.costs.astype(np.float64))
    pdfs = fst.labels - 1
    return Denominator(pdf_count, initial_probabilities(fst), fst.sources(), fst.targets, pdfs, probabilities)
