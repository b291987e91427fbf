"""A table of plain text, and its forms for a terminal, Markdown and LaTeX."""

import re
import textwrap
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

from rich import box
from rich.cells import cell_len
from rich.console import Console
from rich.table import Table as RichTable
from rich.text import Text

from uvcg.harness.util.wording import escape_markdown, plain

BLANK = "–"
SECTION = "Editor"
"""A first column with this heading divides the table into sections, in a terminal."""
WIDEST_TEXT = 28
"""In characters. A wider column of text wraps."""

_FIGURE = re.compile(r"[-+(\[]*(\d[\d,./]*|inf)[%†‡,\])]*( .*)?|unknown|incomplete|" + BLANK)


@dataclass(frozen=True)
class Table:
    """Rows of text under headings, with a title and notes. Each format escapes the text itself."""

    title: str
    columns: Sequence[str]
    rows: Sequence[Sequence[str]]
    notes: Sequence[str] = ()

    @classmethod
    def of(
        cls, title: str, columns: Mapping[str, Iterable[object]], notes: Iterable[str] = ()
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
    """Print a table. One too wide for the screen comes in parts, so that no figure is cut."""
    rows = [list(map(plain, row)) for row in table.rows]
    headings = list(map(plain, table.columns))
    shown = range(headings[:1] == [SECTION], len(headings))
    # The first column of text names the rows, so each part repeats the columns up to it.
    name = next((n for n in shown if not table.numeric[n]), shown[0])
    widths = {}
    for n in shown:
        texts = [row[n] for row in rows]
        whole = texts if table.numeric[n] else " ".join(texts).split()
        words = re.split(r"(?<=-)| ", headings[n])
        widths[n] = min(max(map(cell_len, [*words, *whole])), WIDEST_TEXT)
    keys = [n for n in shown if n <= name]
    parts = [keys.copy()]
    for n in shown[len(keys) :]:
        if parts[-1] != keys and sum(widths[i] + 1 for i in parts[-1]) + widths[n] > console.width:
            parts.append(keys.copy())
        parts[-1].append(n)

    # Everything is passed as `Text`, so that nothing in a name is taken for markup.
    console.print(Text(f"\n{plain(table.title)}", "bold"))
    for part in parts:
        has_room = sum(widths[n] + 3 for n in part) <= console.width
        grid = RichTable(box=box.SIMPLE_HEAD, show_edge=False, padding=(0, int(has_room), 0, 0))
        for n in part:
            wraps = not table.numeric[n] and any(" " in row[n] for row in rows)
            grid.add_column(
                Text(textwrap.fill(headings[n], widths[n])),
                justify="right" if table.numeric[n] else "left",
                width=None if wraps else widths[n],
                overflow="fold",
            )
        for previous, row in zip([[""], *rows], rows, strict=False):
            if shown[0] and row[0] != previous[0]:
                grid.add_row(*(Text(row[0] * (n == name), "bold underline") for n in part))
            grid.add_row(*(Text(row[n]) for n in part))
        console.print(grid)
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
        "/": r"\slash{}",  # A path has no space to break at.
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
    """Write a table as a float across both columns of a page, with its notes in the caption."""
    alignment, headings = "", []
    for n, heading in enumerate(table.columns):
        is_long = any(len(row[n]) > WIDEST_TEXT for row in table.rows)
        alignment += "r" if table.numeric[n] else r"p{0.2\linewidth}" if is_long else "l"
        lines = r" \\ ".join(map(_escape_latex, textwrap.wrap(heading, 10, break_long_words=False)))
        headings.append(rf"\shortstack[{'r' if table.numeric[n] else 'l'}]{{{lines}}}")
    caption = _escape_latex(" ".join([f"{table.title}.", *table.notes]))
    return "\n".join(
        [
            r"% Needs \usepackage{booktabs}.",
            r"\begin{table*}",
            r"\centering\footnotesize\setlength{\tabcolsep}{4pt}",
            rf"\caption{{{caption}}}\label{{{label}}}\smallskip",
            rf"\begin{{tabular}}{{{alignment}}}\toprule",
            " & ".join(headings) + r" \\ \midrule",
            *(" & ".join(map(_escape_latex, row)) + r" \\" for row in table.rows),
            r"\bottomrule\end{tabular}",
            "\\end{table*}\n",
        ]
    )
