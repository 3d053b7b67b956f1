"""Translating the flags whose values are options for another of Kaldi's programs, such as --egs.opts."""

from components.features.online_cmvn import OnlineCmvnOptions
from components.formats.model_folder import ONLINE, cmvn_mode
from components.supervision.phone_model import PhoneModelOptions
from experiments.kaldi.scripts import CHAIN_SCRIPTS, RNN_SCRIPTS, Script
from storage.errors import InputError, require
from storage.kaldi.options import parse_options, split_words

SettingValues = dict[str, str]  # by the flag of `descant train`, without its dashes

# The options of get_egs.sh that are honoured, and the setting that each becomes.
_EGS_OPTIONS = {"online-cmvn": "online-cmvn", "num-utts-subset": "holdout"}
_CHAIN_EGS_OPTIONS = {
    **_EGS_OPTIONS,
    "constrained": "constrained",
    "lattice-prune-beam": "lattice-beam",
    "acwt": "lattice-acoustic-scale",
}
_RNN_EGS_OPTIONS = {**_EGS_OPTIONS, "frame-subsampling-factor": "frame-subsampling-factor"}
IGNORED_EGS_OPTIONS = (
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
_IGNORED_TRAINER_PREFIXES = (
    "--optimization.",
    "--computation.",
    "--compiler.",
    "--cuda-",
    "--verbose",
    "--print-interval",
)


def parse_boolean(text: str) -> bool:
    """Parse `true` or `false`, the only forms that Kaldi's scripts take."""
    require(text in ("true", "false"), f"expected true or false, found {text[:80]!r}")
    return text == "true"


def _shell_options(text: str) -> list[tuple[str, str]]:
    """Return the names and values of a shell script's options, written as `--name value` or --name=value."""
    words = []
    for word in split_words(text):
        if word.startswith("--"):
            words += word.split("=", 1)
        else:
            words.append(word)
    flags = words[::2]
    values = words[1::2]
    require(
        len(flags) == len(values) and all(flag.startswith("--") for flag in flags),
        f"expected pairs such as --constrained false, found {text[:80]!r}",
    )
    return [(flag[2:].replace("_", "-"), value) for flag, value in zip(flags, values, strict=True)]


def egs_options(text: str, script: Script) -> tuple[SettingValues, list[str]]:
    """Translate options of get_egs.sh. Returns the settings, and the names of the options ignored."""
    if script in CHAIN_SCRIPTS:
        honoured = _CHAIN_EGS_OPTIONS
    elif script in RNN_SCRIPTS:
        honoured = _RNN_EGS_OPTIONS
    else:
        honoured = _EGS_OPTIONS
    settings = {}
    ignored = []
    for name, value in _shell_options(text):
        if name in honoured:
            settings[honoured[name]] = value
        elif name in IGNORED_EGS_OPTIONS or not value or (name == "normalize-egs" and value == "true"):
            ignored.append(name)
        else:
            raise InputError(f"--{name[:80]} is not supported")
    return settings, ignored


def cmvn_options(text: str, is_online: bool) -> SettingValues:
    """Translate options of apply-cmvn, or of apply-cmvn-online."""
    if is_online:
        return {"cmvn": ONLINE, "online-cmvn-options": str(OnlineCmvnOptions.parse(text))}
    return {"cmvn": cmvn_mode(text)}


def phone_lm_options(text: str) -> SettingValues:
    """Translate options of chain-est-phone-lm, whose default number of extra states is not Descant's."""
    fields = {
        "ngram-order": ("phone-lm-order", str),
        "no-prune-ngram-order": ("phone-lm-unpruned-order", str),
        "num-extra-lm-states": ("phone-lm-extra-states", str),
    }
    return {"phone-lm-extra-states": str(PhoneModelOptions.extra_states)} | parse_options(text, fields)


def trainer_options(text: str, script: Script) -> tuple[SettingValues, list[str]]:
    """Translate options of nnet3-train or nnet3-chain-train. Returns the settings, and the names ignored."""
    settings = {}
    ignored = []
    for word in split_words(text):
        flag, _, value = word.partition("=")
        if script in CHAIN_SCRIPTS and flag.replace("_", "-") == "--out-of-range-regularize":
            settings["out-of-range"] = value
        elif flag.startswith(_IGNORED_TRAINER_PREFIXES):
            ignored.append(flag[2:])
        else:
            raise InputError(f"{flag[:80]} is not supported")
    return settings, ignored
