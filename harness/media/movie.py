"""Encoding frames into a video file, with the timing and sound of the source."""

from collections.abc import Iterator
from contextlib import suppress
from fractions import Fraction
from io import BytesIO
from pathlib import Path

import av
from av import AudioFrame, AudioResampler, AudioStream, Packet, VideoFrame
from av.container import OutputContainer

from uvcg.harness.media.colour import BT709_MATRIX, Converter, assumed_matrix, declare_yuv
from uvcg.harness.media.source import Clip, SoundClock, Timing
from uvcg.harness.media.video import open_container
from uvcg.harness.util.frames import Pixels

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
        self._sound = Sound(like, self._file) if like and like.has_sound else None
        self._delay = timing.start - self._sound.origin if self._sound else 0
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

    def close(self) -> None:
        """Let go of the files, finished or not."""
        if self._sound:
            self._sound.source.close()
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
        if self._timing.is_variable:
            # MP4 takes durations from decoding times, which reordered frames would shuffle.
            track.codec_context.max_b_frames = 0
        return track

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
_WARM_UP = Fraction(1, 10)
"""Seconds kept from before the start, since a decoder needs the packets that lead up to it."""


class Sound:
    """Carries each decodable sound track of `clip` into `output`, in step with the frames."""

    def __init__(self, clip: Clip, output: OutputContainer) -> None:
        self.source, timing = open_container(clip.path), clip.timing
        tracks = [track for track in self.source.streams.audio if track.codec_context]
        starts = [
            t.start_time * t.time_base for t in tracks if t.start_time is not None and t.time_base
        ]
        self.origin = min([timing.start, *starts])
        """The time in the source, in seconds, that becomes zero."""
        self._carriers: dict[int, _Copier | _AacConverter] = {}
        for track in tracks:
            # Where recordings meet, the sound must be cut or padded to the sample.
            copied = len(timing.shifts) == 1 and _can_copy(track, output.format.name)
            carrier = _Copier(track, output) if copied else _AacConverter(track, output)
            self._carriers[track.index] = carrier
            carrier.track.disposition = track.disposition
            if language := track.language:
                renamed = _QUICKTIME_LANGUAGES if output.format.name == "mov" else {}
                carrier.track.metadata["language"] = renamed.get(language, language)
        self._packets = self._shifted(tracks, timing) if tracks else iter(())
        self._next = next(self._packets, None)

    def carry(self, until: Fraction | None) -> None:
        """Write the packets that start before `until` on the new clock, or all that are left."""
        while self._next is not None and (until is None or self._next[0] < until):
            packet = self._next[1]
            self._carriers[packet.stream_index].write(packet)
            self._next = next(self._packets, None)

    def flush(self) -> None:
        """Write what the decoders and encoders still hold."""
        for carrier in self._carriers.values():
            if isinstance(carrier, _AacConverter):
                carrier.flush()

    def _shifted(
        self, tracks: list[AudioStream], timing: Timing
    ) -> Iterator[tuple[Fraction, "Packet[AudioStream]"]]:
        """Packets on the new clock, each with its time in seconds."""
        clocks = {track.index: SoundClock(timing.shifts) for track in tracks}
        for packet in self.source.demux(tuple(tracks)):
            if not packet.size or packet.pts is None:
                continue
            tick, duration = packet.time_base, (packet.duration or 0) * packet.time_base
            seconds = clocks[packet.stream_index].place(packet.pts * tick, duration) - self.origin
            hidden = packet.is_discard and seconds > 0
            if seconds >= -max(_WARM_UP, 2 * duration) and not hidden:
                packet.pts = packet.dts = round(seconds / tick)
                yield seconds, packet


def _can_copy(track: AudioStream, muxer: str) -> bool:
    if track.codec_context.codec.canonical_name not in _HOLDS[muxer]:
        return False
    # Only the muxer knows all its rules, such as that MP4 has no MP3 below 16 kHz.
    with suppress(av.FFmpegError), av.open(BytesIO(), "w", muxer) as trial:
        trial.add_stream_from_template(track)
        trial.start_encoding()
        return True
    return False


class _Copier:
    def __init__(self, source: AudioStream, output: OutputContainer) -> None:
        self.track, self._output = output.add_stream_from_template(source), output
        self._last_time: int | None = None

    def write(self, packet: "Packet[AudioStream]") -> None:
        # Muxers refuse a clock that stalls or steps back, as a recorder's may.
        if self._last_time is not None:
            packet.pts = packet.dts = max(packet.pts or 0, self._last_time + 1)
        self._last_time, packet.stream = packet.pts, self.track
        self._output.mux(packet)


class _AacConverter:
    """Makes AAC that follows the packets' times: gaps become silence, and overlaps are cut."""

    def __init__(self, source: AudioStream, output: OutputContainer) -> None:
        rate = source.rate if source.rate in (44_100, 48_000) else 48_000
        layout = _AAC_LAYOUTS.get(source.layout.nb_channels, "stereo")
        self.track = output.add_stream("aac", rate, layout=layout)
        self.track.bit_rate = _AAC_BITS_A_CHANNEL * self.track.layout.nb_channels
        self._source, self._output = source, output
        self._resampler, self._format = AudioResampler(), ("", "", 0)
        self._end: Fraction | None = None

    def write(self, packet: "Packet[AudioStream] | None") -> None:
        # A join leaves a packet cut in two, which players skip as well.
        with suppress(av.InvalidDataError):
            for frame in self._source.decode(packet):
                if self._format != (found := (frame.format.name, frame.layout.name, frame.rate)):
                    self._convert(None)
                    options = {"async": "1", "min_hard_comp": "0.01"}
                    if self._end is not None:
                        options["first_pts"] = str(round(self._end * frame.rate))
                    # Without a frame size, PyAV would pass sound of the right format by.
                    wanted = "fltp", self.track.layout, self.track.rate, _AAC_FRAME_SAMPLES
                    self._resampler, self._format = AudioResampler(*wanted, options), found
                self._convert(frame)

    def flush(self) -> None:
        self.write(None)  # Some decoders, such as WMA's, hold back their last samples.
        self._convert(None)
        self._output.mux(self.track.encode(None))

    def _convert(self, frame: AudioFrame | None) -> None:
        for ready in self._resampler.resample(frame):
            self._end = Fraction((ready.pts or 0) + ready.samples, ready.rate)
            self._output.mux(self.track.encode(ready))
