"""Adding up a corpus's time: in all, by speaker and by sample rate."""

from collections import Counter, defaultdict
from dataclasses import dataclass

import numpy as np

from runner.pipeline.findings.sound import silence_seconds
from runner.pipeline.survey import LONG_SECONDS, Surveyed, choose_sample_rate
from storage.corpus.splitting import unmarked


@dataclass(frozen=True, kw_only=True)
class Totals:
    """All of these are of the audio that can be read."""

    hours: float
    transcribed_hours: float
    shortest_seconds: float
    median_seconds: float
    longest_seconds: float
    long_recordings: int
    silence_share: float  # of the time
    speakers: dict[str, float]  # each one's hours, the most first
    utterances_without_speaker: int
    sample_rates: dict[int, int]  # how many utterances have each, the commonest first
    model_sample_rate: int  # that `build` would choose


def add_up(audio: Surveyed) -> Totals:
    transcribed_seconds = 0.0
    speaker_hours = defaultdict[str, float](float)
    without_speaker = 0
    for utterance in audio.corpus:
        seconds = audio.facts[utterance.key].seconds
        if utterance.text:
            transcribed_seconds += seconds
        if utterance.speaker and utterance.speaker != utterance.key:  # in Kaldi, that means unknown
            speaker_hours[unmarked(utterance.speaker)] += seconds / 3600
        else:
            without_speaker += 1
    all_facts = audio.facts.values()
    lengths = np.array([facts.seconds for facts in all_facts] or [0.0])
    total_seconds = float(lengths.sum())
    return Totals(
        hours=total_seconds / 3600,
        transcribed_hours=transcribed_seconds / 3600,
        shortest_seconds=float(lengths.min()),
        median_seconds=float(np.median(lengths)),
        longest_seconds=float(lengths.max()),
        long_recordings=int((lengths > LONG_SECONDS).sum()),
        silence_share=sum(map(silence_seconds, all_facts)) / total_seconds if total_seconds else 0.0,
        speakers=dict(Counter(speaker_hours).most_common()),
        utterances_without_speaker=without_speaker,
        sample_rates=dict(Counter(facts.sample_rate for facts in all_facts).most_common()),
        model_sample_rate=choose_sample_rate(audio),
    )
