"""Tables as GitHub-flavoured Markdown."""

import re
from functools import lru_cache

from uvcg.harness.report.analysis.leaderboard import build_leaderboard
from uvcg.harness.report.render.document import Document
from uvcg.harness.report.tables import Field, Table
from uvcg.harness.store.results import Results
from uvcg.harness.util.wording import plain

# Besides inline markup: what would start a block, and what would turn an address into a link.
_MARKUP = re.compile(
    r"[\\`*|~$]|(?<![^\W_])_|_(?![^\W_])|\](?=[(\[:])|\[(?![-+\d])"
    r"|^[-+#=](?![\d.])|:(?=//)|(?<=www)\.|(?<=\w)@(?=[^\W\d])"
)
_LIST_NUMBER = re.compile(r"^(\d+)([.)] )")
_ENTITIES = str.maketrans({"&": "&amp;", "<": "&lt;", ">": "&gt;"})


@lru_cache(maxsize=4096)
def escape(text: str) -> str:
    """Text that Markdown shows as it is."""
    inert = _MARKUP.sub(r"\\\g<0>", plain(text).strip())
    return _LIST_NUMBER.sub(r"\1\\\2", inert).translate(_ENTITIES)


def markdown_document(document: Document) -> str:
    """leaderboard.md."""
    blocks = [f"# {escape(document.title)}", escape(f"{document.description} {document.summary}")]
    blocks.append(markdown_table(document.headline))
    for section in document.others + document.rankings:
        blocks += [f"## {escape(section.title)}", escape(section.lead)]
        blocks += map(markdown_table, [*section.tables, *section.more])
    return "\n\n".join(filter(None, blocks)) + "\n"


def headline_markdown(results: Results, against: str | None = None) -> str:
    """The table to quote, with its title, conclusion and notes."""
    return markdown_table(Document(results, build_leaderboard(results, against)).headline)


def markdown_table(table: Table) -> str:
    """A table under its title, as a third-level heading."""
    lines = [
        [escape(column.heading) for column in table.columns],
        ["--:" if column.numeric else ":--" for column in table.columns],
        *(list(map(_field, row)) for row in table.rows),
    ]
    grid = "\n".join(f"| {' | '.join(line)} |" for line in lines)
    notes = " ".join(map(escape, table.notes))
    blocks = f"### {escape(table.title)}", grid, escape(table.conclusion), notes
    return "\n\n".join(filter(None, blocks))


def _field(field: Field) -> str:
    text = f"**{escape(field.text)}**" if field.strong else escape(field.text)
    if not field.detail:
        return text
    detail = escape(field.detail)
    return f"{text} {detail}" if field.detail.startswith("[") else f"{text} ({detail})"
