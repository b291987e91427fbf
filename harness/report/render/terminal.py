"""Tables for a terminal. Everything is passed as `Text`, so nothing in a name is markup."""

from collections.abc import Iterator
from dataclasses import replace

from rich import box
from rich.console import Console, Group, RenderableType
from rich.table import Table as RichTable
from rich.text import Text

from uvcg.harness.report.analysis.leaderboard import build_leaderboard
from uvcg.harness.report.render.document import Document
from uvcg.harness.report.tables import GAP, Field, Table
from uvcg.harness.store.results import Results
from uvcg.harness.util.wording import counted, plain

SCREEN_LINES = 40
CLOSING_LINES = 3
MIN_ROWS, MAX_ROWS = 5, 16
MAX_COLUMN_WIDTH = 28
MAX_TEXT = 160


def print_leaderboard(results: Results, console: Console, against: str | None = None) -> None:
    """Print one screen: the headline, what else fits, and where to find the rest."""
    leaderboard = build_leaderboard(results, against)
    document = Document(results, leaderboard)
    opening = Text.assemble((plain(document.title), "bold"), ". ", plain(document.summary))

    def fits(*parts: RenderableType) -> bool:
        return len(console.render_lines(Group(*parts))) <= SCREEN_LINES - CLOSING_LINES

    for rows in range(MAX_ROWS, MIN_ROWS - 1, -1):
        screen = [opening, *_render(_abridged(document.headline, rows), console.width)]
        if fits(*screen):
            break
    omitted = [counted(len(leaderboard.rankings), "full ranking")]
    for section in document.others:
        tables = [replace(t, title=f"{section.title}: {t.title}") for t in section.tables]
        for form in tables, [_abridged(table, MIN_ROWS) for table in tables]:
            parts = [part for table in form for part in _render(table, console.width)]
            if sum(len(table.rows) for table in form) <= MAX_ROWS and fits(*screen, *parts):
                screen += parts
                break
        else:
            omitted.append(section.title.lower())
    console.print(Group(*screen, Text(f"\nSee index.html for {', '.join(omitted)}.", "dim")))


def _abridged(table: Table, most: int) -> Table:
    """The first rows, with small print only where it tells them apart."""

    def brief(field: Field, is_name: bool) -> Field:
        text = f"{field.text} ({field.detail})" if is_name and field.detail else field.text
        return field._replace(text=text[:MAX_TEXT] + "…" * (len(text) > MAX_TEXT), detail="")

    name = next((index for index, column in enumerate(table.columns) if not column.numeric), None)
    order = sorted(enumerate(table.rows), key=lambda row: not any(f.essential for f in row[1]))
    rows = [[brief(f, i == name) for i, f in enumerate(row)] for _, row in sorted(order[:most])]
    more = len(table.rows) - len(rows)
    notes = [f"index.html has {counted(more, 'more row')}."] * bool(more) + list(table.notes)
    return replace(table, rows=rows, notes=[" ".join(notes)] * bool(notes))


def print_table(table: Table, console: Console) -> None:
    """Print a whole table. One too wide for the screen comes in parts, so no figure is cut."""
    for part in table.split(table.widths(MAX_COLUMN_WIDTH), console.width):
        console.print(Group(*_render(replace(part, notes=[], conclusion=""), console.width)))
    console.print(Group(*_footer(table)), end="")


def _render(table: Table, width: int) -> Iterator[RenderableType]:
    widths = table.widths(MAX_COLUMN_WIDTH)
    padding = 0, int(sum(widths) + GAP * len(widths) <= width), 0, 0
    grid = RichTable(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, padding=padding)
    for column, needed in zip(table.columns, widths, strict=True):
        grid.add_column(
            Text(plain(column.heading)),
            justify="right" if column.numeric else "left",
            overflow="fold",
            width=needed if column.numeric else None,
        )
    for row in table.rows:
        grid.add_row(*map(_text, row))
    yield Text(f"\n{plain(table.title)}", "bold")
    yield grid
    yield from _footer(table)


def _footer(table: Table) -> Iterator[Text]:
    if table.conclusion:
        yield Text(f"\n{plain(table.conclusion)}")
    yield from (Text(plain(note), "dim") for note in table.notes)


def _text(field: Field) -> Text:
    text = Text(plain(field.text), "bold" if field.strong else "")
    return text.append(f"\n{plain(field.detail)}", "dim not bold") if field.detail else text
