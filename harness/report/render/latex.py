"""Tables for a paper. They need only the booktabs package."""

import re
from collections import Counter
from functools import lru_cache

import pandas

from uvcg.harness.report.render.document import Document
from uvcg.harness.report.tables import Column, Field, Table
from uvcg.harness.util.wording import plain

PAGE_WIDTH = 120
"""In characters of footnote size, across both columns of a page."""
MAX_COLUMN_WIDTH = 32
"""Wider text wraps."""
ROWS_PER_FLOAT = 20
FLOATS_IN_A_ROW = 24
"""LaTeX stops once 52 are waiting for a page."""

_SYMBOLS = {
    **{character: f"\\{character}" for character in "&%$#_{}"},
    **{character: f"{{{character}}}" for character in "[]*"},  # After \\ they would be options.
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "↑": r"$\uparrow$",
    "↓": r"$\downarrow$",
    "ε": r"$\varepsilon$",
    "×": r"$\times$",
    "→": r"$\rightarrow$",
    "∞": r"$\infty$",
    "≤": r"$\leq$",
    "≥": r"$\geq$",
    "†": r"$^\dagger$",
    "‡": r"$^\ddagger$",
    "…": r"\dots{}",
    "²": r"$^2$",
    "–": "--",
    "−": "$-$",
    "“": "``",
    "”": "''",
}
_NARROW = r"command: \setlength{\tabcolsep}{4pt}\smallskip;"
_TRANSLATION = str.maketrans(_SYMBOLS)
_MINUS = re.compile(r"(?<![\w-])-(?=\d|inf\b)")


@lru_cache(maxsize=4096)
def escape(text: str) -> str:
    """Text that LaTeX sets as it is."""
    return _MINUS.sub("$-$", plain(text).translate(_TRANSLATION))


def latex_document(document: Document) -> str:
    """leaderboard.tex: the headline, the tables across settings, and each setting's ranking."""
    floats = _floats(document.headline, "headline", document.title)
    sections = [(section, section.title) for section in document.others]
    sections += [(section, "ranking") for section in document.rankings]
    counts: Counter[str] = Counter()
    for section, kind in sections:
        for table in section.tables:
            counts[kind] += 1
            name = f"{kind.lower().replace(' ', '-')}-{counts[kind]}"
            for index, part in enumerate(table.split(table.widths(MAX_COLUMN_WIDTH), PAGE_WIDTH)):
                suffix = f"-part-{index + 1}" if index else ""
                floats += _floats(part, name + suffix, section.title, section.lead)
    for last in range(FLOATS_IN_A_ROW - 1, len(floats) - 1, FLOATS_IN_A_ROW):
        floats[last] += "\\clearpage\n"
    return "\n".join(["% Needs \\usepackage{booktabs}.\n", *floats])


def _floats(table: Table, name: str, heading: str, lead: str = "") -> list[str]:
    """A table, in as many floats as its rows need, labelled "tab:uvcg-<name>"."""
    wrapped = [
        width == MAX_COLUMN_WIDTH and not column.numeric
        for column, width in zip(table.columns, table.widths(MAX_COLUMN_WIDTH), strict=True)
    ]
    alignment = "".join(
        r"p{0.27\linewidth}" if wraps else "r" if column.numeric else "l"
        for column, wraps in zip(table.columns, wrapped, strict=True)
    )
    frame = pandas.DataFrame(
        [list(map(_field, row, table.columns, wrapped)) for row in table.rows],
        columns=[_stack(list(map(escape, _heading(column))), column) for column in table.columns],
    )
    sentences = f"{heading}. {table.title}.", lead, table.conclusion, *table.notes
    caption = escape(" ".join(filter(None, sentences)))
    return [
        frame[start : start + ROWS_PER_FLOAT]
        .style.hide()
        .set_table_styles([{"selector": "footnotesize", "props": _NARROW}])
        .to_latex(
            caption=caption,
            label=f"tab:uvcg-{name}" + (f"-from-{start + 1}" if start else ""),
            column_format=alignment,
            environment="table*",
            position_float="centering",
            hrules=True,
        )
        for start in range(0, len(frame), ROWS_PER_FLOAT)
    ]


def _heading(column: Column) -> list[str]:
    """On two lines, with the arrow beside the last word."""
    first, _, last = column.title.rpartition(" ")
    return [line for line in (first, last + column.arrow) if line]


def _field(field: Field, column: Column, wraps: bool) -> str:
    lines = [rf"\textbf{{{escape(field.text)}}}" if field.strong else escape(field.text)]
    if field.detail:
        lines.append(rf"{{\scriptsize {escape(field.detail)}}}")
    if wraps:  # A path has no space to break at.
        return r" \newline ".join(lines).replace("/", r"\slash{}")
    return _stack(lines, column)


def _stack(lines: list[str], column: Column) -> str:
    if len(lines) < 2:
        return "".join(lines)
    body = r" \\ ".join(lines)
    return (
        rf"\begin{{tabular}}[t]{{@{{}}{'r' if column.numeric else 'l'}@{{}}}}{body}\end{{tabular}}"
    )
