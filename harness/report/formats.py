"""A table of plain text, and its forms for a terminal, Markdown and LaTeX."""

import math
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from rich import box
from rich.cells import cell_len
from rich.console import Console
from rich.table import Table as RichTable
from rich.text import Text

from uvcg.harness.util.wording import escape_markdown, plain

BLANK = "–"

_FIGURE = re.compile(r"[-+(\[]*(\d[\d,./]*|inf)[%†‡,\])]*( .*)?|unknown|incomplete|" + BLANK)


def figure(value: float, sign: str = "", limits: Iterable[float] = (10, 100, 1000)) -> str:
    """Write a measurement, with a decimal for each of `limits` that it is under."""
    decimals = sum(abs(value) < limit for limit in limits)
    return "" if math.isnan(value) else f"{value:{sign}z,.{decimals}f}"


@dataclass(frozen=True)
class Table:
    """Rows of text under headings, with a title and notes. Each format escapes the text itself."""

    title: str
    columns: Sequence[str]
    rows: Sequence[Sequence[str]]
    notes: Sequence[str] = ()

    @classmethod
    def of(
        cls, title: str, columns: Mapping[Any, Iterable[object]], notes: Iterable[str] = ()
    ) -> "Table":
        """Make a table from its columns, without the empty ones. All that is not text is blank."""
        texts = {
            heading: [text if isinstance(text, str) and text else BLANK for text in column]
            for heading, column in columns.items()
        }
        texts = {heading: column for heading, column in texts.items() if set(column) - {BLANK}}
        rows = list(zip(*texts.values(), strict=True))
        return cls(title, list(texts), rows, list(dict.fromkeys(filter(None, notes))))

    @cached_property
    def numeric(self) -> list[bool]:
        """Whether each column holds figures, which are aligned to the right."""
        return [
            heading.endswith(("↑", "↓")) or all(_FIGURE.fullmatch(row[n]) for row in self.rows)
            for n, heading in enumerate(self.columns)
        ]


def print_table(table: Table, console: Console) -> None:
    """Print a table. On a narrow screen its text wraps, and no figure is cut."""
    spare = int(console.width > 90)
    grid = RichTable(box=box.SIMPLE_HEAD, show_edge=False, padding=(0, spare, 0, 0))
    # Everything is passed as `Text`, so that nothing in a name is taken for markup.
    for n, heading in enumerate(map(plain, table.columns)):
        if table.numeric[n]:
            words = re.split(" (?![↑↓])", heading)
            width = max(map(cell_len, [*words, *(row[n] for row in table.rows)]))
            grid.add_column(Text(heading), justify="right", min_width=width, width=width)
        else:
            grid.add_column(Text(heading), overflow="fold", min_width=len(heading))
    for row in table.rows:
        grid.add_row(*(Text(plain(text)) for text in row))
    console.print(Text(f"\n{plain(table.title)}", "bold"))
    console.print(grid, crop=False)
    if table.notes:
        console.print(Text(plain(" ".join(table.notes)), "dim"))


def markdown_table(table: Table) -> str:
    """Write a table as GitHub-flavoured Markdown, under its title as a third-level heading."""
    lines = [
        map(escape_markdown, table.columns),
        ["--:" if numeric else ":--" for numeric in table.numeric],
        *(map(escape_markdown, row) for row in table.rows),
    ]
    grid = "\n".join(f"| {' | '.join(line)} |" for line in lines)
    notes = " ".join(map(escape_markdown, table.notes))
    return f"### {escape_markdown(table.title)}\n\n{grid}\n\n{notes}".strip()


_LATEX = str.maketrans(
    {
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
        "±": r"$\pm$",
        "ε": r"$\varepsilon$",
        "×": r"$\times$",
        "†": r"$^\dagger$",
        "‡": r"$^\ddagger$",
        "…": r"\dots{}",
        "–": "--",
    }
)
_MINUS = re.compile(r"(?<![\w-])-(?=\d|inf\b)")


def _escape_latex(text: str) -> str:
    return _MINUS.sub("$-$", plain(text).translate(_LATEX))


def latex_table(table: Table, label: str) -> str:
    """Write a table as a float across both columns of a page, shrunk if it would not fit."""
    head, *body = (" & ".join(map(_escape_latex, row)) for row in [table.columns, *table.rows])
    return "\n".join(
        [
            r"% Needs \usepackage{booktabs,graphicx}.",
            r"\begin{table*}\centering\small",
            rf"\caption{{{_escape_latex(table.title)}}}\label{{{label}}}\smallskip",
            r"\resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}{%",
            rf"\begin{{tabular}}{{{''.join('lr'[each] for each in table.numeric)}}}\toprule",
            head + r" \\ \midrule",
            *(row + r" \\" for row in body),
            r"\bottomrule\end{tabular}}",
            rf"\par\smallskip\footnotesize {_escape_latex(' '.join(table.notes))}",
            "\\end{table*}\n",
        ]
    )
