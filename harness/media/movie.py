"""Encoding frames into a video file, with the timing and sound of the source."""

import heapq
import math
from collections.abc import Iterator
from contextlib import ExitStack, suppress
from fractions import Fraction
from io import BytesIO
from itertools import chain, groupby
from pathlib import Path
from typing import Any

import av
from av import AudioFrame, AudioResampler, AudioStream, VideoFrame
from av.container import OutputContainer

from uvcg.harness.media.colour import BT709_MATRIX, Converter, assumed_matrix, declare_yuv
from uvcg.harness.media.source import Clip, Timing
from uvcg.harness.media.video import open_container
from uvcg.harness.util.frames import Pixels

Packets = Iterator[Any]

_H264_CRF = 18
_BUFFER_SHARE, _MOST_BUFFER_BITS = 0.15, 25_000_000
"""The part of a size limit that a busy scene may borrow, up to what H.264's level 4 allows."""


class Movie:
    """A video file being written: FFV1 in Matroska, or H.264 in MP4 or MOV."""

    def __init__(
        self, path: Path, kind: str, first: Pixels, like: Clip | None, most_bytes: int | None
    ) -> None:
        self._like, self._lossless = like, kind == "mkv"
        height, width, channels = first.shape
        # Players differ over untagged video, so only an untagged copy looks the same in them all.
        guess = assumed_matrix(width, height)
        self._untagged_matrix = guess if like and like.assumed_matrix == guess else None
        self._timing = timing = like.timing if like else Timing()
        self._converter, self._count = Converter(), 0
        self._durations: dict[int | None, int] = {}

        # Without bitexact, Matroska files get a random identifier, and all get a version string.
        options = {"fflags": "+bitexact"}
        if not self._lossless:
            # The default of milliseconds would round the edit list, and may hide a last frame.
            options |= {"movflags": "+faststart", "movie_timescale": "90000"}
        muxer = "matroska" if self._lossless else kind
        self._file = av.open(str(path), "w", muxer, container_options=options)
        self._file.metadata.update(like.credits if like else {})
        if self._lossless:
            # The default level cuts a frame into slices, and finds no way to cut a single column.
            track = self._file.add_stream("ffv1", timing.rate, {"level": "1"} if width == 1 else {})
            track.pix_fmt = "bgra" if channels == 4 else "bgr0"
        else:
            track = self._add_h264(most_bytes)
            width, height = width + width % 2, height + height % 2
        self._track, track.width, track.height = track, width, height
        self._sources, self._delay, self._heard = ExitStack(), Fraction(0), -math.inf
        self._sound = self._add_sound(like) if like and like.has_sound else iter(())
        # A fine clock, since the sound may lead by part of a frame.
        ticks = timing.tick.denominator
        self._tick = Fraction(1, ticks * max(1, 10_000 // ticks))
        track.time_base = track.codec_context.time_base = self._tick

    def write(self, pixels: Pixels) -> None:
        """Add a frame, and the sound that goes with it."""
        if self._lossless:
            frame = VideoFrame.from_ndarray(pixels, "rgba" if pixels.shape[2] == 4 else "rgb24")
        else:
            frame = self._converter.to_yuv(pixels, matrix=self._untagged_matrix or BT709_MATRIX)
        start, end = (self._delay + self._timing.seconds(self._count + step) for step in (0, 1))
        frame.pts, frame.time_base = round(start / self._tick), self._tick
        self._durations[frame.pts] = round((end - start) / self._tick)
        self._count += 1
        self._encode(frame)
        self._carry_sound(until=end)

    def finish(self) -> None:
        """Write what the encoders still hold, and close the file."""
        self._encode(None)
        if self._like and self._count == self._like.count:
            self._carry_sound(until=math.inf)
        self._file.close()

    def close(self) -> None:
        """Let go of the files, finished or not."""
        self._sources.close()
        # Closing after a failure, such as a full disk, fails again and would hide the cause.
        with suppress(av.FFmpegError):
            self._file.close()

    def _add_h264(self, most_bytes: int | None) -> av.VideoStream:
        options = {"crf": _H264_CRF}
        if most_bytes and self._like:
            buffer = _BUFFER_SHARE * 8 * most_bytes
            rate = (8 * most_bytes - buffer) / self._timing.seconds(self._like.count)
            limits = {"maxrate": rate, "bufsize": min(buffer, max(rate, _MOST_BUFFER_BITS))}
            options |= {name: min(round(bits), 2**31 - 1) for name, bits in limits.items()}
        settings = {name: str(value) for name, value in options.items()}
        track = self._file.add_stream("libx264", self._timing.rate, settings)
        track.codec_context.sample_aspect_ratio = Fraction(1)
        track.codec_context.thread_type = "FRAME"
        declare_yuv(track.codec_context, tagged=not self._untagged_matrix)
        if self._timing.edges:
            # MP4 takes durations from decoding times, which reordered frames would shuffle.
            track.codec_context.max_b_frames = 0
        return track

    def _add_sound(self, clip: Clip) -> Packets:
        """Add each decodable sound track. Returns all their packets, in order of time."""
        tracks = self._sources.enter_context(open_container(clip.path)).streams.audio
        timed: list[Any] = [track for track in tracks if track.start_time is not None]
        origin = min([clip.timing.start, *(track.start_time * track.time_base for track in timed)])
        self._delay, carried = clip.timing.start - origin, []
        for number in (number for number, track in enumerate(tracks) if track.codec_context):
            source = self._sources.enter_context(open_container(clip.path)).streams.audio[number]
            carried.append(_carry(source, self._file, clip.timing.shifts, origin))
        return heapq.merge(*carried, key=lambda packet: packet.pts * packet.time_base)

    def _carry_sound(self, until: Fraction | float) -> None:
        while self._heard < until and (packet := next(self._sound, None)) is not None:
            self._heard = (packet.pts + (packet.duration or 0)) * packet.time_base
            self._file.mux(packet)

    def _encode(self, frame: VideoFrame | None) -> None:
        for packet in self._track.encode(frame):
            packet.duration = self._durations.pop(packet.pts)
            self._file.mux(packet)


_IN_MP4_AND_MOV = {"aac", "ac3", "alac", "eac3", "mp3"}
_PCM = {f"pcm_{kind}" for kind in ("s16le", "s16be", "s24le", "s24be", "s32le", "f32le")}
# FFmpeg would put more in each, such as Vorbis in MP4, but players would not find it.
_HOLDS = {
    "mp4": _IN_MP4_AND_MOV | {"flac", "opus"},
    "mov": _IN_MP4_AND_MOV | _PCM,
    "matroska": _IN_MP4_AND_MOV | _PCM | {"dts", "flac", "mp2", "opus", "truehd", "vorbis"},
}
# FFmpeg knows QuickTime's languages by one of their two ISO 639-2 codes only.
_QUICKTIME_LANGUAGES = {
    "deu": "ger",
    "ell": "gre",
    "fre": "fra",
    "isl": "ice",
    "nld": "dut",
    "swe": "sve",
    "zho": "chi",
}
_AAC_LAYOUTS = {1: "mono", 6: "5.1", 8: "7.1"}
_AAC_BITS_A_CHANNEL, _AAC_FRAME_SAMPLES = 96_000, 1024
_JITTER = Fraction(1, 20)
_WARM_UP = Fraction(1, 10)
"""Seconds kept from before the start, since a decoder needs the packets that lead up to it."""


def _carry(
    source: AudioStream, output: OutputContainer, shifts: tuple[Fraction, ...], origin: Fraction
) -> Packets:
    """Add a track like `source`, and return its packets. The time `origin` becomes zero."""
    packets = _shifted(source, shifts, origin)
    # Where recordings meet, the sound must be cut or padded to the sample.
    if len(shifts) == 1 and _can_copy(source, output.format.name):
        packets = _copied(packets, track := output.add_stream_from_template(source))
    else:
        rate = source.rate if source.rate in (44_100, 48_000) else 48_000
        layout = _AAC_LAYOUTS.get(source.layout.nb_channels, "stereo")
        track = output.add_stream("aac", rate, layout=layout)
        packets = _converted(packets, source, track)
        track.bit_rate = _AAC_BITS_A_CHANNEL * track.layout.nb_channels
    track.disposition = source.disposition
    if language := source.language:
        renamed = _QUICKTIME_LANGUAGES if output.format.name == "mov" else {}
        track.metadata["language"] = renamed.get(language, language)
    return packets


def _shifted(source: Any, shifts: tuple[Fraction, ...], origin: Fraction) -> Packets:
    """A track's packets, moved by the shifts that mended the video's clock."""
    tick, due = source.time_base, None
    for packet in (p for p in source.container.demux(source) if p.size and p.pts is not None):
        time, duration = packet.pts * tick - origin, (packet.duration or 0) * tick
        if due is not None and abs(lateness := time + shifts[0] - due) > _JITTER and shifts[1:]:
            # A jump forwards may be a mere silence. A jump back is always a new recording.
            errors = [abs(time + shift - due) for shift in shifts]
            shifts = shifts[min(range(lateness < 0, len(shifts)), key=errors.__getitem__) :]
        time += shifts[0]
        due = time + duration
        if time >= -max(_WARM_UP, 2 * duration) and not (packet.is_discard and time > 0):
            packet.pts = packet.dts = round(time / tick)
            yield packet


def _can_copy(track: AudioStream, muxer: str) -> bool:
    # Only the muxer knows all its rules, such as that MP4 has no MP3 below 16 kHz.
    with suppress(av.FFmpegError, ValueError), av.open(BytesIO(), "w", muxer) as trial:
        trial.add_stream_from_template(track)
        trial.start_encoding()
        return track.codec_context.codec.canonical_name in _HOLDS[muxer]
    return False


def _copied(packets: Packets, track: AudioStream) -> Packets:
    last = -math.inf
    for packet in packets:
        # Muxers refuse a clock that stalls or steps back, as a recorder's may.
        last = packet.pts = packet.dts = max(packet.pts, last + 1)
        packet.stream = track
        yield packet


def _converted(packets: Packets, source: AudioStream, track: AudioStream) -> Packets:
    """AAC that follows the packets' times: gaps become silence, and overlaps are cut."""

    def decoded() -> Iterator[AudioFrame]:
        for packet in chain(packets, [None]):  # Some decoders hold back their last samples.
            with suppress(av.InvalidDataError):  # A join cuts a packet in two. Players skip it.
                yield from source.decode(packet)

    end = None
    for (*_, rate), frames in groupby(decoded(), lambda f: (f.format.name, f.layout.name, f.rate)):
        options = {"async": "1", "min_hard_comp": "0.01"}
        if end is not None:
            options["first_pts"] = str(end * rate // track.rate)
        # Without a frame size, PyAV would leave sound of the right format as it is.
        resampler = AudioResampler("fltp", track.layout, track.rate, _AAC_FRAME_SAMPLES, options)
        for ready in chain.from_iterable(map(resampler.resample, chain(frames, [None]))):
            ready.pts = (ready.pts or 0) if end is None else end
            end = ready.pts + ready.samples
            yield from track.encode(ready)
    yield from track.encode(None)
