"""vocabulary.json: what `descant vocabulary` wrote in a folder. It stands in for a run's run.json."""

from runner.runs.run_folder import RUN_FILE, VOCABULARY, Record, check_no_foreign_files, to_json
from storage.errors import require
from storage.io.folder import Folder
from storage.io.json_files import read_json

FORMAT = 1

_FILE = "vocabulary.json"


def read_vocabulary_record(folder: Folder) -> Record:
    """Read the record, or begin one. Refuse a folder that holds a run or a model."""
    require(not folder.exists(RUN_FILE), f"{folder} holds a run; choose another --out")
    check_no_foreign_files(folder, has_metrics=False)
    if not folder.exists(_FILE):
        return {"result": {}}
    record = read_json(folder, _FILE)
    require(record.get("format") == FORMAT, f"{folder} was written by a newer Descant")
    is_whole = isinstance(record.get("result"), dict) and isinstance(record.get(VOCABULARY, {}), dict)
    require(is_whole, f"{folder.url_of(_FILE)} is damaged, or is not Descant's")
    return record


def write_vocabulary_record(folder: Folder, record: Record) -> None:
    folder.write(_FILE, (to_json({**record, "format": FORMAT}, indent=2) + "\n").encode())
