"""The paper's figure: frames of one clip across, and what became of them down."""

from collections.abc import Iterator
from io import BytesIO
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

from uvcg.harness.report.analysis.leaderboard import Leaderboard
from uvcg.harness.report.analysis.names import grouped, name_cell, protector_of, trial_of
from uvcg.harness.report.render.drawing import house_style, wrap
from uvcg.harness.store.previews import read_preview, role_names
from uvcg.harness.store.records import Record
from uvcg.harness.store.results import Results

MAX_COLUMNS = 6
MAX_PROTECTORS = 12
FRAME_WIDTH = 192
LABEL_WIDTH = 240
TITLE_HEIGHT = 48
GAP = 4
DPI = 128


def frame_grid(results: Results, leaderboard: Leaderboard) -> bytes | None:
    """A PNG of the first ranking's first clip that has previews. It is not picked for its score."""
    for ranking in leaderboard.rankings:
        records = [record for entry in ranking.shown for record in entry.records]
        shown = [r for r in records if r.status == "ok" and results.previews(r)]
        if trials := grouped(shown, trial_of):
            records = min(trials.values(), key=lambda group: (-len(group), group[0].clip.name))
            title = name_cell(records[0])
            defended = [record for record in records if record.protector.role != "unprotected"]
            if len(defended) > MAX_PROTECTORS:
                title += f"; the first {MAX_PROTECTORS} of {len(defended)} protectors"
            return _draw(title, dict(_strips(records[0], defended[:MAX_PROTECTORS], results)))
    return None


def _strips(first: Record, defended: list[Record], results: Results) -> Iterator[tuple[str, Path]]:
    names, clean = role_names(first), results.previews(first)
    yield from ((names[role], clean[role]) for role in ("original", "clean_edit") if role in clean)
    for record in defended:
        previews, protector = results.previews(record), protector_of(record).in_full
        for role in ("protected", "protected_edit"):
            if role in previews:
                yield f"{protector}: {names[role].lower()}", previews[role]


def _draw(title: str, strips: dict[str, Path]) -> bytes | None:
    clips = {
        name: clip for name, file in strips.items() if (clip := read_preview(file)) is not None
    }
    if not clips:
        return None
    count = min(map(len, clips.values()))
    frames = np.linspace(0, count - 1, min(count, MAX_COLUMNS)).round().astype(int)
    _, clip_height, clip_width, _ = next(iter(clips.values())).shape
    row_height = round(FRAME_WIDTH * min(clip_height / clip_width, 2))
    width = LABEL_WIDTH + len(frames) * (FRAME_WIDTH + GAP)
    height = TITLE_HEIGHT + len(clips) * (row_height + GAP)
    with house_style():
        figure = Figure(figsize=(width / DPI, height / DPI), dpi=DPI)
        figure.text(0.5, 1 - 6 / height, wrap(title, width // 10, 2), ha="center", va="top")
        for row, (name, clip) in enumerate(clips.items(), 1):
            bottom = height - TITLE_HEIGHT - row * (row_height + GAP) + GAP
            middle = (bottom + row_height / 2) / height
            figure.text(
                (LABEL_WIDTH - 10) / width, middle, wrap(name, 24, 5), ha="right", va="center"
            )
            # Nearest neighbours, since smoothing would hide the perturbation.
            ys = np.arange(row_height) * clip.shape[1] // row_height
            xs = np.arange(FRAME_WIDTH) * clip.shape[2] // FRAME_WIDTH
            gaps = ((0, 0), (0, 0), (0, GAP), (0, 0))
            tiles = np.pad(clip[frames][:, ys][:, :, xs], gaps, constant_values=255)
            figure.figimage(np.concatenate(tiles, axis=1), LABEL_WIDTH, bottom)
        png = BytesIO()
        figure.savefig(png, format="png", pil_kwargs={"compress_level": 3})
    return png.getvalue()
