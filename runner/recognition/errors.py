"""Word and character error rates. Letter case and punctuation do not count."""

from dataclasses import dataclass

from kaldialign import align, edit_distance

from storage.text.normaliser import plain_words


def _distance(expected: list[str], found: list[str]) -> int:
    return edit_distance(expected, found)["total"] if expected else len(found)


def confusions(transcript: str, recognised: str) -> list[tuple[str, str]]:
    """Each word that was said with the one that was heard. An empty word is none."""
    return [
        (said, heard)
        for said, heard in align(plain_words(transcript), plain_words(recognised), "")
        if said != heard
    ]


@dataclass
class Errors:
    words: int = 0
    word_errors: int = 0
    characters: int = 0  # without spaces
    character_errors: int = 0

    def add(self, transcript: str, recognised: str) -> None:
        expected, found = plain_words(transcript), plain_words(recognised)
        self.words += len(expected)
        self.word_errors += _distance(expected, found)
        self.characters += len(letters := list("".join(expected)))
        self.character_errors += _distance(letters, list("".join(found)))

    @property
    def wer(self) -> float:
        """In percent, like `cer`."""
        return 100 * self.word_errors / max(self.words, 1)

    @property
    def cer(self) -> float:
        return 100 * self.character_errors / max(self.characters, 1)
