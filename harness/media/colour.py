"""Converting between FFmpeg's frames and 8-bit BT.709 RGB, which all the rest of uvcg uses."""

from functools import cache
from typing import Any

import numpy as np
from av import VideoCodecContext, VideoFrame
from av.video.reformatter import (
    ColorPrimaries,
    ColorRange,
    Colorspace,
    ColorTrc,
    Interpolation,
    VideoReformatter,
)
from numpy.typing import NDArray

from uvcg.harness.util.frames import Pixels

Light = NDArray[np.float32]

# swscale's default fast paths truncate, which darkens each round trip, and they differ by CPU.
_ACCURATE = (
    Interpolation.BICUBIC
    | Interpolation.ACCURATE_RND
    | Interpolation.BITEXACT
    | Interpolation.FULL_CHR_H_INT
    | Interpolation.FULL_CHR_H_INP
)
BT709_MATRIX, _NO_MATRIX, _BT601_MATRIX = 1, 2, 5

_DISPLAY_GAMMA = 2.4  # BT.1886
_WHITE_NITS = 203  # BT.2408's reference white
_PEAK = 1000 / _WHITE_NITS
_KNEE = 0.5
_STRIP_PIXELS = 2**15
_HLG_SYSTEM_GAMMA = 1.2
_BT2020_LUMINANCE = np.array([0.2627, 0.6780, 0.0593], np.float32)
_TO_BT709: dict[int, list[list[float]]] = {
    ColorPrimaries.BT2020: [
        [1.6605, -0.5876, -0.0729],
        [-0.1246, 1.1329, -0.0083],
        [-0.0181, -0.1006, 1.1187],
    ],
    ColorPrimaries.SMPTE432: [
        [1.2249, -0.2249, 0.0],
        [-0.0421, 1.0421, 0.0],
        [-0.0196, -0.0787, 1.0983],
    ],
}


def assumed_matrix(width: int, height: int) -> int:
    """The matrix that most players assume for untagged video: BT.709 for HD, and else BT.601."""
    is_hd = max(width, height) >= 1280 or min(width, height) >= 720
    return BT709_MATRIX if is_hd else _BT601_MATRIX


def is_untagged(frame: VideoFrame) -> bool:
    """Whether the frame is ordinary YUV that leaves its matrix to the player's guess."""
    is_yuv = frame.format.name.startswith(("yu", "uy", "nv"))
    return is_yuv and frame.colorspace == _NO_MATRIX and not _is_wide(frame)


def _is_wide(frame: VideoFrame) -> bool:
    return is_hdr(frame) or frame.color_primaries in _TO_BT709


def is_hdr(frame: VideoFrame) -> bool:
    """Whether the frame is PQ or HLG."""
    return frame.color_trc in (ColorTrc.SMPTE2084, ColorTrc.ARIB_STD_B67)


def declare_yuv(encoder: VideoCodecContext, tagged: bool = True) -> None:
    """Set an encoder up for the frames of `Converter.to_yuv`. `tagged` labels them as BT.709."""
    encoder.pix_fmt = "yuv420p"
    if tagged:
        encoder.colorspace = BT709_MATRIX
        encoder.color_range = ColorRange.MPEG
        encoder.color_primaries = ColorPrimaries.BT709
        encoder.color_trc = ColorTrc.BT709
    # swscale centres the chroma samples, and decoders assume that they sit to the left.
    encoder.options["chroma_sample_location"] = "center"


class Converter:
    """Converts one stream's frames, keeping swscale's tables from each to the next."""

    def __init__(self) -> None:
        self._scaler = VideoReformatter()

    def to_yuv(self, pixels: Pixels, min_side: int = 2, matrix: int = BT709_MATRIX) -> VideoFrame:
        """Convert RGB to limited-range 4:2:0, repeating the last row or column of an odd side."""
        down, right = (max(side % 2, min_side - side) for side in pixels.shape[:2])
        if down or right:
            pixels = np.pad(pixels, ((0, down), (0, right), (0, 0)), "edge")
        return self._scaler.reformat(
            VideoFrame.from_ndarray(pixels, "rgb24"),
            format="yuv420p",
            dst_colorspace=Colorspace(matrix),
            dst_color_range=ColorRange.MPEG,
            interpolation=_ACCURATE,
            threads=1,
        )

    def to_rgb(self, frame: VideoFrame) -> Pixels:
        """Convert a frame to RGB (H, W, 3), by its matrix, range, transfer curve and primaries."""
        if is_untagged(frame):
            frame.colorspace = assumed_matrix(frame.width, frame.height)
        layout = "rgb48le" if _is_wide(frame) else "rgb24"
        rgb = self._scaler.reformat(frame, format=layout, interpolation=_ACCURATE, threads=1)
        if not _is_wide(frame):
            return np.asarray(rgb.to_ndarray(), np.uint8)
        # Strips that stay in the processor's cache are several times faster than a whole frame.
        strips = np.array_split(rgb.to_ndarray(), 1 + frame.width * frame.height // _STRIP_PIXELS)
        return np.concatenate([_tone_map(strip, frame) for strip in strips])


def _tone_map(codes: NDArray[Any], frame: VideoFrame) -> Pixels:
    """16-bit RGB in the frame's transfer curve and primaries, as 8-bit BT.709.

    swscale's own mapping either clips all that is brighter than white, or shows white as grey.
    """
    light = _linear_light(frame.color_trc).take(codes.reshape(-1, 3).T)
    if frame.color_trc == ColorTrc.ARIB_STD_B67:
        light *= _PEAK * (_BT2020_LUMINANCE @ light) ** (_HLG_SYSTEM_GAMMA - 1)
    untagged = frame.color_primaries == ColorPrimaries.UNSPECIFIED
    if matrix := _TO_BT709.get(ColorPrimaries.BT2020 if untagged else frame.color_primaries):
        light = np.array(matrix, np.float32) @ light
    if is_hdr(frame):
        light *= _highlight_gain(light.max(0))
    levels = (255 * light.clip(0, 1) ** (1 / _DISPLAY_GAMMA)).round().astype(np.uint8)
    return np.stack(list(levels), -1).reshape(codes.shape)


@cache
def _linear_light(transfer: int) -> Light:
    """The linear light of each 16-bit code, by BT.2100. 1 is white, or in HLG the peak."""
    signal = np.linspace(0, 1, 2**16)
    if transfer == ColorTrc.SMPTE2084:
        root = signal ** (1 / 78.84375)
        ratio = (root - 0.8359375).clip(0) / (18.8515625 - 18.6875 * root)
        light = 10_000 / _WHITE_NITS * ratio ** (1 / 0.1593017578125)
    elif transfer == ColorTrc.ARIB_STD_B67:
        upper = (np.exp((signal - 0.55991073) / 0.17883277) + 0.28466892) / 12
        light = np.where(signal <= 0.5, signal**2 / 3, upper)
    else:
        light = signal**_DISPLAY_GAMMA
    return np.asarray(light, np.float32)


def _highlight_gain(brightest: Light) -> Light:
    """One gain for a pixel's three channels, so that hues hold.

    It is 1 up to the knee, above which Reinhard's extended curve brings the peak down to white.
    The curve is the same for every frame, so nothing flickers.
    """
    brightest = brightest.clip(_KNEE)
    excess = (brightest - _KNEE) / (1 - _KNEE)
    most = (_PEAK - _KNEE) / (1 - _KNEE)
    squeezed = np.minimum(excess * (1 + excess / most**2) / (1 + excess), 1)
    gain: Light = (_KNEE + (1 - _KNEE) * squeezed) / brightest
    return gain
