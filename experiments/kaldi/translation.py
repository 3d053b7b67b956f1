"""From a recipe's line to the settings that mean the same."""

import re
import shlex
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import TypeVar

from components.formats.files import load_model, read_network_text
from components.formats.model_folder import model_file
from components.layers.gru import Core
from components.layers.lstm import Lstm
from components.layers.nonlinear import Sigmoid, Tanh
from components.network.embedding import pools_utterances
from components.network.network import Network
from experiments.kaldi import passed_on, speaker_egs
from experiments.kaldi.line import DRY_RUN, Line
from experiments.kaldi.scripts import CHAIN, FLAT_START, RAW_DNN, RAW_RNN, RNN
from runner.settings import Settings
from runner.training.initial_model import outline
from storage.errors import InputError, error_context, require
from storage.io.locations import open_folder
from storage.kaldi.specifiers import existing_folder

T = TypeVar("T")

_NETWORK_FILES = ("network.xconfig", "xconfig", "final.config")
_NEW_DEFAULTS = {"holdout": "auto"}
# A flag of Descant's own, and what the recipe says that it replaces.
_REPLACES = {"valid": "holdout", "init": "network", "network": "init", "cmvn": "online-cmvn-options"}
_IMPLIED: tuple[str, ...] = ("objective", "train-targets")  # by --tree-dir and --lat-dir
_USUAL_UTTERANCE = 300  # frames
_DEVICES = {"yes": "auto", "true": "auto", "wait": "auto", "no": "cpu", "false": "cpu"}


@dataclass(frozen=True)
class Translation:
    settings: Settings
    idle: list[str]  # what was given and has no meaning here

    @property
    def command(self) -> str:
        """The `descant train` that does the same."""
        words, values = ["descant", "train"], self.settings.as_dict()
        implied = (
            _IMPLIED if self.settings.train_targets in (self.settings.lat_dir, self.settings.tree_dir) else ()
        )
        implied = ("train-targets",) if self.settings.train_targets == self.settings.train else implied
        for name, field in Settings.model_fields.items():
            flag, value = str(field.alias), values[str(field.alias)]
            if getattr(self.settings, name) == field.default or flag in implied:
                continue
            if isinstance(value, bool):
                words.append(f"--{'' if value else 'no-'}{flag}")
                continue
            parts = [f"{key}={own}" for key, own in value.items()] if isinstance(value, dict) else value
            text = ",".join(map(str, parts)) if isinstance(parts, list) else str(value)
            words += [f"--{flag}={text}"] if text.startswith("-") else [f"--{flag}", text]
        return shlex.join(words)


def _count(text: str) -> int:
    require(
        re.fullmatch(r"0*[1-9][0-9]{0,8}", text), f"expected a positive whole number, found {text[:80]!r}"
    )
    return int(text)


def _number(text: str) -> float:
    try:
        return float(text)
    except ValueError:
        raise InputError(f"expected a number, found {text[:80]!r}") from None


def _largest_minibatch(text: str, width: int) -> int:
    """Of `128,64`, `1:64` or `150=64,32/300=32,16`. The smaller sizes only serve left-over chunks."""
    rules = [rule.rpartition("=") for rule in text.replace(" ", "").split("/")]
    _, _, sizes = min(rules, key=lambda rule: abs(_count(rule[0]) - width) if rule[1] else 0)
    return max(map(_count, re.split("[,:]", sizes)))


def _first_width(text: str) -> int:
    return _count(text.split(",")[0].strip())


def _first_length(text: str) -> int:
    """Of `150=64,32/300=32,16`. Minibatches of other lengths get as many frames."""
    return _count(text.partition("=")[0].strip()) if "=" in text else _USUAL_UTTERANCE


class _Translator:
    def __init__(self, line: Line) -> None:
        self.line, self.is_chain = line, line.script in (CHAIN, FLAT_START)
        self.values: dict[str, str] = dict(_NEW_DEFAULTS)
        self.origins: dict[str, str] = {}  # for each setting, the flag that it came from
        self.idle = [f"--{flag}" for flag in line.given if flag in line.script.idle]

    def read(self, flag: str, parse: Callable[[str], T]) -> T:
        with error_context(f"--{flag}"):
            return parse(self.line[flag])

    def set(self, flag: str, values: dict[str, str], idle: list[str] | None = None) -> None:
        self.values |= values
        self.origins |= dict.fromkeys(values, flag)
        self.idle += [f"--{name} in --{flag}" for name in idle or ()]

    def mark_idle(self, flag: str) -> None:
        self.idle += [f"--{flag}"] * (flag in self.line.given)

    def plain_flags(self) -> None:
        script = self.line.script
        for flag, reason in script.refused.items():
            require(flag not in self.line.given, f"--{flag} is not supported: {reason}")
        for flag in script.required:
            require(self.line[flag], f"--{flag} is required; is a shell variable unset?")
        for flag, setting in script.renamed.items():
            self.set(flag, {setting: self.line[flag]} if self.line[flag] else {})
        if not self.read("trainer.optimization.do-final-combination", passed_on.boolean):
            self.values["combine"] = "1"
        for flag in ("trainer.add-option", "chain-opts"):
            self.set(flag, *self.read(flag, lambda text: passed_on.trainer_options(text, self.is_chain)))

    def require_data(self, flag: str) -> None:
        advice = ": Descant cuts its own chunks, and cannot train on --egs.dir" * (
            "egs.dir" in self.line.given
        )
        require(flag in self.line.given, f"--{flag} is required{advice}")

    def data(self) -> None:
        given = self.line.given
        self.require_data("feat-dir")
        if (egs := given.get("egs.dir")) and (folder := existing_folder(egs)):
            require(
                not folder.exists("info/num_tasks"),
                f"--egs.dir {egs} mixes several tasks, which is not supported",
            )
        values, idle = self.read("egs.opts", lambda text: passed_on.egs_options(text, self.line.script))
        with error_context("--egs.opts: --online-cmvn"):
            is_online = passed_on.boolean(values.pop("online-cmvn", "false"))
        self.set("egs.opts", values, idle)
        self.set(
            "feat.cmvn-opts",
            self.read("feat.cmvn-opts", lambda text: passed_on.cmvn_options(text, is_online)),
        )

    def workers(self) -> None:
        first, last = (
            self.read(f"trainer.optimization.num-jobs-{end}", _count) for end in ("initial", "final")
        )
        values = {"recipe-jobs": f"{first}-{last}" if first != last else str(last)}
        values["workers"] = f"1-{most}" if (most := max(first, last)) > 1 else "1"
        self.set(
            "trainer.optimization.num-jobs-final",
            values | ({"initial-workers": str(first)} if first < last else {}),
        )
        require(self.line["use-gpu"] in _DEVICES, f"--use-gpu takes {', '.join(_DEVICES)}")
        self.values["device"] = _DEVICES[self.line["use-gpu"]]

    def find_network(self) -> None:
        if "init" in self.values or {"init", "network"} & self.line.own.keys():
            return
        configs = f"{self.line['dir'].rstrip('/')}/configs"
        found = next(filter(open_folder(configs).exists, _NETWORK_FILES), None)
        require(found, f"{configs} has no {' or '.join(_NETWORK_FILES)}: write the network there first")
        self.values["network"] = f"{configs}/{found}"

    def merged(self) -> dict[str, str | bool]:
        own = {name: value for name, value in self.line.own.items() if name != DRY_RUN}
        replaced = [_REPLACES.get(name) for name in own]
        return {name: value for name, value in self.values.items() if name not in replaced} | own

    @cached_property
    def network(self) -> Network:
        if init := self.merged().get("init"):
            return load_model(model_file(str(init))).network
        text = read_network_text(path := str(self.merged()["network"]))
        with error_context(path):
            return outline(text, 0)

    def chain(self) -> None:
        flag = "trainer.num-chunk-per-minibatch"
        if self.line.script is FLAT_START:
            self.set(flag, {"chunk-width": str(width := self.read(flag, _first_length))})
        else:
            self.set("chain.lm-opts", self.read("chain.lm-opts", passed_on.phone_model_options))
            width = self.read("egs.chunk-width", _first_width)
        self.set(flag, {"minibatch-size": str(self.read(flag, lambda text: _largest_minibatch(text, width)))})

    def recurrence(self) -> None:
        """These flags matter only to a network that reads beyond its context, or that can saturate."""
        line = self.line
        for flag, sign in ("trainer.deriv-truncate-margin", 1), ("chain.left-deriv-truncate", -1):
            cuts = line[flag] and sign * self.read(flag, _number) < 0
            require(not cuts, f"--{flag} {line[flag]} would cut derivatives short, which is not supported")
        try:
            network = self.network
        except InputError:
            return  # a dry run needs no network, and training names the fault
        reaches = any(network.optional_reach(tuple(network.outputs))) and not pools_utterances(network)
        saturates = any(
            isinstance(each, Sigmoid | Tanh | Lstm | Core) for each in network.components.values()
        )
        for flag, setting, applies, default in (
            ("egs.chunk-left-context", "chunk-left-context", reaches, ""),
            ("egs.chunk-right-context", "chunk-right-context", reaches, ""),
            ("egs.chunk-left-context-initial", "chunk-left-context-initial", reaches, "-1"),
            ("egs.chunk-right-context-final", "chunk-right-context-final", reaches, "-1"),
            ("trainer.deriv-truncate-margin", "deriv-truncate-margin", reaches, ""),
            ("chain.left-deriv-truncate", "deriv-truncate-margin", reaches, ""),
            ("trainer.optimization.shrink-value", "shrink-value", saturates, ""),
            ("trainer.optimization.shrink-saturation-threshold", "shrink-threshold", saturates, ""),
        ):
            if not applies:
                self.mark_idle(flag)
            elif value := line[flag] or default:
                self.set(flag, {setting: value.removeprefix("-") if flag.startswith("chain.") else value})

    def frames(self) -> None:
        """Kaldi trains on one frame of each example, so its minibatch size counts frames."""
        width, flag = self.read("egs.frames-per-eg", _count), "trainer.optimization.minibatch-size"
        frames = self.read(flag, lambda text: _largest_minibatch(text, width))
        self.set(flag, {"minibatch-size": str(max(1, round(frames / width)))})

    def chunks(self) -> None:
        width, flag = self.read("egs.chunk-width", _first_width), "trainer.rnn.num-chunk-per-minibatch"
        self.set(flag, {"minibatch-size": str(self.read(flag, lambda text: _largest_minibatch(text, width)))})
        self.set(flag := "trainer.samples-per-iter", {"recipe-frames": str(width * self.read(flag, _count))})
        self.values["l2-per-chunk"] = "true"

    def raw_targets(self) -> None:
        self.require_data("targets-scp")
        if (output := self.network.nodes.get("output")) and output.objective == "quadratic":
            self.values["objective"] = "quadratic"

    def speakers(self) -> None:
        """The line says little, since its egs were made beforehand. Their folder tells what they were."""
        flag = "trainer.optimization.minibatch-size"
        self.set(flag, {"minibatch-size": str(self.read(flag, lambda text: _largest_minibatch(text, 1)))})
        for setting in ("cmvn", "chunk-width", "recipe-frames", "train-targets"):
            self.values.pop(setting, None)
        self.values["objective"] = "speaker"
        for flag in ("egs.frames-per-eg", "feat.cmvn-opts", "trainer.samples-per-iter", "targets-scp"):
            self.mark_idle(flag)
        if (egs := self.line["egs.dir"]) and (folder := existing_folder(egs)) and folder.exists("pdf2num"):
            self.set("egs.dir", speaker_egs.settings(folder, self.read("trainer.num-epochs", _number)))
        else:
            self.mark_idle("egs.dir")

    def settings(self) -> Settings:
        def with_origin(match: re.Match) -> str:
            origin = None if match[1] in self.line.own else self.origins.get(match[1])
            return f"--{origin}, as {match[0]}" if origin not in (None, match[1]) else match[0]

        try:
            return Settings.parse(self.merged())
        except InputError as error:
            raise InputError(re.sub(r"(?:^|(?<=; ))--([a-z0-9-]+)", with_origin, str(error))) from None


def translate(line: Line) -> Translation:
    translator = _Translator(line)
    translator.plain_flags()
    translator.data()
    translator.workers()
    translator.find_network()
    if line.script is RAW_DNN and pools_utterances(translator.network):
        translator.speakers()
    else:
        translator.mark_idle("egs.dir")
        if translator.is_chain:
            translator.chain()
        elif line.script in (RNN, RAW_RNN):
            translator.chunks()
        else:
            translator.frames()
        if line.script in (RAW_DNN, RAW_RNN):
            translator.raw_targets()
    translator.recurrence()
    return Translation(translator.settings(), translator.idle)
