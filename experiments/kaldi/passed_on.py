"""The flags whose values are options for another of Kaldi's programs."""

from components.features.online_cmvn import OnlineOptions
from components.formats.model_folder import ONLINE, cmvn_mode
from components.supervision.phone_model import PhoneModelOptions
from experiments.kaldi.scripts import CHAIN, FLAT_START, RAW_RNN, RNN, Script
from storage.errors import InputError, require
from storage.kaldi.options import parse_options, split_words

Values = dict[str, str]

_EGS = {"online-cmvn": "online-cmvn", "num-utts-subset": "holdout"}
_CHAIN_EGS = {
    **_EGS,
    "constrained": "constrained",
    "lattice-prune-beam": "lattice-beam",
    "acwt": "lattice-acoustic-scale",
}
_RNN_EGS = {**_EGS, "frame-subsampling-factor": "frame-subsampling-factor"}
IDLE_EGS_OPTIONS = (
    "cmd",
    "stage",
    "nj",
    "srand",
    "compress",
    "max-jobs-run",
    "max-shuffle-jobs-run",
    "generate-egs-scp",
    "frames-overlap-per-eg",
    "num-valid-egs-combine",
    "num-train-egs-combine",
    "num-egs-diagnostic",
    "num-valid-frames-combine",
    "num-train-frames-combine",
    "num-frames-diagnostic",
)
_IDLE_TRAINER_OPTIONS = (
    "--optimization.",
    "--computation.",
    "--compiler.",
    "--cuda-",
    "--verbose",
    "--print-interval",
)


def boolean(text: str) -> bool:
    require(text in ("true", "false"), f"expected true or false, found {text[:80]!r}")
    return text == "true"


def egs_options(text: str, script: Script) -> tuple[Values, list[str]]:
    """Those of get_egs.sh: the settings, and the options that have no meaning here."""
    words = [
        part for word in split_words(text) for part in (word.split("=", 1) if word[:2] == "--" else [word])
    ]
    require(
        not len(words) % 2 and all(name.startswith("--") for name in words[::2]),
        f"expected pairs such as --constrained false, found {text[:80]!r}",
    )
    honoured = _CHAIN_EGS if script in (CHAIN, FLAT_START) else _RNN_EGS if script in (RNN, RAW_RNN) else _EGS
    values, idle = {}, []
    for word, value in zip(words[::2], words[1::2], strict=True):
        if (name := word[2:].replace("_", "-")) in honoured:
            values[honoured[name]] = value
        elif name in IDLE_EGS_OPTIONS or not value or (name, value) == ("normalize-egs", "true"):
            idle.append(name)
        else:
            raise InputError(f"--{name[:80]} is not supported")
    return values, idle


def cmvn_options(text: str, is_online: bool) -> Values:
    if is_online:
        return {"cmvn": ONLINE, "online-cmvn-options": str(OnlineOptions.parse(text))}
    return {"cmvn": cmvn_mode(text)}


def phone_model_options(text: str) -> Values:
    fields = {
        "ngram-order": ("phone-lm-order", str),
        "no-prune-ngram-order": ("phone-lm-unpruned-order", str),
        "num-extra-lm-states": ("phone-lm-extra-states", str),
    }
    return {"phone-lm-extra-states": str(PhoneModelOptions.extra_states)} | parse_options(text, fields)


def trainer_options(text: str, is_chain: bool) -> tuple[Values, list[str]]:
    """Those of nnet3-train and nnet3-chain-train: the settings, and the options that have no meaning here."""
    values, idle = {}, []
    for word in split_words(text):
        name, _, value = word.partition("=")
        if is_chain and name.replace("_", "-") == "--out-of-range-regularize":
            values["out-of-range"] = value
        elif name.startswith(_IDLE_TRAINER_OPTIONS):
            idle.append(name[2:])
        else:
            raise InputError(f"{name[:80]} is not supported")
    return values, idle
