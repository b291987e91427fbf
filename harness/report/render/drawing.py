"""Draws plots as SVG, without pyplot, so that a notebook's figures and backend stay as they are."""

import textwrap
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from io import BytesIO

from matplotlib import style
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter

from uvcg.harness.report.render.plots import Plot
from uvcg.harness.util.wording import counted, plain

COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#5d3a9b", "#555555")
MARKERS = "osD^vPX*<"
MAX_SERIES = 16
MAX_TICKS = 10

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
def house_style() -> Iterator[None]:
    """The same look whatever the user's matplotlib settings are."""
    with style.context(["default", _STYLE]), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing from")
        yield


def wrap(text: str, width: int, lines: int) -> str:
    """Text on at most `lines` lines of `width` characters."""
    return textwrap.fill(
        plain(text), width, max_lines=lines, placeholder="…", break_on_hyphens=False
    )


def draw_plots(plots: Sequence[Plot]) -> list[bytes]:
    """A series keeps its colour and marker from one plot to the next."""
    names = dict.fromkeys(series.name for plot in plots for series in plot.series)
    looks = {name: index for index, name in enumerate(names)}
    with house_style():
        return [_draw(plot, looks) for plot in plots]


def _draw(plot: Plot, looks: dict[str, int]) -> bytes:
    shown = plot.series[:MAX_SERIES]
    hidden = len(plot.series) - len(shown)
    # Margins are fixed, in inches, because automatic layout draws everything twice.
    names = [wrap(series.name, 36, 2) for series in shown]
    row_height = 0.3 if any("\n" in name for name in names) else 0.18
    legend_height = row_height * ((len(shown) + 1) // 2) + 0.2 * bool(hidden)
    bottom = legend_height + (0.9 if plot.ticks else 0.6)
    height = bottom + 3.0
    figure = Figure(figsize=(5.6, height))
    axes = figure.add_axes((0.13, bottom / height, 0.84, 2.85 / height))
    lines = [
        axes.plot(
            *zip(*series.points, strict=True),
            color=COLOURS[looks[series.name] % len(COLOURS)],
            marker=MARKERS[looks[series.name] % len(MARKERS)],
            linestyle="--" if series.dashed else "-",
            fillstyle="none" if series.dashed else "full",
            linewidth=1.2,
        )[0]
        for series in shown
    ]
    _dress(axes, plot)
    figure.legend(
        lines,
        names,
        loc="upper center",
        bbox_to_anchor=(0.5, (legend_height + 0.1) / height),
        ncols=2,
        frameon=False,
        fontsize=8,
        title=f"Not drawn: {counted(hidden, 'other')}" if hidden else None,
    )
    svg = BytesIO()
    figure.savefig(svg, format="svg", metadata={"Date": None, "Creator": None})
    return svg.getvalue()


def _dress(axes: Axes, plot: Plot) -> None:
    axes.set(xlabel=plain(plot.x_label), ylabel=plain(plot.y_label))
    if plot.limit:
        level, name = plot.limit
        axes.axhline(level, color="#b00020", linewidth=1)
        place = axes.get_yaxis_transform()
        axes.text(0.01, level, name, transform=place, color="#b00020", va="bottom")
    # Controls take milliseconds or less, which a plain logarithm would spread over half the axis.
    as_number = FuncFormatter(lambda value, _: f"{value:,.10g}")
    if plot.log_x:
        axes.set_xscale("symlog", linthresh=1, linscale=0.5)
        axes.xaxis.set_major_formatter(as_number)
        axes.set_xlim(-0.1, max(1, 1.5 * axes.dataLim.xmax))
    if plot.log_y:
        axes.set_yscale("symlog", linthresh=1, linscale=0.5)
        axes.yaxis.set_major_formatter(as_number)
        axes.set_ylim(-0.1, 2.5 * axes.dataLim.ymax)
    elif plot.limit:
        axes.set_ylim(0, 1.12 * axes.dataLim.ymax)
    if plot.ticks:
        stride = -(-len(plot.ticks) // MAX_TICKS)
        positions = list(plot.ticks)[::-stride]
        names = [plain(plot.ticks[position])[:16] for position in positions]
        axes.set_xticks(positions, names, rotation=35, ha="right", fontsize=8)
