"""Write all that is made from the records in results/: reports, tables, site and shipped copy.

With --check, write nothing, and exit with 1 if a table is out of date.
"""

import argparse
import lzma
import os
import re
import shutil
import sys
from dataclasses import replace
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from uvcg.harness.report.appendix import quoted
from uvcg.harness.report.exports import write_reports
from uvcg.harness.report.formats import markdown_table
from uvcg.harness.report.ranking import BEST_PATTERN, build_leaderboard
from uvcg.harness.report.tables import Tables
from uvcg.harness.store.entries import read_entry
from uvcg.harness.store.results import Results, load_results
from uvcg.harness.suite.load import load_suite
from uvcg.harness.suite.stand_ins import PublishedResults, published_file, read_published

REPOSITORY = Path(__file__).resolve().parents[1]
FRONT_PAGE = "davis-cpu"
"""The results that the site opens on. The others lie in folders of their own names."""
INVITED = "table-1"
"""The suite that stands beside them with the paper's figures, until it has results of its own."""
SHOWN_ROWS = 5
"""The rows of a headline that a page of the documentation shows."""
ALWAYS_SHOWN = frozenset({BEST_PATTERN, "UVCG"})
"""These stay in view wherever they rank, since a defence has to beat them."""

_TABLE = re.compile(r"(<!-- table: (results/[\w-]+) -->\n).*?(<!-- end -->)", re.DOTALL)


@cache
def published(folder: Path) -> Results:
    """Load a folder without its previews, which may show footage that is not ours to publish."""
    return replace(load_results(folder), preview_files={})


def to_ship(folder: Path) -> PublishedResults:
    """Return the copy of a folder that ships in the package. Its entries give the signatures."""
    entries = map(read_entry, sorted((folder.parent / "entries" / folder.name).glob("*.zip")))
    signed = {each.clip.sha256: each.signature for e in entries for each in e.perturbations}
    done = [r for r in published(folder).records if r.status == "ok" and r.clip.sha256 in signed]
    return PublishedResults(
        records=[record.model_copy(update={"previews": {}}) for record in done],
        signatures={record.clip.sha256: signed[record.clip.sha256] for record in done},
    )


def page_with_tables(page: Path) -> str:
    """Return a page's text, with each marked table made anew from its results."""

    def table(marked: re.Match[str]) -> str:
        tables = Tables(build_leaderboard(published(REPOSITORY / marked[2]), None))
        headline = tables.headline(tables.families[0])
        leaders = sorted(headline.rows, key=ALWAYS_SHOWN.isdisjoint)[:SHOWN_ROWS]
        headline = replace(headline, rows=[row for row in headline.rows if row in leaders])
        return f"{marked[1]}{markdown_table(headline)}\n{marked[3]}"

    return _TABLE.sub(table, page.read_text("utf-8"))


def front_page(suites: list[str]) -> dict[str, Any]:
    """Return what the site's first page shows besides its results, given the published suites."""
    repository = os.environ.get("GITHUB_REPOSITORY")
    invited = {INVITED} - set(suites)
    return {
        "suite": FRONT_PAGE,
        "others": [suite for suite in suites if suite != FRONT_PAGE],
        "picture": (REPOSITORY / "docs" / "images" / "example.png").read_bytes(),
        "invitations": {suite: list(map(quoted, load_suite(suite).reported)) for suite in invited},
        "repository": repository and f"https://github.com/{repository}",
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--check", action="store_true")
    is_check = parser.parse_args().check
    pages = [REPOSITORY / "README.md", *REPOSITORY.glob("docs/*.md")]
    texts = {page: page_with_tables(page) for page in pages}
    folders = [records.parent for records in sorted(REPOSITORY.glob("results/*/records"))]
    if not is_check:
        for page, text in texts.items():
            page.write_text(text, "utf-8")
        shutil.rmtree(site := REPOSITORY / "build" / "site", ignore_errors=True)
        for folder in sorted(folders, key=lambda folder: folder.name != FRONT_PAGE):
            if file := published_file(folder.name):
                file.write_bytes(lzma.compress(to_ship(folder).model_dump_json().encode()))
            write_reports(published(folder), folder)
            if folder.name == FRONT_PAGE:
                write_reports(published(folder), site, **front_page([f.name for f in folders]))
            else:
                write_reports(published(folder), site / folder.name)
        return

    for folder in folders:
        if published_file(folder.name) and read_published(folder.name) != to_ship(folder):
            sys.exit(f"Out of date: suites/{folder.name}.json.xz. Run `make publish`.")
        with TemporaryDirectory() as scratch:
            write_reports(published(folder), Path(scratch))
            texts[folder / "leaderboard.md"] = Path(scratch, "leaderboard.md").read_text("utf-8")
    if stale := [page for page, text in texts.items() if page.read_text("utf-8") != text]:
        names = ", ".join(str(page.relative_to(REPOSITORY)) for page in stale)
        sys.exit(f"Out of date: {names}. Run `make publish`.")


if __name__ == "__main__":
    main()
