"""All that an adaptation reads, checked before the long work starts."""

from dataclasses import dataclass
from functools import partial

from components.formats.vosk_folder import VoskFolder
from components.language.lexicon import Lexicon
from components.language.lexicon_file import read_entries, with_entries
from runner.adaptation import material
from runner.adaptation.choice import HeldOut
from runner.adaptation.original import Original
from runner.adaptation.request import Request
from runner.data.transcribed import by_name, commonest, counted_lines, read_transcribed, split
from runner.events import Listener, Notice
from storage.audio.spans import Clip
from storage.corpus.corpus import ClipTable
from storage.errors import require
from storage.io.folder import Folder
from storage.io.streams import check_readable

_MISSING_WORDS = "missing_words.txt"
_HELD_OUT = 0.1


@dataclass(frozen=True)
class Inputs:
    original: Original
    lexicon: Lexicon
    training: list[Clip]
    held_out: HeldOut
    domain: list[list[str]]  # the sentences of --lm
    wording: material.Wording

    def list_missing_words(self, folder: Folder, listener: Listener) -> None:
        missing = self.wording.missing
        folder.write(_MISSING_WORDS, counted_lines(missing))
        if missing:
            listener(
                Notice(
                    f"the model lacks {len(missing):,} words, which are {missing.total():,} of the"
                    f" {self.wording.total:,} in the text: {commonest(missing)}."
                    f" {folder.url_of(_MISSING_WORDS)} lists them, and --lexicon adds them"
                )
            )


def _domain(path: str, wording: material.Wording, held_out: HeldOut, listener: Listener) -> list[list[str]]:
    sentences, judged = wording.sentences(path), {clip.text for clip in held_out.own}
    if seen := judged.intersection(map(" ".join, sentences)):
        listener(
            Notice(
                f"{path} has {len(seen)} of the held-out sentences, so new ones may fare worse than they do"
            )
        )
    return sentences


def read_inputs(request: Request, home: VoskFolder, listener: Listener) -> Inputs:
    """What is quick to check comes before the graph."""
    read = partial(read_transcribed, allow_commands=request.allow_commands, listener=listener)
    clips, kept = read(request.audio), read(request.keep) if request.keep else ClipTable()
    held, clips = (read(request.valid), clips) if request.valid else split(request.audio, clips, _HELD_OUT)
    general, kept = split(request.keep, kept, _HELD_OUT) if request.keep else (kept, kept)
    entries = read_entries(request.lexicon) if request.lexicon else []
    if request.lm:
        check_readable(request.lm)

    original = Original.read(home, listener)
    lexicon = known = original.graph.lexicon
    if entries:
        lexicon = with_entries(known, entries, original.graph.phone_names())
        listener(Notice(f"new words in {request.lexicon}: {len(lexicon.words) - len(known.words):,}"))
    wording = material.Wording(lexicon)
    own = wording.trainable(request.audio, wording.spelt(clips), listener)
    others = wording.trainable(request.keep, wording.spelt(by_name(kept)), listener) if request.keep else []
    held_out = HeldOut(wording.spelt(held), wording.spelt(general))
    require(
        any(clip.text for clip in held_out.own), "no held-out utterance has words; give others as --valid"
    )
    domain = _domain(request.lm, wording, held_out, listener) if request.lm else []
    return Inputs(original, lexicon, material.training_clips(own, others), held_out, domain, wording)
