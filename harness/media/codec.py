"""Compressing and decompressing pixels in memory, with H.264, H.265 or JPEG."""

from collections.abc import Iterator
from fractions import Fraction
from io import BytesIO
from typing import Any, Literal, cast

import numpy as np
from av import CodecContext, Packet, VideoCodecContext
from PIL import Image

from uvcg.harness.media.colour import Converter, declare_yuv
from uvcg.harness.media.source import DEFAULT_RATE
from uvcg.harness.util.frames import Pixels

Codec = Literal["h264", "h265"]
Preset = Literal[
    "ultrafast", "superfast", "veryfast", "faster", "fast", "medium", "slow", "slower", "veryslow"
]

# Both encoders decide differently with more threads, and x264 also by the CPU's instructions.
_CODECS = {
    "h264": ("libx264", "h264", {"x264-params": "cpu-independent=1"}),
    "h265": ("libx265", "hevc", {"x265-params": "pools=none:frame-threads=1:log-level=none"}),
}
_MIN_SIDE = {"h264": 2, "h265": 64}


def transcode(pixels: Pixels, codec: Codec, crf: int, preset: Preset = "medium") -> Pixels:
    """(T, H, W, 3) pixels after encoding as 8-bit 4:2:0 at 24 frames a second, and decoding."""
    frame_type = np.dtype((np.uint8, pixels.shape[1:]))
    return np.fromiter(transcode_frames(pixels, codec, crf, preset), frame_type, len(pixels))


def transcode_frames(
    pixels: Pixels, codec: Codec, crf: int, preset: Preset = "medium"
) -> Iterator[Pixels]:
    """Stream the frames of `transcode`, each as soon as it is decoded."""
    height, width = pixels.shape[1:3]
    encoder_name, decoder_name, options = _CODECS[codec]
    to_codec, from_codec = Converter(), Converter()
    encoder = cast(VideoCodecContext, CodecContext.create(encoder_name, "w"))
    encoder.options = {"crf": str(crf), "preset": preset, **options}
    encoder.framerate, encoder.time_base = Fraction(DEFAULT_RATE), Fraction(1, DEFAULT_RATE)
    declare_yuv(encoder)
    decoder = cast(VideoCodecContext, CodecContext.create(decoder_name, "r"))
    encoder.thread_count = decoder.thread_count = 1

    def packets() -> Iterator["Packet[Any] | None"]:
        for index, image in enumerate(pixels):
            frame = to_codec.to_yuv(image, _MIN_SIDE[codec])
            frame.pts = index
            if index == 0:
                encoder.width, encoder.height = frame.width, frame.height
            yield from encoder.encode_lazy(frame)
        yield from encoder.encode_lazy(None)
        yield None

    for packet in packets():
        for frame in decoder.decode(packet):
            yield from_codec.to_rgb(frame)[:height, :width]


def recompress_jpeg(frame: Pixels, quality: int) -> Pixels:
    """An (H, W, 3) frame after saving it as a JPEG, and decoding it."""
    file = BytesIO()
    Image.fromarray(frame).save(file, "JPEG", quality=quality, subsampling="4:2:0")
    return np.asarray(Image.open(file))
