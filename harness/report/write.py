"""Writes every form of a report."""

from pathlib import Path

from uvcg.harness.files import write_atomically
from uvcg.harness.report.document import build_document
from uvcg.harness.report.exports import leaderboard_csv, leaderboard_json
from uvcg.harness.report.latex import latex_document
from uvcg.harness.report.leaderboard import build_leaderboard
from uvcg.harness.report.load import Results
from uvcg.harness.report.markdown import markdown_document


def write_reports(results: Results, out: Path) -> None:
    """Write the leaderboard in each format, its plots, the frame grid and index.html."""
    leaderboard = build_leaderboard(results)
    document = build_document(results, leaderboard)
    rows = leaderboard.rows()
    write_atomically(out / "leaderboard.csv", leaderboard_csv(rows))
    write_atomically(out / "leaderboard.json", leaderboard_json(results, leaderboard, rows))
    write_atomically(out / "leaderboard.md", markdown_document(document))
    write_atomically(out / "leaderboard.tex", latex_document(document))
