"""Reading a recipe's line: which script it names, that script's flags, and any of Descant's own."""

import difflib
import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import PurePosixPath

from experiments.kaldi.scripts import ALIASES, REPEATABLE, SCRIPTS, Script
from runner.settings import Settings
from storage.errors import InputError, require

DRY_RUN = "dry-run"

_OWN = {str(field.alias): field.annotation is bool for field in Settings.model_fields.values()}
_SWITCHES = {
    f"{prefix}{name}": (name, not prefix)
    for name, is_switch in {**_OWN, DRY_RUN: True}.items()
    for prefix in ("", "no-")
    if is_switch
}


@dataclass(frozen=True)
class Line:
    script: Script
    given: dict[str, str]  # the script's flags. An empty one is left out, since recipes use it for "none"
    own: dict[str, str | bool]

    def __getitem__(self, flag: str) -> str:
        return self.given.get(flag) or self.script.defaults.get(flag, "")


def _script(words: Sequence[str]) -> tuple[Script, str]:
    names = ", ".join(script.name for script in SCRIPTS)
    word = next((word for word in words if word.endswith(".py") and not word.startswith("-")), None)
    if not word:
        raise InputError(f"expected a recipe's line that starts with one of steps/nnet3/{{{names}}}")
    for script in SCRIPTS:
        if PurePosixPath(word).match(script.name):
            return script, word
    raise InputError(f"{word} is not supported; steps/nnet3/{{{names}}} are")


def _full_name(name: str, script: Script) -> str:
    """The scripts take any start of a flag that fits only one."""
    if name in script.flags or name in _OWN:
        return name
    flags = [*script.flags, *ALIASES]
    fitting = sorted({ALIASES.get(flag, flag) for flag in flags if name and flag.startswith(name)})
    require(len(fitting) < 2, f"--{name} could be --{' or --'.join(fitting[:4])}")
    if not fitting:
        close = difflib.get_close_matches(name[:200], [*flags, *_OWN], 1, 0.8)
        advice = f" (did you mean --{close[0]}?)" if close else ""
        raise InputError(f"neither {script.name} nor Descant has a flag --{name[:80]}{advice}")
    return fitting[0]


def read_line(words: Sequence[str]) -> Line:
    script, script_word = _script(words)
    line, remaining = Line(script, {}, {}), iter(words)
    for word in remaining:
        if word == script_word or re.fullmatch(r"python[0-9.]*", word):
            continue
        require(word.startswith("--"), f"expected a flag, found {word[:80]!r}; is a pair of quotes missing?")
        name, has_value, value = word[2:].partition("=")
        if name in _SWITCHES and not has_value:
            line.own.update([_SWITCHES[name]])
            continue
        name = _full_name(name, script)
        if not has_value:
            value = next(remaining, "--dir")
            is_flag = value.startswith("--") and value[2:].partition("=")[0] in (
                *script.flags,
                *_OWN,
                *_SWITCHES,
            )
            require(not is_flag or " " in value, f"--{name} has no value; is a shell variable unset?")
        if name not in script.flags:
            line.own[name] = value
        elif value.strip():
            line.given[name] = f"{line.given.get(name, '')} {value}" if name in REPEATABLE else value.strip()
        elif name not in REPEATABLE:
            line.given.pop(name, None)
    return line
