"""Netflix's VMAF, through ffmpeg-quality-metrics on the FFmpeg that imageio-ffmpeg bundles."""

import logging
import re
from collections import deque
from collections.abc import Iterable, Iterator
from itertools import chain, islice
from pathlib import Path
from statistics import fmean
from tempfile import TemporaryDirectory
from typing import ClassVar

import numpy as np
import torch
from ffmpeg_quality_metrics import FfmpegQualityMetrics, FfmpegQualityMetricsError
from imageio_ffmpeg import get_ffmpeg_exe
from PIL import Image

from uvcg.harness.contracts import Sample, StreamingMetric
from uvcg.harness.util.errors import InputError
from uvcg.harness.util.frames import Pixels, to_pixels
from uvcg.harness.util.terms import Direction

Pair = tuple[Pixels, Pixels]
"""A frame of the reference, and the same frame of the other clip."""

_MODEL = "vmaf_v0.6.1"
# libvmaf crashes on anything smaller.
_MIN_SIDE = 17
_BATCH_FRAMES = 48
"""FFmpeg reads files, and this many frames are written at a time so that the disk never fills."""

# It would warn on every call that imageio-ffmpeg has no ffprobe to check the inputs with.
logging.getLogger("ffmpeg-quality-metrics").setLevel(logging.ERROR)


class Vmaf(StreamingMetric):
    """VMAF v0.6.1, from 0 to 100. It sees brightness only.

    Frames are converted to YUV 4:4:4, and identical still clips score about 97. It needs temporary
    space for up to 50 uncompressed frames of each clip. libvmaf reads unwritten memory on some
    small frames, so those are mirrored out to the next safe size.
    """

    version = 1
    libraries = ("ffmpeg-quality-metrics", "imageio-ffmpeg")
    stronger: ClassVar[Direction] = "lower"
    min_side: ClassVar[int] = _MIN_SIDE

    def check(self) -> None:
        black = torch.zeros(1, 3, _MIN_SIDE, _MIN_SIDE)
        try:
            self.score(Sample(black, black))
        except (FfmpegQualityMetricsError, RuntimeError) as error:
            raise InputError(
                "vmaf needs FFmpeg 7.1 or later with libvmaf, as in imageio-ffmpeg's wheel: "
                "install that wheel and unset IMAGEIO_FFMPEG_EXE, or leave out vmaf"
            ) from error

    def score_parts(self, parts: Iterable[Sample]) -> float:
        pairs = _pairs(parts)
        scores: list[float] = []
        # A frame's score depends on the motion on both sides of it. So each batch begins with the
        # last two frames of the one before, and scores the very last again with its successor.
        latest: deque[Pair] = deque(maxlen=2)
        for first in pairs:
            with TemporaryDirectory() as folder:
                paths = Path(folder, "reference"), Path(folder, "other")
                with paths[0].open("wb") as reference, paths[1].open("wb") as other:
                    for pair in chain(list(latest), [first], islice(pairs, _BATCH_FRAMES - 1)):
                        Image.fromarray(pair[0]).save(reference, "PPM")
                        Image.fromarray(pair[1]).save(other, "PPM")
                        latest.append(pair)
                batch = vmaf_of_files(*paths, Path(folder))
            scores[-1:] = batch[1:] if scores else batch
        return fmean(scores)


def vmaf_of_files(reference: Path, other: Path, scratch: Path) -> list[float]:
    """The score of each frame of the video `other`. FFmpeg's log is written in `scratch`."""
    # Any rate does: it makes the frames pair by index, and the score ignores it.
    scorer = _Scorer(
        str(reference), str(other), framerate=24, tmp_dir=str(scratch), ffmpeg_path=get_ffmpeg_exe()
    )
    frames = scorer.calculate(["vmaf"], {"model_path": f"{_MODEL}.json"})["vmaf"]
    return [frame["vmaf"] for frame in frames]


class _Scorer(FfmpegQualityMetrics):  # type: ignore[misc]
    def _get_filter_opts(self, filter_name: str) -> str:
        # The library leaves paths unescaped, so it fails for a user called O'Brien. FFmpeg
        # unescapes twice: once for the graph, and once for the filter's options.
        log = self.temp_files[filter_name]
        for _ in range(2):
            log = re.sub(r"[\\':,;\[\]]", r"\\\g<0>", log)
        return f"libvmaf=model=version={_MODEL}:log_fmt=json:log_path={log}"


def _pairs(parts: Iterable[Sample]) -> Iterator[Pair]:
    for part in parts:
        height, width = part.other.shape[-2:]
        if min(height, width) < _MIN_SIDE:
            raise InputError(
                f"vmaf is undefined on {width}×{height} frames: "
                f"use {_MIN_SIDE} pixels a side or more"
            )
        clips = (_pad_for_libvmaf(to_pixels(clip)) for clip in (part.reference, part.other))
        yield from zip(*clips, strict=True)


def _pad_for_libvmaf(pixels: Pixels) -> Pixels:
    """Mirror the edges of the small sizes at which libvmaf reads memory that it never wrote.

    Unpadded, their scores change from run to run, by tens of points at worst.
    """
    _, height, width, _ = pixels.shape
    down = max(0, 33 - height)
    right = 5 - width % 16 if width < 96 and 1 <= width % 16 <= 4 else 0
    return np.pad(pixels, ((0, 0), (0, down), (0, right), (0, 0)), "symmetric")
