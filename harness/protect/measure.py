"""What a small editor makes of one frame of a protected file: a picture, and its figures."""

import time
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image, ImageDraw

from uvcg.harness import registry
from uvcg.harness.media.clip import Clip, open_clip
from uvcg.harness.media.codec import recompress_jpeg, transcode
from uvcg.harness.models.device import device
from uvcg.harness.protect import previews_folder
from uvcg.harness.protect.job import METHODS, Job, protect_views, shrink
from uvcg.harness.run import stages
from uvcg.harness.run.protection import seeded
from uvcg.harness.suite.specs import MethodSpec
from uvcg.harness.util.errors import IncompatibleError
from uvcg.harness.util.frames import Pixels, to_frames, to_pixels
from uvcg.harness.util.terms import Prompt

_UPLOAD_SCALE, _UPLOAD_CRF, _UPLOAD_QUALITY = 0.75, 23, 75
_LARGEST_SIDE = 1440
"""Sites shrink a larger picture further, to about what this one becomes."""
_EXCERPT_FRAMES = 4
"""The frame is uploaded after its neighbours, since a codec treats a lone frame far better."""
_LATEST_FRAME = 100
"""It is the middle frame, unless that takes long to reach."""
_WIDEST = 2
"""Of a panorama, only the middle is edited."""
_PREVIEW_SECONDS = 24 * 3600
_CAPTIONS = (
    "Original",
    "Protected",
    "Original, edited after an upload",
    "Protected, edited likewise",
)


@dataclass(frozen=True)
class Strength:
    """The share of one frame's scene that an editor loses to the protection."""

    metric: str
    upload: str
    """The simulated upload, in words."""
    in_file: float
    after_upload: float
    pattern_in_file: float | None = None
    """What a plain pattern gives that changes the frame as much."""
    pattern_after_upload: float | None = None
    frames_measured: int = 1
    area_measured: float = 1


@dataclass(frozen=True)
class Findings:
    """What is known of a file that was looked at."""

    preview: Path | None = None
    """A picture of the original, the protected copy and their edits."""
    visibility: float | None = None
    """The root mean square of the change, in levels of 255."""
    remaining: Strength | None = None
    """None for a flat or tiny picture, which has no scene to lose."""


def measure(job: Job) -> Findings:
    """Read a job's output back, and edit one frame as it is and after an upload."""
    clean = _excerpt(job, job.clip)
    protected, upload = _excerpt(job, open_clip(job.output)), _upload(job, clean)[1]
    views = [_view(job, frames[-1], _WIDEST) for frames in (clean, protected)]
    shown, figures = [*views], dict[str, Any]()
    metric = registry.create("metric", name := registry.with_role("metric", "scene"))
    patterned = _patterned(job, clean, _difference(*views)) if job.request.with_patterns else None
    for route in ("after_upload", "in_file"):
        rivals = {route: protected}
        if patterned is not None:
            rivals[f"pattern_{route}"] = patterned
        # The clean frames are uploaded too, so that an upload's own damage earns nothing.
        clips = clean, *rivals.values()
        frames = (clip[-1] if route == "in_file" else _upload(job, clip)[0] for clip in clips)
        reference, *others = given = [_view(job, frame, _WIDEST) for frame in frames]
        baseline, *edited = edits = [edit(view) for view in given]
        shown += edits[:2]
        with suppress(IncompatibleError):
            for field, other, result in zip(rivals, others, edited, strict=True):
                if min(other.shape[:2]) >= metric.min_side:
                    inputs = [reference], [other]
                    figures[field] = stages.score(metric, [baseline], [result], inputs=inputs)
    remaining = None
    if {"in_file", "after_upload"} <= figures.keys():
        area = min(1, _WIDEST * min(job.size) / max(job.size))
        remaining = Strength(name, upload, **figures, area_measured=area)
    return Findings(_save_preview(job, shown[:4]), _difference(*views), remaining)


def preview(job: Job) -> Findings:
    """Protect a few frames without writing them, and edit the middle square after an upload."""
    clean = _excerpt(job, job.clip)
    frames = protect_views(job.run(lambda: clean, len(clean)), job.edit_size)
    clips = clean, np.stack([frame for frame, _ in frames])
    views = [_view(job, clip[-1], 1) for clip in clips]
    edits = [edit(_view(job, _upload(job, clip)[0], 1)) for clip in clips]
    return Findings(_save_preview(job, views + edits), _difference(*views))


def edit(view: Pixels) -> Pixels:
    """What the editor that judges a user's files makes of a view."""
    editor = MethodSpec.parse("editor", METHODS["editor"], Path()).create()
    with seeded(0), torch.no_grad():
        prepared = editor.prepare(to_frames(view[None]).to(device()), "", 0)
        return np.asarray(to_pixels(editor.edit(prepared, Prompt(text=""), 0))[0])


def _excerpt(job: Job, clip: Clip) -> Pixels:
    start = max(0, min(job.count // 2, _LATEST_FRAME) + 1 - _EXCERPT_FRAMES)
    size = job.request.size if clip is job.clip else None
    frames = clip.frames(min(job.count, _EXCERPT_FRAMES), size, start)
    # H.264 may have needed one more row or column.
    whole = (frame[: job.size[0], : job.size[1]] for frame in frames)
    return np.stack([shrink(frame, max(_LARGEST_SIDE, job.request.edit_size)) for frame in whole])


def _view(job: Job, frame: Pixels, widest: int) -> Pixels:
    """The frame as an editor sees it, with the longer side cut to `widest` times the shorter."""
    view = shrink(frame, job.request.edit_size)
    longest = widest * min(view.shape[:2])
    top, left = (max(0, side - longest) // 2 for side in view.shape[:2])
    return view[top : top + longest, left : left + longest]


def _upload(job: Job, frames: Pixels) -> tuple[Pixels, str]:
    """The last frame as a site would serve it, and what was done to it in words."""
    side, words = _UPLOAD_SCALE * min(frames.shape[1:3]), f"resized to {_UPLOAD_SCALE:.0%}"
    small = np.stack([shrink(frame, side) for frame in frames])
    if job.kind in ("jpg", "png"):
        words += f", JPEG at quality {_UPLOAD_QUALITY}"
        return recompress_jpeg(small[0], _UPLOAD_QUALITY), words
    return transcode(small, "h264", _UPLOAD_CRF)[-1], f"{words}, H.264 at CRF {_UPLOAD_CRF}"


def _difference(first: Pixels, second: Pixels) -> float:
    return float(np.sqrt(np.square(first.astype("f") - second).mean()))


def _patterned(job: Job, clean: Pixels, loudness: float) -> Pixels:
    """The frames with the best pattern for its loudness, turned to the protection's own."""
    name = registry.with_role("protector", "pattern")
    pattern = registry.create("protector", name, METHODS["pattern"])
    run = replace(job.run(lambda: clean, len(clean)), protector=pattern)
    frames = np.stack([frame for frame, _ in protect_views(run, job.request.edit_size)])
    own = _difference(*(_view(job, clip[-1], _WIDEST) for clip in (clean, frames)))
    change = (frames.astype("f") - clean) * loudness / max(own, 1e-6)
    turned: Pixels = (clean + change).round().clip(0, 255).astype(np.uint8)
    return turned


def _save_preview(job: Job, panels: list[Pixels]) -> Path | None:
    """Save four panels where only their user can read them, and delete those of earlier days."""
    height, width = panels[0].shape[:2]
    sheet = Image.new("RGB", (2 * width, 2 * height))
    for number, (panel, caption) in enumerate(zip(panels, _CAPTIONS, strict=True)):
        image = Image.fromarray(panel).resize((width, height))
        style = {
            "font_size": 1 + min(width, height) // 28,
            "stroke_width": 2,
            "stroke_fill": "black",
        }
        ImageDraw.Draw(image).text((6, 4), caption, **style)
        sheet.paste(image, (number % 2 * width, number // 2 * height))
    folder, name = previews_folder(), f"{job.clip.name[:40]}-{job.settings[:8]}.png"
    with suppress(OSError):  # The protected file matters more than its picture.
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        for file in folder.iterdir():
            if time.time() - file.stat().st_mtime > _PREVIEW_SECONDS:
                file.unlink()
        sheet.save(folder / name, compress_level=1)
        return folder / name
    return None
