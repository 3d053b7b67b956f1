"""How Vosk does with the new model on the held-out speech."""

from collections import Counter
from collections.abc import Sequence

from runner.events import Listener, start_progress
from runner.recognition.errors import Errors, confusions
from runner.recognition.model_files import ModelFiles
from runner.recognition.transcription import recognise
from runner.runs.run_folder import Record
from storage.audio.spans import Clip
from storage.errors import InputError

_SHOWN, _LONGEST_TEXT = 20, 500


def score(
    files: ModelFiles, clips: Sequence[Clip], address: str | None, listener: Listener
) -> tuple[Errors, Record]:
    """With the worst utterances and the commonest confusions."""
    meter, errors = start_progress(listener, "recognising the held-out audio", len(clips)), Errors()
    utterances, confused = list[Record](), Counter[tuple[str, str]]()
    for done, (_, clip, result) in enumerate(recognise({"the new model": files}, clips, address), 1):
        if isinstance(result, InputError):
            raise result
        errors.add(text := clip.text or "", result.text)
        confused.update(own := confusions(text, result.text))
        said, heard = text[:_LONGEST_TEXT], result.text[:_LONGEST_TEXT]
        utterances += [{"key": clip.key, "errors": len(own), "said": said, "heard": heard}] * bool(own)
        meter(done)
    return errors, {
        "words": errors.words,
        "worst": sorted(utterances, key=lambda own: -own["errors"])[:_SHOWN],
        "confusions": [
            {"said": a, "heard": b, "count": count} for (a, b), count in confused.most_common(_SHOWN)
        ],
    }
