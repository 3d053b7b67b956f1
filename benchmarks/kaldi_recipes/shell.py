"""Finding the training lines of a recipe, and their networks, without running any of it."""

import operator
import re
import shlex
from collections.abc import Iterator
from typing import NamedTuple

_SCRIPT = r"steps/nnet3/(?:chain/train|chain/e2e/train_e2e|train_(?:raw_)?[dr]nn)\.py"
# The statements that matter: a here-document, a training line, xconfig_to_configs.py, and an assignment.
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
_VARIABLE = re.compile(
    r"\$(?:(?P<bare>\w+)|\{(?P<braced>\w+)(?:\[@\])?(?::?(?P<operator>[-+])(?P<alternative>[^{}]*))?\})"
)
# A variable that is the whole value of a flag or of a dimension.
_BARE_VALUE = re.compile(r"(?:--[\w.-]+ +|dim=)\$(\w+)(?=\s)")
_OPERATORS = {"+": operator.add, "-": operator.sub, "*": operator.mul, "/": operator.floordiv}
# What a command would print, by a pattern for the name of the variable that takes it. The first match counts.
_COMMAND_OUTPUTS = {"target|pdf|leaves": "3456", "factor": "5", "ivector": "100", "dim": "40", "": "1"}


class TrainingLine(NamedTuple):
    """A command's words, and the xconfig that the recipe has written by then, if any."""

    words: list[str]
    xconfig: str | None


def _made_up_value(variable: str) -> str:
    """Return a plausible value for a variable that a command or the script's caller would set."""
    return next(value for pattern, value in _COMMAND_OUTPUTS.items() if re.search(pattern, variable))


def _unquote(value: str) -> str:
    """Return a value without its quotes, or an array's parentheses. An escaped quote stays."""
    return re.sub(r"""\\(")|["']|^\(|\)$""", lambda match: match[1] or "", value)


class _Variables(dict[str, str]):
    """A script's shell variables. Every branch is taken in turn, so the last assignment wins."""

    def __missing__(self, name: str) -> str:
        if name.endswith("cmd"):
            return "run.pl"
        return "argument" if name.isdigit() else ""

    def _substitute(self, match: re.Match) -> str:
        """Return the value of $name, ${name}, ${name:-alternative} or ${name:+alternative}."""
        value = self[match["bare"] or match["braced"]]
        if match["operator"] == "+":
            return match["alternative"] if value else ""
        return value or match["alternative"] or ""

    def _evaluate(self, match: re.Match) -> str:
        """Return the value of $((...)) or $[...], worked from left to right, which suits dimensions."""
        total = 0
        apply = operator.add
        for token in re.findall(r"\w+|[-+*/]", match[1] or match[2]):
            if token in _OPERATORS:
                apply = _OPERATORS[token]
            else:
                operand = self.get(token, token)
                total = apply(total, int(operand) if operand.isdigit() else 1)
        return str(total)

    def expand(self, text: str, assigned_to: str = "") -> str:
        """Return text with its arithmetic, commands and variables replaced by their values."""
        text = _ARITHMETIC.sub(self._evaluate, text)
        text = _COMMAND.sub(_made_up_value(assigned_to), text)
        text = _VARIABLE.sub(self._substitute, text)
        return _VARIABLE.sub(self._substitute, text)  # an alternative may hold a variable

    def fill_in(self, text: str) -> str:
        """Expand a command or an xconfig, making up any value that the script leaves to its caller."""
        for name in _BARE_VALUE.findall(text):
            if not self[name]:
                self[name] = _made_up_value(name)
        return self.expand(text)


def training_lines(script: str) -> Iterator[TrainingLine]:
    """Yield each line of a shell script that runs one of Kaldi's training scripts."""
    return (line for line in _command_lines(script) if "xconfig_to_configs" not in line.words[0])


def network_lines(script: str) -> Iterator[TrainingLine]:
    """Yield each line that runs xconfig_to_configs.py on an xconfig that the script wrote."""
    return (line for line in _command_lines(script) if "xconfig_to_configs" in line.words[0] and line.xconfig)


def _command_lines(script: str) -> Iterator[TrainingLine]:
    """Yield the lines of both kinds, following the script's assignments and here-documents on the way."""
    variables = _Variables()
    xconfig = None
    for match in _STATEMENT.finditer(script.replace("\\\n", " ")):
        if name := match["name"]:
            if name.endswith("dim") and match["value"] == "0":  # in the branch with no i-vectors
                continue
            variables[name] = _unquote(variables.expand(match["value"], assigned_to=name))
        elif line := match["line"] or match["expansion"]:
            command = re.split(r"\|\||;|\s[&#]", variables.fill_in(line))[
                0
            ]  # without `|| exit 1` and the like
            yield TrainingLine(shlex.split(command), xconfig)
        elif "xconfig" in match["head"]:
            body = variables.fill_in(match["body"])
            is_appended = ">>" in match["head"]
            xconfig = xconfig + body if xconfig and is_appended else body
