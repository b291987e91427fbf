"""What a report makes of made-up records."""

from uvcg.harness.report.analysis.leaderboard import build_leaderboard, rows
from uvcg.harness.report.render.document import Document
from uvcg.harness.report.render.markdown import markdown_document
from uvcg.harness.store.results import Results


def entries(records):
    """The CSV's rows, by protector."""
    return {row["protector"]: row for row in rows(Results(records))}


def document(records, *manifests, against=None):
    results = Results(records, list(manifests), attempted=frozenset(r.id for r in records))
    return Document(results, build_leaderboard(results, against))


def words(records, *manifests):
    return markdown_document(document(records, *manifests))


def by_column(table):
    """A dictionary of fields for each row."""
    return [dict(zip([c.title for c in table.columns], row, strict=True)) for row in table.rows]


def table(records, section):
    """The first table of the section whose title starts so."""
    found = document(records)
    sections = found.rankings + found.others
    return by_column(next(s for s in sections if s.title.startswith(section)).tables[0])
