"""HTML pages that need no other file: a run's report, and a comparison of runs."""

import re

from storage.io.folder import Folder

_OUR_TITLE = re.compile(rb"\A<!doctype html>\n.{0,2000}? \xc2\xb7 Descant</title>", re.DOTALL)


def may_replace(folder: Folder, name: str) -> bool:
    """Whether the name is free, or that of one of these pages."""
    return not folder.exists(name) or (
        folder.size(name) is not None and bool(_OUR_TITLE.match(folder.read(name)))
    )
