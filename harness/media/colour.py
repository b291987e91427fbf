"""Converting between FFmpeg's frames and 8-bit BT.709 RGB, which all the rest of uvcg uses."""

from functools import cache, partial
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

HDR_TRANSFERS = (ColorTrc.SMPTE2084, ColorTrc.ARIB_STD_B67)
"""PQ and HLG."""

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
    is_plain = not is_wide(frame.color_primaries, frame.color_trc)
    return is_yuv and is_plain and frame.colorspace == _NO_MATRIX


def is_wide(primaries: int, transfer: int) -> bool:
    """Whether colours with these codes of H.273 need `to_bt709`."""
    return transfer in HDR_TRANSFERS or primaries in _TO_BT709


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
        convert = partial(self._scaler.reformat, frame, interpolation=_ACCURATE, threads=1)
        if is_wide(*(codes := (frame.color_primaries, frame.color_trc))):
            return to_bt709(convert(format="rgb48le").to_ndarray(), *codes)
        return np.asarray(convert(format="rgb24").to_ndarray(), np.uint8)


def to_bt709(codes: NDArray[Any], primaries: int, transfer: int) -> Pixels:
    """Convert RGB (H, W, 3) of 8 or 16 bits, and tone-map it if it is HDR.

    swscale's own mapping either clips all that is brighter than white, or shows white as grey.
    """
    # Strips that stay in the processor's cache are several times faster than a whole frame.
    strips = np.array_split(codes, 1 + codes[..., 0].size // _STRIP_PIXELS)
    return np.concatenate([_tone_map(strip, primaries, transfer) for strip in strips])


def _tone_map(codes: NDArray[Any], primaries: int, transfer: int) -> Pixels:
    light = _linear_light(transfer, 8 * codes.itemsize).take(codes.reshape(-1, 3).T)
    if transfer == ColorTrc.ARIB_STD_B67:
        light *= _PEAK * (_BT2020_LUMINANCE @ light) ** (_HLG_SYSTEM_GAMMA - 1)
    untagged = primaries == ColorPrimaries.UNSPECIFIED
    if matrix := _TO_BT709.get(ColorPrimaries.BT2020 if untagged else primaries):
        light = np.array(matrix, np.float32) @ light
    if transfer in HDR_TRANSFERS:
        light *= _highlight_gain(light.max(0))
    levels = (255 * light.clip(0, 1) ** (1 / _DISPLAY_GAMMA)).round().astype(np.uint8)
    return np.stack(list(levels), -1).reshape(codes.shape)


@cache
def _linear_light(transfer: int, bits: int) -> Light:
    """The linear light of each code, by BT.2100. 1 is white, or in HLG the peak."""
    signal = np.linspace(0, 1, 2**bits)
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
