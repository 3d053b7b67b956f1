"""Aligning all the transcripts with the first model, and leaving out those that do not fit their audio."""

import sys
from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from runner.building.material import Material
from runner.data.transcribed import at_all_speeds, for_features, played
from runner.events import Listener, start_progress
from runner.inference.alignments import Aligner, make_lattices, place_aligner
from runner.sections import WorkerSettings
from storage.audio.spans import Clip
from storage.io.folder import Folder

_SPREADS, _TIMES = 4, 1.8  # a misfit lies so many deviations above the median, and so many times as high
_NORMAL_QUARTILE = 0.6744897501960817  # scipy.stats has this measure, and takes half a second to import
_HARMLESS = (0.1, 0.4)  # where nearly all fit perfectly, the worst still fit


def copies(clips: Sequence[Clip]) -> list[Clip]:
    return for_features(at_all_speeds(clips))


def misfits(scores: Mapping[str, Sequence[float]]) -> list[str]:
    """By either measure. Wrong words show most by the frame, and missing ones by the phone."""
    values = np.array(list(scores.values()))
    usual = np.median(values, axis=0)
    deviation = np.median(np.abs(values - usual), axis=0) / _NORMAL_QUARTILE
    limits = np.maximum(usual + _SPREADS * deviation, _TIMES * usual)
    return [
        key for key, own in zip(scores, values, strict=True) if (own > np.maximum(limits, _HARMLESS)).any()
    ]


def align_all(
    aligner: Aligner, material: Material, work: Folder, machines: WorkerSettings, listener: Listener
) -> Folder:
    """Returns the folder of lattices."""

    def align(own: Aligner, clips: Sequence[Clip], name: str, text: str) -> dict[str, Sequence[float] | None]:
        # Interned, since a string for each spoken word would be most of the driver's memory.
        transcripts = {clip.key: list(map(sys.intern, str(clip.text).split())) for clip in clips}
        own, runner = place_aligner(own, machines, listener)
        meter = start_progress(listener, text, len(clips))
        return make_lattices(own, transcripts, material.inventory.lexicon, work / name, runner, meter)

    plain = [played(clip, 1.0) for clip in material.clips]
    originals = {copy.key: clip for copy, clip in zip(plain, material.clips, strict=True)}
    scores = align(replace(aligner, beam=0.0), plain, "fit", "checking the transcripts against the audio")
    unaligned = [originals[key] for key, score in scores.items() if score is None]
    material.left_out.add(unaligned, "the transcript has more words than the audio can hold")
    strays = misfits({key: score for key, score in scores.items() if score is not None})
    material.left_out.add([originals[key] for key in strays], "the transcript does not fit the audio")
    align(aligner, copies(material.left_out.rest_of(material.clips)), "lattices", "aligning the transcripts")
    return work / "lattices"
