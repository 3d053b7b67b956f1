"""Finding the utterances whose audio is unreadable, silent, very quiet or clipped."""

from collections import Counter
from collections.abc import Mapping

from runner.pipeline.findings.finding import Finding
from runner.pipeline.survey import AudioFacts, Surveyed
from storage.corpus.corpus import Corpus

_QUIET_DB = -45  # from full scale
_MIN_CLIPPED_SHARE = 0.005  # of an utterance's samples
_MOSTLY_SILENCE = 0.8  # of its time
_MIN_SILENCE_SECONDS = 5  # a single word is often a small part of its clip


def silence_seconds(facts: AudioFacts) -> float:
    assert facts.levels
    return facts.seconds if facts.is_silent else facts.seconds * facts.levels.silence_share


def find_unreadable(corpus: Corpus, faults: Mapping[int, str]) -> Finding:
    """`faults` are by position in the corpus."""
    return Finding(
        kind="unreadable",
        title="Unreadable audio",
        remedy="Replace these recordings, or remove them",
        cases={corpus[position].key: fault for position, fault in faults.items()},
        stops_build=True,
    )


def _clipping_remedy(audio: Surveyed, clipped: Mapping[str, str]) -> str:
    """Name the speaker if most of the clipping is one's, since it then comes from one microphone."""
    remedy = "Record with less gain"
    utterances = audio.corpus.where(lambda utterance: utterance.key in clipped) if clipped else ()
    for speaker, count in Counter(utterance.speaker for utterance in utterances).most_common(1):
        if speaker and count > max(1, len(clipped) / 2):
            remedy += f": {count:,} of them are by the speaker {speaker}"
    return remedy


def find_level_faults(audio: Surveyed) -> list[Finding]:
    silent = {}
    quiet = {}
    mostly_silence = {}
    clipped_shares = {}
    for key, facts in audio.facts.items():
        levels = facts.levels
        assert levels
        if facts.is_silent:
            silent[key] = ""
        elif levels.speech_db < _QUIET_DB:
            quiet[key] = f"{levels.speech_db} dB from full scale"
        elif levels.silence_share > _MOSTLY_SILENCE and silence_seconds(facts) > _MIN_SILENCE_SECONDS:
            mostly_silence[key] = f"{levels.silence_share:.0%} of {facts.seconds:,.1f} s"
        if levels.clipped_share >= _MIN_CLIPPED_SHARE and not facts.is_silent:
            clipped_shares[key] = levels.clipped_share
    clipped = {key: f"{share:.1%} of its samples" for key, share in Counter(clipped_shares).most_common()}
    return [
        Finding(
            kind="silent", title="Silent audio", remedy="Record these again, or remove them", cases=silent
        ),
        Finding(
            kind="quiet",
            title="Very quiet audio",
            remedy="Record with more gain, or nearer to the microphone",
            cases=quiet,
        ),
        Finding(
            kind="mostly_silence",
            title="Audio that is mostly silence",
            remedy="Trim it, since silence takes as long to train on as speech",
            cases=mostly_silence,
        ),
        Finding(
            kind="clipped", title="Clipped audio", remedy=_clipping_remedy(audio, clipped), cases=clipped
        ),
    ]
