"""Listing guessed pronunciations for the user, who may correct them and give them back as a lexicon."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping

from components.language.guessing.guesser import Accuracy, Guesser
from components.language.guessing.model import Guesses
from components.language.lexicon_file import GUESSED_WORDS, format_lexicon_line
from runner.events import Listener, Notice
from runner.runs.listings import write_listing
from storage.io.folder import Folder

_WORDS_TO_SHOW = 5


def _lines(word: str, guesses: Guesses, phone_names: Mapping[int, str] | None) -> Iterator[str]:
    """Yield a word's lines. As in Kaldi, its likeliest pronunciation has the probability 1."""
    highest = max(guesses.values())
    for phones, probability in guesses.items():
        names = [phone_names[phone] for phone in phones] if phone_names else phones
        yield format_lexicon_line(word, probability / highest, names)


def _describe(accuracy: Accuracy) -> str:
    return (
        f"of {accuracy.words:,} words held out of the lexicon, {accuracy.word_accuracy:.0%} were guessed"
        f" exactly, and {accuracy.phone_error_rate:.0%} of their phones were wrong"
    )


def why_no_guesses(guesser: Guesser) -> str:
    """Say why a guesser that cannot guess gives nothing, for the end of a message."""
    if not guesser.accuracy.words:
        return "the lexicon is too small to guess pronunciations from"
    return (
        f"the lexicon is too small or irregular to guess pronunciations from: {_describe(guesser.accuracy)}"
    )


def list_guesses(
    guesses: Mapping[str, Guesses],
    word_counts: Mapping[str, int],
    accuracy: Accuracy,
    folder: Folder,
    listener: Listener,
    *,
    phone_names: Mapping[int, str] | None = None,
    inputs: Iterable[str] = (),
) -> str:
    """Write the guesses, the commonest word first, and tell the user. Returns the list's path.

    Numbered phones need their `phone_names`. None of the files `inputs` is replaced.
    """
    counts = Counter({word: word_counts.get(word, 0) for word in sorted(guesses)})
    words = [word for word, _ in counts.most_common()]
    text = "".join(line for word in words for line in _lines(word, guesses[word], phone_names))
    path = write_listing(folder, GUESSED_WORDS, text, inputs)
    if words:
        shown = ", ".join(words[:_WORDS_TO_SHOW])
        if len(words) > _WORDS_TO_SHOW:
            shown += ", ..."
        subject = "1 word was" if len(words) == 1 else f"{len(words):,} words were"
        listener(
            Notice(
                f"{subject} given a guessed pronunciation: {shown}. In a trial, {_describe(accuracy)}."
                f" {path} lists the guesses; correct any, and add their lines to your --lexicon"
            )
        )
    return path
