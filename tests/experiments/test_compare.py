"""`descant compare`."""

import json
import re

import pytest

from tests.training import interrupt, metrics, train


@pytest.fixture(scope="module")
def runs(tiny, tmp_path_factory):
    folder = tmp_path_factory.mktemp("compared")
    train(tiny, folder / "_plain")
    interrupt(tiny, folder / "<b>$slow$", initial_lr=0.001, freeze="tdnn1")
    return folder


def test_differences_and_results_stand_side_by_side(runs, descant_inline):
    text = descant_inline("compare", "_plain", "<b>$slow$", cwd=runs).stdout
    assert re.search(r"initial-lr +0\.006 +0\.001\n", text) and re.search(r"freeze +- +tdnn1\n", text)
    assert re.search(r"status +finished +unfinished\n", text) and "seed" not in text
    page = (runs / "compare.html").read_text()
    assert "<b>" not in page and not re.search(r"<script|<link|(src|href)=\"(?!#|data:)", page)
    charts = re.findall(r"<svg.*?</svg>", page, re.DOTALL)
    assert len(charts) == 8 and all("_plain" in svg and "&lt;b&gt;$slow$" in svg for svg in charts)

    found = json.loads(descant_inline("compare", "_plain", "<b>$slow$", "--json", cwd=runs).stdout)
    assert set(found["settings"]) == {"initial-lr", "final-lr", "freeze"}
    assert found["results"]["valid_objective"] == [
        json.loads((runs / "_plain/run.json").read_text())["result"]["valid_objective"],
        [each["valid_objective"] for each in metrics(runs / "<b>$slow$") if "valid_objective" in each][-1],
    ]


def test_what_is_not_a_run_or_not_its_page_is_refused(runs, tmp_path, descant_inline):
    assert "not a run folder" in descant_inline("compare", runs / "_plain", tmp_path, status=2).stderr
    (tmp_path / "compare.html").write_text("mine")
    assert "--html" in descant_inline("compare", runs / "_plain", status=2, cwd=tmp_path).stderr
    assert (tmp_path / "compare.html").read_text() == "mine"
