"""When a stage's work is kept, and when it is done again."""

import json

import pytest

from runner.cluster.stage import Outputs, Stage, map_stages
from runner.cluster.tasks import Threads
from storage.io.locations import open_folder

RECEIPT = "receipts/work.json"


@pytest.fixture
def run(tmp_path):
    """Runs a stage, and returns how many times its work had been done when its notes were made."""
    folder = open_folder(tmp_path)
    calls = []

    def make():
        calls.append(None)
        folder.write("written", b"by the work")
        return Outputs({"given": b"to the stage"}, {"call": len(calls)}, written=["written"])

    return lambda inputs="first": Stage(folder, "work", inputs).run(make)["call"]


def test_work_is_done_once_until_its_inputs_change(run, tmp_path):
    assert [run(), run(), run("second"), run("second"), run()] == [1, 1, 2, 2, 3]
    assert (tmp_path / "given").read_bytes() == b"to the stage"


def test_work_with_no_digest_is_always_done(run):
    assert [run(None), run(None), run(), run(None), run()] == [1, 2, 3, 4, 5]


@pytest.mark.parametrize("name", ["given", "written"])
@pytest.mark.parametrize("is_missing", [False, True])
def test_a_damaged_or_missing_output_is_made_again(run, tmp_path, name, is_missing):
    run()
    data = (tmp_path / name).read_bytes()
    if is_missing:
        (tmp_path / name).unlink()
    else:
        (tmp_path / name).write_bytes(data.upper())
    assert [run(), run()] == [2, 2]
    assert (tmp_path / name).read_bytes() == data


@pytest.mark.parametrize("text", ["", "[]", "{}", '{"made_from": "first", "fil', '{"made_from": "first"}'])
def test_a_receipt_that_cannot_be_read_counts_for_nothing(run, tmp_path, text):
    run()
    (tmp_path / RECEIPT).write_text(text)
    assert [run(), run()] == [2, 2]


@pytest.mark.parametrize("change", [{"files": None}, {"files": []}, {"notes": 3}, {"made_from": 3}])
def test_a_receipt_with_a_field_of_the_wrong_type_counts_for_nothing(run, tmp_path, change):
    run()
    receipt = json.loads((tmp_path / RECEIPT).read_text())
    (tmp_path / RECEIPT).write_text(json.dumps(receipt | change))
    assert [run(), run()] == [2, 2]


def test_work_that_fails_leaves_no_receipt(run, tmp_path):
    run()
    with pytest.raises(ZeroDivisionError):
        Stage(open_folder(tmp_path), "work", "second").run(lambda: 1 / 0)
    assert run() == 2


def test_of_many_stages_only_the_unfinished_run(tmp_path):
    def run_all():
        done = []

        def work(job):
            done.append(job)
            return Outputs({f"{job}.txt": b"made"})  # empty notes still mean that it is finished

        with map_stages(Threads(2), work, range(4), lambda job: Stage(folder, str(job), "same")) as results:
            assert list(results) == [(job, {}) for job in range(4)]
        return sorted(done)

    folder = open_folder(tmp_path)
    assert run_all() == [0, 1, 2, 3]
    (tmp_path / "2.txt").unlink()
    assert [run_all(), run_all()] == [[2], []]
