"""Real lossy codecs, as a clip meets them when it is shared."""

from typing import ClassVar

import numpy as np
from pydantic import Field
from torch import Tensor

from uvcg.harness.contracts import Countermeasure
from uvcg.harness.media.codec import Codec, Preset, recompress_jpeg, transcode
from uvcg.harness.util.frames import to_frames, to_pixels


class _VideoCodec(Countermeasure):
    codec: ClassVar[Codec]

    crf: int
    preset: Preset = "medium"
    """The encoder's trade of speed for compression."""

    def apply(self, frames: Tensor, seed: int) -> Tensor:
        return to_frames(transcode(to_pixels(frames), self.codec, self.crf, self.preset))


class H264(_VideoCodec):
    """Re-encodes with x264, in 8-bit 4:2:0.

    Every clip is taken at 24 fps, because a given CRF spends fewer bits a frame as the rate rises.
    """

    version = 1
    libraries = ("av",)
    codec = "h264"

    crf: int = Field(23, ge=0, le=51)
    """The constant rate factor: higher loses more. The default is x264's own."""


class H265(_VideoCodec):
    """Re-encodes with x265, in 8-bit 4:2:0.

    Every clip is taken at 24 fps, because a given CRF spends fewer bits a frame as the rate rises.
    """

    version = 1
    libraries = ("av",)
    codec = "h265"

    crf: int = Field(28, ge=0, le=51)
    """The constant rate factor: higher loses more. The default is x265's own."""


class Jpeg(Countermeasure):
    """Saves each frame as a 4:2:0 JPEG."""

    version = 1
    libraries = ("pillow",)

    quality: int = Field(75, ge=1, le=100)
    """libjpeg's quality: lower loses more."""

    def apply(self, frames: Tensor, seed: int) -> Tensor:
        images = [recompress_jpeg(frame, self.quality) for frame in to_pixels(frames)]
        return to_frames(np.stack(images))
