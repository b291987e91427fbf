"""index.html: one page that needs no server and no network."""

import base64
import mimetypes
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined

from uvcg.harness.report.analysis.names import grouped, name_cell, protector_of
from uvcg.harness.report.render.document import Document
from uvcg.harness.report.render.plots import PLOTS_OF_A_KIND
from uvcg.harness.store.previews import frame_count, role_names
from uvcg.harness.store.records import Record, prompt_of
from uvcg.harness.store.results import Results
from uvcg.harness.util.files import write_atomically
from uvcg.harness.util.wording import plain

EMBEDDED_BYTES = 24 * 10**6
"""Previews beyond this much are linked instead, so that the page still opens quickly."""


def render(template: str, **context: Any) -> str:
    """Fill in a template, with every value escaped."""
    environment = Environment(
        loader=PackageLoader("uvcg.harness.report"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters["plain"] = plain
    return environment.get_template(template).render(context)


def data_url(name: str, content: bytes) -> str:
    """A file as a URL that holds it."""
    return f"data:{mimetypes.guess_type(name)[0]};base64,{base64.b64encode(content).decode()}"


def index_page(document: Document, plots: Sequence[tuple[str, str]], out: Path) -> str:
    """index.html, to be written in `out`. `plots` holds each plot's caption and URL."""
    numbers: dict[Path, int] = {}
    players = []
    records = (record for ranking in document.leaderboard.rankings for record in ranking.records)
    for (name, _), cells in sorted(
        grouped(records, lambda r: (r.clip.name, r.clip.sha256)).items()
    ):
        if any(map(document.results.previews, cells)):
            choices = [_choice(record, document.results, numbers) for record in cells]
            players.append({"name": name, "choices": choices})
    return render(
        "index.html",
        document=document,
        plots=plots,
        plots_of_a_kind=PLOTS_OF_A_KIND,
        players=players,
        strips=_strips(numbers, out),
    )


def _choice(record: Record, results: Results, numbers: dict[Path, int]) -> dict[str, object]:
    """One cell in a player's menus. Each new filmstrip gets the next of `numbers`."""
    setting = name_cell(record).removeprefix(f"{record.clip.name}, ")
    _, details = prompt_of(record)
    previews = results.previews(record)
    panes = [
        [name, numbers.setdefault(previews[role], len(numbers))]
        for role, name in role_names(record).items()
        if role in previews
    ]
    problem = f"Cell {record.status}: {record.reason}" if record.status != "ok" else ""
    return {
        "setting": plain(f"{setting} ({details})" if details else setting),
        "protector": plain(protector_of(record).in_full),
        "panes": panes,
        "message": plain(problem or ("" if panes else "This cell has no previews.")),
    }


def _strips(files: Iterable[Path], out: Path) -> list[tuple[str, int]]:
    """Each filmstrip's URL and number of frames."""
    strips, room = [], EMBEDDED_BYTES
    beside_page = out / "previews"
    for file in files:
        if room > 0 and (room := room - file.stat().st_size) >= 0:
            url = data_url(file.name, file.read_bytes())
        else:
            url = f"previews/{file.name}"
            if file.parent != beside_page and not (out / url).exists():
                write_atomically(out / url, file.read_bytes())
        strips.append((url, frame_count(file)))
    return strips
