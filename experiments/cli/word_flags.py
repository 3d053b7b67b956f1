"""The flags by which `build`, `adapt` and `vocabulary` are given words and text, and shape their graph."""

from typing import Annotated

from typer import Option

_HEADING = "Words"

Add = Annotated[
    list[str] | None,
    Option(
        metavar="WORDS",
        help="Words or phrases, with commas between, or a file of them. WORD:5 is five times as likely.",
        rich_help_panel=_HEADING,
    ),
]
NewLexicon = Annotated[
    str | None,
    Option(
        metavar="FILE", help="Words to add, with their phones. Others are guessed.", rich_help_panel=_HEADING
    ),
]
Lexicon = Annotated[
    str | None,
    Option(metavar="FILE", help="Words with their phones. Default: their letters.", rich_help_panel=_HEADING),
]
Lm = Annotated[
    list[str] | None,
    Option(
        metavar="FILE",
        help="Text, an ARPA file or a folder of them, to mix in. It may be repeated.",
        rich_help_panel=_HEADING,
    ),
]
LmWeight = Annotated[
    float | None,
    Option(
        metavar="X", help="The share of --lm in the mixture. Default: it is tuned.", rich_help_panel=_HEADING
    ),
]
Language = Annotated[
    str | None,
    Option(metavar="CODE", help="Such as en or pt-BR: spell out numbers in it.", rich_help_panel=_HEADING),
]
MaxSize = Annotated[
    str | None,
    Option(
        metavar="MB",
        help="Prune the model to this size. Default: 50, or more if it must be.",
        rich_help_panel=_HEADING,
    ),
]
WholeGraph = Annotated[
    bool,
    Option(
        "--whole-graph",
        help="Write HCLG.fst, for Kaldi's decoders and Vosk's batch recogniser. It takes no grammar.",
        rich_help_panel=_HEADING,
    ),
]
