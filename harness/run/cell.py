"""One cell, from clip to record. Pytest, local workers and Slurm all come through here."""

from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import numpy as np

from uvcg.harness.run.columns import Branch, Columns
from uvcg.harness.run.planned import protected
from uvcg.harness.run.stages import Editing, HashedPixels, after_countermeasure
from uvcg.harness.store.environment import environment
from uvcg.harness.store.previews import MAX_FRAMES, save_preview
from uvcg.harness.store.records import Record, Role
from uvcg.harness.suite.cells import Cell
from uvcg.harness.util.errors import IncompatibleError, explained, is_disk_full
from uvcg.harness.util.frames import Pixels
from uvcg.harness.util.wording import without_folders

_LONGEST_REASON = 2000


def run_cell(cell: Cell, editing: Editing, folder: Path, shared_device: bool = False) -> Record:
    """Run both branches of the pipeline and score them. Previews go under `folder`."""
    pixels, cost = protected(cell.protection, shared_device)
    clean = clean_branch(cell, editing)
    defended = _branch(cell, editing, pixels, cell.protected_edit_seed)
    scores = Columns(cell, clean, defended).scores()

    shown: dict[Role, Pixels] = {
        "original": clean.source.pixels,
        "protected": pixels,
        "perturbation": _amplified(clean.source.pixels, pixels, cell.protection.epsilon),
    }
    if clean.edit and defended.edit:
        shown |= {"clean_edit": clean.edit.pixels, "protected_edit": defended.edit.pixels}
    previews = {role: save_preview(folder, clip) for role, clip in shown.items()}
    return _record(
        cell, status="ok", scores=scores, cost=cost, verdict=cell.verdict(cost), previews=previews
    )


def clean_branch(cell: Cell, editing: Editing) -> Branch:
    """The unprotected clip through the countermeasure and the editor, as many cells share it."""
    return _branch(cell, editing, cell.protection.footage.pixels(), cell.protection.seed)


def unfinished(cell: Cell, error: BaseException) -> Record:
    """The record of a cell that was skipped or failed. A full disk is raised: it fails them all."""
    if is_disk_full(error):
        raise error
    status = "skipped" if isinstance(error, IncompatibleError) else "failed"
    reason = without_folders(str(explained(error)))
    return _record(cell, status=status, reason=reason[:_LONGEST_REASON])


def _branch(cell: Cell, editing: Editing, pixels: Pixels, edit_seed: int) -> Branch:
    source = HashedPixels(pixels)
    arrived = after_countermeasure(cell, source)
    return Branch(
        source, arrived, editing.edited(cell, arrived, edit_seed) if cell.editor else None
    )


def _amplified(original: Pixels, defended: Pixels, epsilon: int) -> Pixels:
    """The frames of the perturbation that a preview shows: grey, with ±ε as black and white."""
    amplified = np.empty_like(original[:MAX_FRAMES])
    for frame, before, after in zip(amplified, original, defended, strict=False):
        frame[:] = 127 + (after.astype(np.int16) - before) * 127 // epsilon
    return amplified


def _record(cell: Cell, **outcome: Any) -> Record:
    created = datetime.now(UTC).isoformat(timespec="seconds")
    return Record(**cell.describe(), created=created, environment=environment(), **outcome)
