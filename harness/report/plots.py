"""Draws the plots and frames.png. It avoids pyplot, so a notebook's figures stay as they are."""

import textwrap
import warnings
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from io import BytesIO
from itertools import islice

import numpy as np
from matplotlib import style
from matplotlib.figure import Figure
from pandas import DataFrame

from uvcg.harness.report.frame import SECONDS, Measure, trial_of
from uvcg.harness.report.ranking import Leaderboard
from uvcg.harness.report.tables import heading, sweeps, visibility_measures
from uvcg.harness.store.records import Record, Role
from uvcg.harness.store.results import read_preview
from uvcg.harness.util.wording import plain

KINDS = ("visibility", "time")
PLOTTED_SETTINGS = 2
"""Drawing takes longer than all the tables, and a sweep can have hundreds of settings."""
MAX_SERIES = 16
COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#5d3a9b", "#555555")
MARKERS = "osD^vPX*<"

MAX_PROTECTORS, MAX_EDITS = 12, 8
FRAMES_ACROSS = 6
TILE_WIDTH, LABEL_WIDTH, HEADER_HEIGHT, GAP, DPI = 192, 200, 100, 4, 128

_STYLE = {
    "text.parse_math": False,  # A dollar sign in a name is a dollar sign.
    "font.size": 9,
    "svg.fonttype": "none",
    "svg.hashsalt": "uvcg",  # The same results give the same bytes.
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.grid": True,
    "axes.axisbelow": True,
    "grid.color": "#e6e6e6",
}


@contextmanager
def _house_style() -> Iterator[None]:
    with style.context(["default", _STYLE]), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing from")
        yield


def _wrap(text: str, width: int, lines: int) -> str:
    return textwrap.fill(
        plain(text), width, max_lines=lines, placeholder="…", break_on_hyphens=False
    )


def draw_plots(board: Leaderboard) -> Iterator[tuple[str, str, bytes]]:
    """Plot the score against visibility and time. Yield each plot's file name, caption and SVG."""
    axes = [("visibility", heading(m), m) for m in visibility_measures(board.measures)]
    shared = ", some on a shared device" * int(board.standings["shared_device"].any())
    timings = [measure for measure in board.measures.values() if measure.source == SECONDS]
    axes += [("time", f"Seconds to protect a clip{shared} ↓", measure) for measure in timings]
    drawn: Counter[str] = Counter()
    looks: dict[str, int] = {}  # A protector keeps its colour and marker from plot to plot.
    for effect, sweep in islice(sweeps(board), PLOTTED_SETTINGS):
        first = sweep.iloc[0]
        has_one = sweep["epsilon"].nunique() == 1
        where = first["setting"] if has_one else f"{first['editing']}, {first['delivery']}"
        for kind, label, measure in axes:
            points = sweep.assign(x=board.means[measure.name])
            points = points[points["shown"] & np.isfinite(points["x"] + points["score"])]
            if len(points):
                drawn[kind] += 1
                caption = f"Score against {kind}{f' on {measure.origin}' * (kind == 'time')}"
                svg = _draw_plot(points, label, effect, kind == "time", looks)
                yield f"plot-{kind}-{drawn[kind]}.svg", f"{caption}: {where}.", svg


@_house_style()
def _draw_plot(
    points: DataFrame, label: str, effect: Measure, is_time: bool, looks: dict[str, int]
) -> bytes:
    """Draw a line for each protector, which joins its values of ε."""
    # Margins are fixed, because automatic layout draws everything twice.
    figure = Figure(figsize=(7.2, 4))
    axes = figure.add_axes((0.1, 0.13, 0.54, 0.83))
    axes.locator_params(nbins=5)  # Ticks take most of the time to draw.
    axes.set(xlabel=plain(label), ylabel=plain(heading(effect)))
    lines, names = points.groupby("row", sort=False), []
    for name, line in islice(lines, MAX_SERIES):
        look, is_control = looks.setdefault(str(name), len(looks)), line["is_control"].any()
        axes.plot(
            *line.sort_values("x")[["x", "score"]].to_numpy().T,
            color=COLOURS[look % len(COLOURS)],
            marker=MARKERS[look % len(MARKERS)],
            linestyle="--" if is_control else "-",
            fillstyle="none" if is_control else "full",
        )
        names.append(_wrap(str(name), 32, 2))
    if is_time:
        # Controls take milliseconds, which a plain logarithm would spread over half the axis.
        axes.set_xscale("symlog", linthresh=1, linscale=0.5)
        axes.xaxis.set_major_formatter("{x:,.10g}")
        axes.set_xlim(-0.1, max(1, 1.5 * axes.dataLim.xmax))
    title = f"The first {MAX_SERIES} of {len(lines):,}" if len(lines) > MAX_SERIES else None
    figure.legend(axes.lines, names, loc="center right", frameon=False, fontsize=8, title=title)
    svg = BytesIO()
    figure.savefig(svg, format="svg", metadata={"Date": None, "Creator": None})
    return svg.getvalue()


@_house_style()
def frame_grid(board: Leaderboard) -> bytes | None:
    """Draw a PNG with a row for each protector: its frames, and their edit in each setting.

    It shows the first clip by name that has previews, so the clip is not picked for its score.
    """
    previews = board.results.previews
    cells = board.standings.explode("records")
    cells = cells[[bool(previews(record)) for record in cells["records"]]]
    if cells.empty:
        return None
    home = cells[cells["setting"] == cells["setting"].iloc[0]]
    clip = min((record.clip for record in home["records"]), key=lambda clip: clip.name)
    names = home["name"][home["shown"] & home["role"].ne("unprotected")].unique()[:MAX_PROTECTORS]
    cells = cells[[record.clip.sha256 == clip.sha256 for record in cells["records"]]]
    columns: list[tuple[str, dict[str, Record], Role, Role]] = []
    for _, own in cells[cells["scale"] == home["scale"].iloc[0]].groupby("setting", sort=False):
        first = min(own["records"], key=trial_of)
        pairs = zip(own["name"], own["records"], strict=True)
        records = {"": first} | {name: r for name, r in pairs if trial_of(r) == trial_of(first)}
        if not columns:
            columns.append(("Before editing", records, "original", "protected"))
        if first.editor and len(columns) <= MAX_EDITS:
            prompt = f": “{first.prompt.text}”" if first.prompt else ""
            title = f"{own['editing'].iloc[0]}, {own['delivery'].iloc[0]}{prompt}"
            columns.append((title, records, "clean_edit", "protected_edit"))

    count = min(clip.frames, max(1, FRAMES_ACROSS // len(columns)))
    tile_height = max(1, round(TILE_WIDTH * min(clip.height / clip.width, 2)))
    column_width, row_height = count * (TILE_WIDTH + GAP) + GAP, tile_height + GAP
    width = LABEL_WIDTH + len(columns) * column_width
    height = HEADER_HEIGHT + (1 + len(names)) * row_height
    figure = Figure(figsize=(width / DPI, height / DPI), dpi=DPI)

    def write(x: float, top: float, text: str, room: int, **place: str) -> None:
        figure.text(x / width, 1 - top / height, _wrap(text, room // 9, 4), place, size=8)

    right, baseline = LABEL_WIDTH - 10, HEADER_HEIGHT - 8
    write(right, baseline, f"{clip.name}, {home['scale'].iloc[0]}", right, ha="right")
    for row, name in enumerate(["", *names]):
        top = HEADER_HEIGHT + row * row_height
        write(right, top + row_height / 2, name or "No protection", right, ha="right", va="center")
        for column, (title, records, clean, protected) in enumerate(columns):
            left = LABEL_WIDTH + column * column_width
            if not row:
                write(left + column_width / 2, baseline, title, column_width, ha="center")
            file = name in records and previews(records[name]).get(protected if name else clean)
            if file and (frames := read_preview(file)) is not None:
                chosen = frames[np.linspace(0, len(frames) - 1, count).round().astype(int)]
                # Nearest neighbours, since smoothing would hide the perturbation.
                ys = np.arange(tile_height) * frames.shape[1] // tile_height
                xs = np.arange(TILE_WIDTH) * frames.shape[2] // TILE_WIDTH
                gaps = ((0, 0), (0, 0), (0, GAP), (0, 0))
                tiles = np.pad(chosen[:, ys][:, :, xs], gaps, constant_values=255)
                figure.figimage(np.hstack(list(tiles)), left, height - top - tile_height)
    png = BytesIO()
    figure.savefig(png, format="png", pil_kwargs={"compress_level": 3})
    return png.getvalue()
