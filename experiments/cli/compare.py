"""`descant compare`: runs side by side."""

import json
import sys
from typing import Annotated

from typer import Argument, Option

from storage.errors import require
from storage.io.locations import open_folder


def compare(
    runs: Annotated[list[str], Argument(metavar="RUN...", help="Run folders, finished or not.")],
    html: Annotated[
        str, Option("--html", "--out", metavar="FILE", help="The page with the curves.")
    ] = "compare.html",
    as_json: Annotated[bool, Option("--json", help="Print one JSON object.")] = False,
) -> None:
    """Show how runs differ in their settings and results."""
    from experiments.comparison import Comparison
    from experiments.pages import may_replace
    from experiments.pages.compare import comparison_page

    comparison = Comparison.read(runs)
    parent, slash, name = html.rpartition("/")
    folder = open_folder(parent or slash or ".")
    require(
        name and may_replace(folder, name),
        f"{html} is not a page of Descant's; name another file with --html",
    )
    if as_json:
        facts = {"runs": comparison.names, "settings": comparison.settings, "results": comparison.results}
        print(json.dumps(facts))
    else:
        print(comparison.text())
    folder.write(name, comparison_page(comparison))
    print(f"curves: {folder.url_of(name)}", file=sys.stderr)
