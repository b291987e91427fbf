"""Reads what a report says, as its readers get it."""

import html
import re

from typer.testing import CliRunner

import uvcg
from uvcg.harness.cli.main import app


def command(*arguments, width=200):
    """Run `uvcg` in this process, and return what it printed. Bad input raises its error."""
    words, environment = list(map(str, arguments)), {"COLUMNS": str(width)}
    result = CliRunner().invoke(app, words, env=environment, catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result.stdout


def entries(records):
    """The CSV's rows for made-up records, by protector."""
    return {row["protector"]: row for row in uvcg.table(uvcg.Results(records))}


def markdown_tables(folder):
    """The tables of leaderboard.md by title, each as rows by heading, without the arrows."""

    def fields(line):
        texts = re.split(r"(?<!\\)\|", line)[1:-1]
        return [html.unescape(re.sub(r"\\(.)", r"\1", text)).strip(" ↑↓") for text in texts]

    tables = {}
    for block in (folder / "leaderboard.md").read_text("utf-8").split("\n### ")[1:]:
        title, *lines = block.splitlines()
        headings, _, *rows = [fields(line) for line in lines if line.startswith("|")]
        tables[title] = [dict(zip(headings, row, strict=True)) for row in rows]
    return tables


def columns(rows, *headings):
    return [tuple(row[heading] for heading in headings) for row in rows]
