"""Encoding frames into a video file."""

from contextlib import ExitStack, suppress
from fractions import Fraction
from pathlib import Path

import av
from av import VideoFrame

from uvcg.harness.media.colour import BT709_MATRIX, Converter, assumed_matrix, declare_yuv
from uvcg.harness.media.container import open_container
from uvcg.harness.media.sound import Sound
from uvcg.harness.media.source import Clip
from uvcg.harness.media.timing import Timing
from uvcg.harness.util.pixels import Pixels


class Movie:
    """FFV1 in Matroska, or H.264 in MP4 or MOV. `files` closes what it opens, come what may."""

    def __init__(
        self, path: Path, kind: str, first: Pixels, like: Clip | None, crf: int, files: ExitStack
    ) -> None:
        self._like, self._lossless = like, kind == "mkv"
        self._height, self._width = first.shape[:2]
        # Players differ over untagged video, so only an untagged copy looks the same in them all.
        guess = assumed_matrix(self._width, self._height)
        self._untagged_matrix = guess if like and like.assumed_matrix == guess else None
        self._timing = like.timing if like else Timing()
        self._converter, self._count = Converter(), 0
        self._durations: dict[int | None, int] = {}

        # Without bitexact, Matroska files get a random identifier, and all get a version string.
        options = {"fflags": "+bitexact"}
        if not self._lossless:
            # The default of milliseconds would round the edit list, and may hide a last frame.
            options |= {"movflags": "+faststart", "movie_timescale": "90000"}
        muxer = "matroska" if self._lossless else kind
        self._file = av.open(str(path), "w", muxer, container_options=options)
        files.callback(self._abandon)
        self._track = self._add_ffv1() if self._lossless else self._add_h264(crf)
        self._sound, self._delay = None, Fraction(0)
        if like and like.has_sound:
            source = files.enter_context(open_container(like.path))
            self._sound = Sound(source, self._file, self._timing)
            self._delay = self._timing.start - self._sound.origin
        # A fine clock, since the sound may lead by part of a frame.
        tick = self._timing.tick
        self._tick = Fraction(1, tick.denominator * max(1, 10_000 // tick.denominator))
        self._track.time_base = self._track.codec_context.time_base = self._tick

    def write(self, pixels: Pixels) -> None:
        """Add a frame, and the sound that goes with it."""
        if self._lossless:
            frame = VideoFrame.from_ndarray(pixels, "rgb24")
        else:
            frame = self._converter.to_yuv(pixels, matrix=self._untagged_matrix or BT709_MATRIX)
        start, end = (self._delay + self._timing.seconds(self._count + step) for step in (0, 1))
        frame.pts, frame.time_base = round(start / self._tick), self._tick
        self._durations[frame.pts] = round((end - start) / self._tick)
        self._count += 1
        self._encode(frame)
        if self._sound:
            self._sound.carry(until=end)

    def finish(self) -> None:
        """Write what the encoders still hold, and close the file."""
        self._encode(None)
        if self._sound and self._like:
            if self._count == self._like.count:
                self._sound.carry(until=None)
            self._sound.flush()
        self._file.close()

    def _abandon(self) -> None:
        # Closing after a failure, such as a full disk, fails again and would hide the cause.
        with suppress(av.FFmpegError):
            self._file.close()

    def _add_ffv1(self) -> av.VideoStream:
        # The default level cuts a frame into slices, and finds no way to cut a single column.
        options = {"level": "1"} if self._width == 1 else {}
        track = self._file.add_stream("ffv1", self._timing.rate, options)
        track.width, track.height, track.pix_fmt = self._width, self._height, "bgr0"
        return track

    def _add_h264(self, crf: int) -> av.VideoStream:
        track = self._file.add_stream("libx264", self._timing.rate, {"crf": str(crf)})
        track.width, track.height = self._width + self._width % 2, self._height + self._height % 2
        track.codec_context.sample_aspect_ratio = Fraction(1)
        track.codec_context.thread_type = "FRAME"
        declare_yuv(track.codec_context, tagged=not self._untagged_matrix)
        if self._timing.is_variable:
            # MP4 takes durations from decoding times, which reordered frames would shuffle.
            track.codec_context.max_b_frames = 0
        return track

    def _encode(self, frame: VideoFrame | None) -> None:
        for packet in self._track.encode(frame):
            packet.duration = self._durations.pop(packet.pts)
            self._file.mux(packet)
