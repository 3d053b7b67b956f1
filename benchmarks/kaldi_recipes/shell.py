"""Finding the training lines of a recipe, and their networks, without running any of it."""

import operator
import re
import shlex
from collections.abc import Iterator
from typing import NamedTuple

_SCRIPT = r"steps/nnet3/(?:chain/train|chain/e2e/train_e2e|train_(?:raw_)?[dr]nn)\.py"
_STATEMENT = re.compile(
    r"(?P<head>^[ \t]*cat\b[^\n]*<<-?\s*(?P<mark>\w+)[^\n]*)\n(?P<body>.*?)^\s*(?P=mark)\s*$"
    rf"|^[ \t]*(?:python3? +)?(?P<line>{_SCRIPT}\s[^\n]*)"
    r"|^[ \t]*(?:python3? +)?(?P<expansion>steps/nnet3/xconfig_to_configs\.py[^\n]*)"
    r"""|^[ \t]*(?:export +|local +|\[ -z \S+ \] && )?(?P<name>\w+)="""
    r"""(?P<value>\([^\n]*\)|(?:"(?:\\.|[^"\\])*"|'[^']*'|\$\([^\n]*\)|`[^`]*`|[^\s;])*)""",
    re.MULTILINE | re.DOTALL,
)
_ARITHMETIC = re.compile(r"\$\(\((.*?)\)\)|\$\[(.*?)\]")
_COMMAND = re.compile(r"\$\([^\n]*\)|`[^`]*`")
_VARIABLE = re.compile(r"\$(?:(\w+)|\{(\w+)(?:\[@\])?(?::?([-+])([^{}]*))?\})")
_BARE_VALUE = re.compile(r"(?:--[\w.-]+ +|dim=)\$(\w+)(?=\s)")
_OPERATORS = {"+": operator.add, "-": operator.sub, "*": operator.mul, "/": operator.floordiv}
# What a command would print, by the name of the variable that takes it.
_OUTPUTS = {"target|pdf|leaves": "3456", "factor": "5", "ivector": "100", "dim": "40", "": "1"}


class TrainingLine(NamedTuple):
    words: list[str]
    xconfig: str | None


class _Variables(dict[str, str]):
    """Every branch is taken in turn, so the last assignment wins."""

    def __missing__(self, name: str) -> str:
        return "run.pl" if name.endswith("cmd") else "argument" if name.isdigit() else ""

    def _variable(self, match: re.Match) -> str:
        value = self[match[1] or match[2]]
        if match[3] == "+":
            return match[4] if value else ""
        return value or match[4] or ""

    def _arithmetic(self, match: re.Match) -> str:
        """From left to right, which is enough for dimensions."""
        total, apply = 0, operator.add
        for token in re.findall(r"\w+|[-+*/]", match[1] or match[2]):
            if token in _OPERATORS:
                apply = _OPERATORS[token]
            else:
                total = apply(total, int(number) if (number := self.get(token, token)).isdigit() else 1)
        return str(total)

    def expand(self, text: str, name: str = "") -> str:
        text = _ARITHMETIC.sub(self._arithmetic, text)
        text = _COMMAND.sub(next(own for kind, own in _OUTPUTS.items() if re.search(kind, name)), text)
        return _VARIABLE.sub(self._variable, _VARIABLE.sub(self._variable, text))

    def filled_in(self, text: str) -> str:
        """A value that the script leaves to its caller is made up."""
        for name in _BARE_VALUE.findall(text):
            if not self[name]:
                self[name] = self.expand("``", name)
        return self.expand(text)


def training_lines(script: str) -> Iterator[TrainingLine]:
    return (line for line in _lines(script) if "xconfig_to_configs" not in line.words[0])


def networks(script: str) -> Iterator[TrainingLine]:
    """Each xconfig, with the line that expands it."""
    return (line for line in _lines(script) if "xconfig_to_configs" in line.words[0] and line.xconfig)


def _lines(script: str) -> Iterator[TrainingLine]:
    variables, xconfig = _Variables(), None
    for match in _STATEMENT.finditer(script.replace("\\\n", " ")):
        if name := match["name"]:
            if name.endswith("dim") and match["value"] == "0":  # in the branch with no i-vectors
                continue
            value = variables.expand(match["value"], name)
            variables[name] = re.sub(r"""\\(")|["']|^\(|\)$""", lambda found: found[1] or "", value)
        elif line := match["line"] or match["expansion"]:
            yield TrainingLine(shlex.split(re.split(r"\|\||;|\s[&#]", variables.filled_in(line))[0]), xconfig)
        elif "xconfig" in match["head"]:
            xconfig = (xconfig or "") * (">>" in match["head"]) + variables.filled_in(match["body"])
