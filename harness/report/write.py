"""Writes every form of a report."""

from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from uvcg.harness.report.analysis.leaderboard import build_leaderboard
from uvcg.harness.report.render.document import Document
from uvcg.harness.report.render.drawing import draw_plots
from uvcg.harness.report.render.exports import leaderboard_csv, leaderboard_json
from uvcg.harness.report.render.grid import frame_grid
from uvcg.harness.report.render.latex import latex_document
from uvcg.harness.report.render.markdown import markdown_document
from uvcg.harness.report.render.page import data_url, index_page
from uvcg.harness.report.render.plots import KINDS, Plot, plan_plots
from uvcg.harness.store.results import REPORT_NAMES, Results, holds_our_output, refuse_foreign
from uvcg.harness.util.files import write_atomically


def write_reports(results: Results, out: Path, against: str | None = None) -> None:
    """Write the leaderboard in each format, its plots, the frame grid and index.html.

    Args:
        against: the name of an entry to compare the others with.
    """
    if not holds_our_output(out):
        refuse_foreign(out, REPORT_NAMES)
    leaderboard = build_leaderboard(results, against)
    document = Document(results, leaderboard)
    rows = leaderboard.rows()
    # First, because it marks the folder as a report's.
    write_atomically(out / "leaderboard.json", leaderboard_json(results, leaderboard, rows))
    write_atomically(out / "leaderboard.csv", leaderboard_csv(rows))
    write_atomically(out / "leaderboard.md", markdown_document(document))
    write_atomically(out / "leaderboard.tex", latex_document(document))
    plots = _write_plots(plan_plots(leaderboard, results.history), out)
    write_atomically(out / "index.html", index_page(document, plots, out))
    if grid := frame_grid(results, leaderboard):
        write_atomically(out / "frames.png", grid)


def _write_plots(plots: Sequence[Plot], out: Path) -> list[tuple[str, str]]:
    """Return each plot's caption and URL. An earlier report's plots do not outlive it."""
    for kind in KINDS:
        for stale in out.glob(f"plot-{kind}-[0-9].svg"):
            stale.unlink(missing_ok=True)
    written: Counter[str] = Counter()
    pictures = []
    for plot, svg in zip(plots, draw_plots(plots), strict=True):
        written[plot.kind] += 1
        name = f"plot-{plot.kind}-{written[plot.kind]}.svg"
        write_atomically(out / name, svg)
        pictures.append((plot.caption, data_url(name, svg)))
    return pictures
