"""What a new user runs first: the demo, the doctor, a check of the corpus and the tutorial."""

import json
import os
import re
import subprocess
import sys
from pathlib import Path

import typer

from experiments.cli import build_app
from experiments.demo_speech import write_recordings
from tests.audio import write_spoken
from tests.conftest import PATH_WITHOUT_KALDI
from tests.training import metrics

ROOT = Path(__file__).parents[2]


def test_demo(tmp_path, descant):
    done = descant("demo", "--out", tmp_path, "--no-tracking")
    assert float(re.search(r"valid \S+ \((\S+)%\)", done.stdout)[1]) > 50  # chance is 1.4%
    assert {record["workers"] for record in metrics(tmp_path)} == {2}
    assert "no real speech" in (tmp_path / "synthetic-corpus/README").read_text()
    assert float(re.search(r"(?m)^held-out WER: (\S+)%", done.stdout)[1]) < 10


def test_doctor(descant):
    assert "all agree" in descant("doctor", "--device", "cpu").stdout


def test_check(tmp_path, descant):
    write_recordings(tmp_path / "audio", 60, seed=1)
    assert "No faults were found" in descant("check", tmp_path / "audio").stdout
    (tmp_path / "audio/audio007.wav").write_bytes(b"no audio")
    report = descant("check", tmp_path / "audio").stdout
    assert "in 60 utterances" in report and "What to record next" in report
    assert re.search(r"Unreadable audio: 1\..*\n  audio007: ", report)
    result = json.loads(descant("check", tmp_path / "audio", "--json").stdout)
    assert result["sample_rates"] == {"16000": 59}
    assert [(found["kind"], *found["cases"]) for found in result["findings"]] == [("unreadable", "audio007")]


def test_the_tutorial(python, tmp_path):
    """Its blocks of shell and of Python are run as they are written, in their order."""
    write_recordings(tmp_path / "recordings", 70, seed=4)
    (spoken,) = write_spoken(tmp_path, ["mano sule ami"])
    spoken.rename(tmp_path / "new.wav")
    environment = {**os.environ, "PATH": PATH_WITHOUT_KALDI, "PYTHONPATH": str(ROOT)}
    as_installed = f'descant() {{ "{sys.executable}" -m descant "$@"; }}\n'
    printed = []
    for language, code in re.findall(
        r"(?ms)^```(bash|python)\n(.*?)^```", (ROOT / "docs/tutorial.md").read_text()
    ):
        if language == "python":
            printed.append(python(code, cwd=tmp_path).stdout)
            continue
        done = subprocess.run(
            ["bash", "-e", "-c", as_installed + code],
            cwd=tmp_path,
            env=environment,
            capture_output=True,
            text=True,
        )
        assert done.returncode == 0, done.stderr
        printed.append(done.stdout)
    building, transcribing, recognising, building_in_python = printed
    assert "held-out WER: " in building and transcribing == "new mano sule ami\n"
    assert recognising == "mano sule ami\n"
    wer = re.search(r"held-out WER: (\S+)%", building)[1]
    assert building_in_python == f"{wer}% of the held-out words are wrong\nmano sule ami\n"


def test_every_command_has_a_test_here():
    commands = typer.main.get_command(build_app()).commands
    names = [f"model_{name}" for name in commands.pop("model").commands] + list(commands)
    sources = "".join(path.read_text() for path in Path(__file__).parent.glob("test_*.py"))
    tested = {name for test in re.findall(r"(?m)^def test_(\w+)", sources) for name in test.split("_and_")}
    assert len(names) > 20 and set(names) <= tested
