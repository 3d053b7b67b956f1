"""The result of `descant check`, as a short report or as JSON."""

import json
import statistics
from collections.abc import Iterator
from itertools import islice

from experiments.recipes.check import CheckResult
from runner.pipeline.findings.advice import duration
from runner.pipeline.findings.finding import Finding, counted
from runner.pipeline.survey import LONG_SECONDS
from storage.io.terminal import printable

_CASES_TO_SHOW = 3
_MAX_LINE_LENGTH = 400  # since a word may be a whole file with no spaces


def _speakers(result: CheckResult) -> str:
    if not result.speakers:
        return "not named"
    hours = list(result.speakers.values())
    text = f"{len(hours):,}"
    if len(hours) > 1:
        text += (
            f", with {duration(hours[-1])} to {duration(hours[0])} each,"
            f" and a median of {duration(statistics.median(hours))}."
            f" {next(iter(result.speakers))} has {hours[0] / result.hours:.0%} of the time"
        )
    if result.utterances_without_speaker:
        text += f". None is named for {counted(result.utterances_without_speaker, 'utterance')}"
    return text


def _summary_lines(result: CheckResult) -> Iterator[str]:
    yield f"audio: {duration(result.hours)} in {counted(result.utterances, 'utterance')}"
    if result.sample_rates:
        yield (
            f"lengths: {result.shortest_seconds:,.1f} to {result.longest_seconds:,.1f} s,"
            f" with a median of {result.median_seconds:,.1f} s"
        )
        if result.long_recordings:
            yield f"long recordings: {result.long_recordings:,} of over {LONG_SECONDS} s"
        yield f"silence: {result.silence_share:.0%} of the time"
        yield f"speakers: {_speakers(result)}"
        rates = ", ".join(f"{rate} Hz ({count:,})" for rate, count in result.sample_rates.items())
        yield f"sample rates: {rates}. A new model would have {result.model_sample_rate} Hz"
    yield f"text: {counted(result.words, 'word')}, {result.distinct_words:,} distinct"


def _finding_lines(finding: Finding) -> Iterator[str]:
    stop = " `build` stops at this." if finding.stops_build else ""
    yield f"{finding.title}: {len(finding.cases):,}.{stop} {finding.remedy}"
    for name, detail in islice(finding.cases.items(), _CASES_TO_SHOW):
        yield f"  {name}: {detail}" if detail else f"  {name}"
    if len(finding.cases) > _CASES_TO_SHOW:
        yield f"  and {len(finding.cases) - _CASES_TO_SHOW:,} more, which --json lists"


def _as_one_line(text: str) -> str:
    line = printable(text).replace("\n", "\\n")
    return line if len(line) <= _MAX_LINE_LENGTH else f"{line[:_MAX_LINE_LENGTH]}..."


def as_text(result: CheckResult) -> str:
    lines = list(_summary_lines(result))
    for finding in result.findings:
        lines += ["", *_finding_lines(finding)]
    if not result.findings:
        lines += ["", "No faults were found."]
    if result.advice:
        lines += ["", "What to record next:"]
        lines += [f"  {rank}. {step}" for rank, step in enumerate(result.advice, 1)]
    return "\n".join(map(_as_one_line, lines))


def as_json(result: CheckResult) -> str:
    text = json.dumps(result, default=vars, ensure_ascii=False)
    # A file name's bytes that are not UTF-8 become JSON's escapes.
    return text.encode(errors="backslashreplace").decode()
