"""Scoring any two clips of a user's."""

from collections.abc import Generator, Iterator, Sequence
from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray
from torch import Tensor

from uvcg.harness.contracts import Metric
from uvcg.harness.media.clip import Clip, open_clip
from uvcg.harness.media.source import fit
from uvcg.harness.models.vae import DEFAULT_VAE, vae_checkpoint
from uvcg.harness.run import stages
from uvcg.harness.suite.methods import ResolvedMethod, check_metric, missing_needs
from uvcg.harness.suite.schema import check_cut
from uvcg.harness.suite.specs import MethodSpec
from uvcg.harness.util.errors import IncompatibleError, InputError
from uvcg.harness.util.frames import Pixels
from uvcg.harness.util.wording import describe_shape

Source = str | Path | ArrayLike
"""A video, an image, a folder of frames, or an array of frames."""

_REMEDIES = {
    "target": "a target video: give --target",
    "prompt": "a prompt: give --prompt",
    "motion": "two frames or more",
}


def score(
    reference: Source,
    other: Source,
    metrics: Sequence[str | Metric],
    *,
    target: Source | None = None,
    prompt: str | None = None,
    frames: int | None = None,
    size: int | None = None,
    model: str = DEFAULT_VAE,
) -> dict[str, float]:
    """Each metric's mean over frames, for `other` against `reference`.

    Args:
        reference, other, target: Each is a file, a folder of frames, or an RGB array shaped
            (T, H, W, 3) or (H, W, 3), of whole levels from 0 to 255 or of floats from 0 to 1.
        frames, size: Cut both clips as `protect` does.
        model: The victim, for the latent metrics.
    """
    check_cut(frames, size)
    listed = [metrics] if isinstance(metrics, str | Metric) else metrics
    specs = [MethodSpec.parse("metric", metric, Path.cwd()) for metric in listed]
    first, second = _open(reference, "reference"), _open(other, "other")
    count, height, width = _common_shape(first, second, frames, size)
    aim = None if target is None else _open(target, "target")

    choices = [ResolvedMethod[Metric].resolve(spec) for spec in specs]
    for choice in choices:
        if choice.method.scope == "edit":
            raise InputError(f"{choice} compares two edits and their inputs: use it in `uvcg run`")
        if needs := missing_needs(choice.method, count, aim is not None, prompt is not None):
            raise InputError(f"{choice} needs {_REMEDIES[needs[0]]}")
        check_metric(choice, first.path.name, height, width)
        if choice.method.scope == "latent":
            vae_checkpoint(model).fetch()

    def targets(clip: Clip) -> Iterator[Pixels]:
        while True:
            yield from (fit(frame, height, width) for frame in clip.frames(count, size))

    scores = {}
    for choice in choices:
        others = (frame[:height, :width] for frame in second.frames(frames, size))
        aims = targets(aim) if aim else None
        try:
            value = stages.score(
                choice.method, first.frames(frames, size), others, aims, prompt, model
            )
        except IncompatibleError as error:
            raise InputError(f"{choice} is undefined here: {error}") from error
        scores[choice.spec.label] = value
    return scores


@dataclass(frozen=True, kw_only=True)
class _ArrayClip(Clip):
    """Frames in memory. Its `path` only names it in messages."""

    array: NDArray[Any]

    def _decode(self, start: int) -> Generator[Pixels, None, None]:
        for frame in self.array[start:]:
            levels = np.rint(frame.astype("f") * 255) if frame.dtype.kind == "f" else frame
            yield levels.astype(np.uint8)


def _open(source: Any, role: str) -> Clip:
    """Open a file or a folder, or check an array's shape and range."""
    if isinstance(source, str | PathLike):
        return open_clip(Path(source))
    name = f"the {role} array"
    try:
        array = np.asarray(source.numpy(force=True) if isinstance(source, Tensor) else source)
    except (TypeError, ValueError) as error:
        raise InputError(f"{name} is not an array of equal frames ({error})") from error
    if array.ndim not in (3, 4) or array.shape[-1] != 3 or not array.size:
        raise InputError(
            f"{name} has the shape {array.shape}: give RGB frames as (T, H, W, 3), or (H, W, 3) "
            "for one, with the channels last"
        )
    if array.dtype.kind not in "fiu":
        raise InputError(f"{name} holds {array.dtype} values: give uint8, or floats from 0 to 1")
    low, high = array.min(), array.max()
    if not 0 <= low <= high <= (1 if array.dtype.kind == "f" else 255):
        raise InputError(
            f"{name} holds {array.dtype} values from {low:g} to {high:g}: give whole levels in the "
            "range 0 to 255 as uint8, or floats in the range 0 to 1"
        )
    array = array if array.ndim == 4 else array[None]
    count, height, width, _ = array.shape
    return _ArrayClip(path=Path(name), count=count, height=height, width=width, array=array)


def _common_shape(
    reference: Clip, other: Clip, frames: int | None, size: int | None
) -> tuple[int, int, int]:
    """The reference's shape. The other's may differ only by what H.264 adds to an odd side."""
    (count, height, width), found = (clip.shape(frames, size)[:3] for clip in (reference, other))
    shape, evened = (count, height, width), (count, height + height % 2, width + width % 2)
    if found == shape or (found == evened and other.path.suffix.lower() in (".mov", ".mp4")):
        return shape
    raise InputError(
        f"{reference.path.name} has {describe_shape(shape)} and {other.path.name} has "
        f"{describe_shape(found)}: frames pair by index, so cut both alike (--frames, --size)"
    )
