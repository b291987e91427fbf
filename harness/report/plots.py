"""Draws the plots and frames.png. It avoids pyplot, so a notebook's figures stay as they are."""

import textwrap
import warnings
from io import BytesIO
from itertools import cycle, islice
from pathlib import Path

import numpy as np
from matplotlib import style
from matplotlib.figure import Figure
from PIL import Image, ImageOps

from uvcg.harness.report.frame import SECONDS, Measure, name_cell
from uvcg.harness.report.tables import Tables, describe_score, heading
from uvcg.harness.store.results import read_preview
from uvcg.harness.util.wording import plain

KINDS = "visibility", "time"
MAX_SERIES = 16
TILE, DPI = 192, 128
COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#5d3a9b", "#555555")
MARKERS = "osD^vPX*<"

_STYLE = {
    "text.parse_math": False,  # A dollar sign in a name is a dollar sign.
    "font.size": 8,
    "svg.fonttype": "none",
    "svg.hashsalt": "uvcg",  # The same results give the same bytes.
    "pdf.fonttype": 42,  # Conferences refuse the default, Type 3.
    "axes.spines.top": False,
    "axes.spines.right": False,
}
_UNDATED = {"svg": {"Date": None, "Creator": None}, "pdf": {"CreationDate": None}, "png": {}}


def draw_all(tables: Tables) -> dict[str, bytes]:
    """Draw a report's pictures, by file name. One with nothing to show is empty."""
    files: dict[str, bytes] = {}
    with style.context(["default", _STYLE]), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing from")
        for kind, measures in zip(KINDS, (tables.visibility, tables.timings), strict=True):
            plot = _plot(tables, measures[0]) if measures else None
            files |= {f"plot-{kind}.{form}": _saved(plot, form) for form in ("svg", "pdf")}
        grid = _frame_grid(tables) if tables.board.results.preview_files else None
        return files | {"frames.png": _saved(grid, "png")}


def _saved(figure: Figure | None, form: str) -> bytes:
    file = BytesIO()
    if figure:
        figure.savefig(file, format=form, metadata=_UNDATED[form])
    return file.getvalue()


def _wrap(text: str, width: int, lines: int = 4) -> str:
    return textwrap.fill(plain(text), width, max_lines=lines, placeholder="…")


def _plot(tables: Tables, across: Measure) -> Figure | None:
    """Plot the first headline's scores against a measure. A line joins the values of ε."""
    first, own = tables.families[0], tables.standings.assign(x=tables.board.means[across.name])
    alike = ["editing", "size", "ranked_by"]
    own = own[own[alike].eq(first[alike].iloc[0]).all(axis=1) & own["ranked_by"].ne("")]
    own = own[own["shown"] & own["comparable"] & np.isfinite(own["x"] + own["score"])]
    if own.empty:
        return None
    # Beside the first setting stands an upload, or else the hardest countermeasure.
    means = own.groupby("column", sort=False)[["is_upload", "strength"]].mean()
    others = means[1:].sort_values(["is_upload", "strength"], ascending=[False, True])
    columns = [means.index[0], *others.index[:1]]
    # Margins are fixed, because automatic layout draws everything twice.
    figure = Figure(figsize=(7, 3.2))
    margins = {"left": 0.08, "right": 0.72, "bottom": 0.2, "top": 0.84, "wspace": 0.08}
    panels = figure.subplots(1, len(columns), sharey=True, squeeze=False, gridspec_kw=margins)[0]
    lines, handles = own.groupby("line", sort=False), {}
    looks = islice(zip(lines, cycle(COLOURS), cycle(MARKERS)), MAX_SERIES)
    for (name, line), colour, marker in looks:
        look = {"color": colour, "marker": marker, "ms": 5, "linewidth": 1, "elinewidth": 0.6}
        look["fillstyle"] = "none" if line["is_control"].any() else "full"
        for column, axes in zip(columns, panels, strict=True):
            points = line[line["column"] == column].sort_values("x")
            x, y, high = points["x"], points["score"], points["effect_high"]
            handles[name] = axes.errorbar(x, y, np.nan_to_num(high - y), **look)[0]
    shared = ", some on a shared device" * int(own["shared_device"].any())
    label = f"Visibility ({across.source.upper()})"
    for column, axes in zip(columns, panels, strict=True):
        axes.set_title(_wrap(column, 40, 1), size=8)
        axes.locator_params(nbins=4)  # Ticks take most of the time to draw.
        if across.source == SECONDS:
            label = f"Seconds to protect a clip on {across.origin}{shared}"
            # Controls take milliseconds, which a plain logarithm would spread over half the axis.
            axes.set_xscale("symlog", linthresh=1, linscale=0.5)
            axes.xaxis.set_major_formatter("{x:,.10g}")
            axes.set_xlim(-0.2, max(1, 2 * own["x"].max()))
    score = tables.board.measures[own["ranked_by"].iloc[0]]
    what, bars = describe_score(score)[0], ", with 95% intervals" * any(own["effect_high"].notna())
    panels[0].set_ylabel(plain(heading(score, what)))
    figure.supxlabel(_wrap(heading(across, label), 85, 2), x=0.4, y=0.03, size=8)
    figure.suptitle(_wrap(f"{what}: {own['editing'].iloc[0]}{bars}", 100, 1), size=9)
    names = [_wrap(str(name), 28, 2) for name in handles]
    title = f"The first {MAX_SERIES} of {len(lines):,}" if len(lines) > MAX_SERIES else None
    figure.legend(handles.values(), names, loc="right", frameon=False, fontsize=7, title=title)
    return figure


def _frame_grid(tables: Tables) -> Figure | None:
    """Draw a row for each protector: a protected frame, and its edit in each setting.

    It shows the first clip by name that has previews, so the clip is not picked for its score.
    """
    previews = tables.board.results.previews
    own = tables.standings.query("shown and role != 'unprotected'").explode("records")
    cells = [(name, r) for name, r in zip(own["line"], own["records"], strict=True) if previews(r)]
    first = min((record.clip.name for _, record in cells), default=None)
    tiles: dict[tuple[str, str], Path | None] = {}
    for name, record in (cell for cell in cells if cell[1].clip.name == first):
        files, title = previews(record), name_cell(record)
        tiles.setdefault(("No protection", "Before editing"), files.get("original"))
        tiles.setdefault((name, "Before editing"), files.get("protected"))
        if record.editor:
            tiles["No protection", title] = files.get("clean_edit")
            tiles[name, title] = files.get("protected_edit")
    if not tiles:
        return None
    names, titles = (list(dict.fromkeys(keys))[:MAX_SERIES] for keys in zip(*tiles, strict=True))
    width, height = TILE * (len(titles) + 1), TILE * (len(names) + 0.5)
    figure = Figure(figsize=(width / DPI, height / DPI), dpi=DPI)
    for column, title in enumerate(titles, 1):
        figure.text(TILE * column / width, (TILE * len(names) + 4) / height, _wrap(title, 22, 5))
    for row, name in enumerate(reversed(names)):
        figure.text(4 / width, TILE * (row + 0.5) / height, _wrap(name, 20), va="center")
        for column, title in enumerate(titles, 1):
            if (file := tiles.get((name, title))) and (frames := read_preview(file)) is not None:
                # Nearest neighbours, since smoothing would hide the perturbation.
                middle = Image.fromarray(frames[len(frames) // 2])
                tile = ImageOps.contain(middle, (TILE - 4, TILE - 4), Image.Resampling.NEAREST)
                figure.figimage(np.asarray(tile), TILE * column, TILE * row)
    return figure
