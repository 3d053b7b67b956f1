"""Where words begin and end.

These are Unicode's word boundaries, but for three things. A full stop or an underscore between letters parts
them. A sign that is spoken stays with its word. Text that has no spaces is not cut into single characters.
"""

import regex

from storage.text.characters import APOSTROPHES, JOINERS

GLUE = "\u2060"  # stands for a space inside a numeral, so that it is one token

# These scripts are written without spaces. Korean has them, but its models hold stems and endings apart.
UNSPACED_SCRIPTS = r"[\p{Han}\p{Hiragana}\p{WB=Katakana}\p{Line_Break=Complex_Context}\p{Hangul}]"

_SILENT_SIGNS = r"[\p{Extended_Pictographic}\p{Emoji_Modifier}\u2669-\u266c<>|~^\uff5e]"
_LETTER = r"[\p{WB=ALetter}\p{WB=Hebrew_Letter}]"
_IN_WORD = (
    rf"[[\p{{L}}\p{{M}}\p{{N}}\p{{S}}\p{{Co}}\p{{Cn}}{_LETTER}%&@#\u066a\uff03\uff05\uff06\uff20]"
    rf"--[{_SILENT_SIGNS}{APOSTROPHES}]]"
)
_STEM = (
    rf"{_IN_WORD}++(?:[{JOINERS}]++{_IN_WORD}++)*+"
    rf"(?:(?<=\p{{M}})[{JOINERS}])?"  # after a virama, it changes the shape of the last letter
)
_SPACED_LETTER = rf"[{_LETTER}--{UNSPACED_SCRIPTS}]"
_LINKS = (
    rf"[{APOSTROPHES}]",
    rf"(?<={_SPACED_LETTER}\p{{M}}*)\p{{WB=MidLetter}}(?={_SPACED_LETTER})",  # as in Catalan's col·legi
    r'(?<=\p{WB=Hebrew_Letter})"(?=\p{WB=Hebrew_Letter})',
    r"(?<=\d)[\p{WB=MidNum}\p{WB=MidNumLet}--\p{East_Asian_Width=F}](?=\d)",
)
_LINK = f"(?:{'|'.join(_LINKS)})"
_FINAL_GERESH = r"(?:(?<=[\u05d2\u05d6\u05e5])')?"  # typed as an apostrophe, after a letter that takes one

STEM = regex.compile(_STEM, regex.V1)  # a stretch of a word that has no punctuation
LINK = regex.compile(_LINK, regex.V1)  # punctuation that does not part two stems
WORD = regex.compile(rf"{_STEM}(?:{_LINK}{_STEM})*+{_FINAL_GERESH}", regex.V1)
CHINESE_CHARACTER = regex.compile(r"(\p{Han}\p{M}*)")
DIGIT = regex.compile(r"[\d\p{No}]")  # or the likes of ½
DIGIT_AFTER_LETTER = regex.compile(r"[\p{L}\p{M}][\d\p{No}]")


def sentence_end(unless: str = "(?!)") -> regex.Pattern[str]:
    """Make the pattern at which a line splits into sentences. `unless` is tried just after a full stop."""
    # It begins with the mark and looks back, since the search then skips all other characters.
    before_space = rf"(?<=\w\w[.!?])(?=\s)(?!{unless})\K\s"
    return regex.compile(rf"\p{{Sentence_Terminal}}(?:{before_space}|(?<![.!?\uff0e])\K)", regex.V1)
