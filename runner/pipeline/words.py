"""Putting transcripts in a lexicon's words, finding those that it lacks, and choosing a model's phones."""

from collections import Counter
from collections.abc import Iterable, Mapping
from itertools import chain

from components.language.dictionary import Dictionary
from components.language.guessing.guesser import Guesser
from components.language.guessing.model import Guesses, Phones
from components.language.inventory import Inventory, choose_phones
from components.language.lexicon_file import MISSING_WORDS
from components.language.symbols import UNKNOWN_WORDS
from runner.events import Listener, Notice, StageStarted
from runner.pipeline.guesses import list_guesses, why_no_guesses
from runner.runs.listings import write_listing
from storage.corpus.corpus import Corpus
from storage.corpus.utterance import Utterance
from storage.errors import require
from storage.io.folder import Folder
from storage.text.normaliser import Normaliser
from storage.text.tags import is_tag

MAX_GUESSED_WORDS = 300_000

_ITEMS_TO_SHOW = 20
_LETTERS_TO_SHOW = 40


def normalised(corpus: Corpus, normaliser: Normaliser) -> Corpus:
    return corpus.with_texts(normaliser.normalise)


def count_words(corpora: Iterable[Corpus], normaliser: Normaliser) -> Counter[str]:
    """Count the words of corpora that are not yet normalised. Each distinct token is looked at once."""
    texts = (text or "" for corpus in corpora for text in corpus.texts())
    word_counts = Counter[str]()
    for token, count in Counter(chain.from_iterable(map(normaliser.tokens, texts))).items():
        for word in normaliser.words(token):
            word_counts[word] += count
    return word_counts


def check_held_out_has_words(held_out: Corpus) -> None:
    """Refuse a normalised held-out set that has nothing to score."""
    has_words = any(not is_tag(word) for utterance in held_out for word in utterance.words)
    require(has_words, "no held-out utterance has words; give others as --valid")


def _listed(items: list[str], total: int) -> str:
    return ", ".join(items if total <= len(items) else [*items, "..."])


def commonest(word_counts: Counter[str]) -> str:
    """List the commonest words for a message, each with its count unless that is 0."""
    shown = [
        f"{word[:_LETTERS_TO_SHOW]} ({count})" if count else word[:_LETTERS_TO_SHOW]
        for word, count in word_counts.most_common(_ITEMS_TO_SHOW)
    ]
    return _listed(shown, len(word_counts))


def _write_missing_words(missing: Counter[str], folder: Folder) -> str:
    """Write the list, the commonest first, and return its path."""
    lines = (f"{word} {count}\n" for word, count in missing.most_common())
    return write_listing(folder, MISSING_WORDS, "".join(lines))


def guess_pronunciations(
    lacking: Counter[str],
    known: Iterable[tuple[str, Iterable[Phones]]],
    folder: Folder,
    inputs: Iterable[str],
    listener: Listener,
    phone_names: Mapping[int, str] | None = None,
) -> tuple[dict[str, Guesses], str]:
    """Guess the commonest words that are `lacking`, from the `known` ones, and list the guesses.

    Also returns why any other word has none. The list replaces none of the files `inputs`.
    """
    wanted = [word for word, _ in lacking.most_common(MAX_GUESSED_WORDS) if not is_tag(word)]
    if wanted:
        listener(StageStarted(f"guessing the pronunciations of {len(wanted):,} words"))
    guesser = Guesser(dict(known) if wanted else {})
    guesses = guesser.guess(wanted)
    list_guesses(guesses, lacking, guesser.accuracy, folder, listener, phone_names=phone_names, inputs=inputs)
    if guesser.can_guess:
        return guesses, "they have digits or signs, or are unlike any of the lexicon's words"
    return guesses, why_no_guesses(guesser)


def add_guesses(
    word_counts: Counter[str],
    dictionary: Dictionary,
    folder: Folder,
    inputs: Iterable[str],
    listener: Listener,
) -> None:
    """Give a new model's dictionary guesses for the words that it lacks. No list replaces the `inputs`."""
    lacking = Counter({word: count for word, count in word_counts.items() if dictionary.lacks(word)})
    dictionary.guesses, _ = guess_pronunciations(lacking, dictionary.words.items(), folder, inputs, listener)


def unpronounced_words(word_counts: Counter[str], dictionary: Dictionary) -> Counter[str]:
    return Counter(
        {
            word: count
            for word, count in word_counts.items()
            if dictionary.lacks(word) and word.lower() not in UNKNOWN_WORDS
        }
    )


def list_unpronounced_words(
    word_counts: Counter[str], dictionary: Dictionary, folder: Folder, listener: Listener
) -> str:
    """List the words that a new model's dictionary cannot pronounce. Returns the list's path."""
    missing = unpronounced_words(word_counts, dictionary)
    path = _write_missing_words(missing, folder)
    if missing:
        advice = (
            "write signs out in letters, and numbers too unless --language does"
            if dictionary.spells_by_letters
            else "add them to the lexicon"
        )
        listener(
            Notice(
                f"{len(missing):,} words have no pronunciation: {commonest(missing)}."
                f" {path} lists them; {advice}"
            )
        )
    return path


def list_unknown_words(
    word_counts: Counter[str], normaliser: Normaliser, folder: Folder, listener: Listener
) -> str:
    """List the words that a trained model lacks. Returns the list's path."""
    missing = Counter(
        {
            word: count
            for word, count in word_counts.items()
            if word not in normaliser and not normaliser.is_noise(word)
        }
    )
    path = _write_missing_words(missing, folder)
    if missing:
        listener(
            Notice(
                f"the model lacks {len(missing):,} words, which are {missing.total():,} of the"
                f" {word_counts.total():,} in the text: {commonest(missing)}."
                f" {path} lists them, and --lexicon adds them"
            )
        )
    return path


def take_inventory(
    training: Iterable[Utterance], dictionary: Dictionary, other_words: Iterable[str], listener: Listener
) -> Inventory:
    """Choose a new model's phones from normalised transcripts. Only its graph may need the `other_words`."""
    word_counts = Counter(word for utterance in training for word in utterance.words)
    inventory = choose_phones(dictionary, word_counts, chain(other_words, dictionary.words))
    if unseen := sorted(inventory.unseen_phones.difference(dictionary.silence_phones)):
        shown = unseen[:_ITEMS_TO_SHOW]
        if place := dictionary.phone_places.get(shown[0]):
            shown[0] += f" (first in {place})"
        names = _listed(shown, len(unseen))
        listener(
            Notice(f"no transcript has the phones {names}, so the pronunciations that have them are left out")
        )
    return inventory
