"""Fills in the HTML templates, and gathers the clips that index.html plays."""

import base64
import mimetypes
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined

from uvcg.harness.report.frame import name_cell, name_protector
from uvcg.harness.report.ranking import Leaderboard
from uvcg.harness.store.records import Record, Role, prompt_of
from uvcg.harness.store.results import Results, frame_count
from uvcg.harness.util.files import write_atomically
from uvcg.harness.util.grouping import grouped
from uvcg.harness.util.wording import plain

EMBEDDED_BYTES = 24 * 10**6
"""Previews beyond this much are linked instead, so that the page still opens quickly."""
PANES: dict[Role, str] = {
    "original": "Original",
    "protected": "Protected",
    "clean_edit": "Clean edit",
    "protected_edit": "Protected edit",
    "perturbation": "Perturbation, amplified",
}


def render(template: str, **context: Any) -> str:
    """Fill in a template, with every value escaped."""
    loader = PackageLoader("uvcg.harness.report")
    environment = Environment(loader=loader, autoescape=True, undefined=StrictUndefined)
    environment.trim_blocks = True
    environment.filters |= {"plain": plain, "data_url": data_url}
    return environment.get_template(template).render(context)


def data_url(content: bytes, name: str) -> str:
    """Return a URL that holds a file's content."""
    return f"data:{mimetypes.guess_type(name)[0]};base64,{base64.b64encode(content).decode()}"


def index_page(leaderboard: Leaderboard, out: Path, **content: Any) -> str:
    """Return index.html for the folder `out`: the tables and files in `content`, and players."""
    numbers: dict[Path, int] = {}
    results = leaderboard.results
    records: Any = leaderboard.standings["records"].explode() if results.preview_files else []
    clips = sorted(grouped(records, lambda record: (record.clip.name, record.clip.sha256)).items())
    players = [
        {"name": name, "choices": [_choice(record, results, numbers) for record in cells]}
        for (name, _), cells in clips
        if any(map(results.previews, cells))
    ]
    return render("index.html", players=players, strips=_strips(numbers, out), **content)


def _choice(record: Record, results: Results, numbers: dict[Path, int]) -> dict[str, object]:
    """Describe one cell for a player's menus. Each new filmstrip gets the next of `numbers`."""
    setting = name_cell(record).removeprefix(f"{record.clip.name}, ")
    _, details = prompt_of(record)
    previews = results.previews(record)
    shown = [role for role in PANES if role in previews]
    panes = [[PANES[role], numbers.setdefault(previews[role], len(numbers))] for role in shown]
    problem = f"Cell {record.status}: {record.reason}" if record.status != "ok" else ""
    return {
        "setting": plain(f"{setting} ({details})" if details else setting),
        "protector": plain(name_protector(record, "protector")),
        "panes": panes,
        "message": plain(problem or ("" if panes else "This cell has no previews.")),
    }


def _strips(files: Iterable[Path], out: Path) -> list[tuple[str, int]]:
    """Return each filmstrip's URL and number of frames, and copy to `out` those that are linked."""
    strips, room = [], EMBEDDED_BYTES
    for file in files:
        if room > 0 and (room := room - file.stat().st_size) >= 0:
            url = data_url(file.read_bytes(), file.name)
        elif not (out / (url := f"previews/{file.name}")).exists():
            write_atomically(out / url, file.read_bytes())
        strips.append((url, frame_count(file)))
    return strips
