"""Clips in video files."""

from bisect import bisect
from collections.abc import Container, Generator, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from fractions import Fraction
from itertools import pairwise
from pathlib import Path

from av import VideoFrame, VideoStream
from av.container import InputContainer
from av.format import Flags
from av.stream import Disposition

from uvcg.harness.media.aperture import Rectangle, read_aperture
from uvcg.harness.media.colour import Converter, assumed_matrix, is_hdr, is_untagged
from uvcg.harness.media.container import damaged, open_container, reporting_damage
from uvcg.harness.media.limits import MAX_PIXELS, check_count, check_size
from uvcg.harness.media.source import Clip
from uvcg.harness.media.timing import DEFAULT_RATE, Span, Timing, mend_clock
from uvcg.harness.media.truncation import check_whole
from uvcg.harness.media.view import View
from uvcg.harness.util.errors import InputError
from uvcg.harness.util.pixels import Pixels

_PICTURES = Disposition.attached_pic | Disposition.timed_thumbnails | Disposition.still_image
_INDEXED_FORMATS = ("mov", "matroska")
_ONE_FRAME_A_PACKET = {"av1", "ffv1", "h264", "hevc", "mjpeg", "png", "prores", "vp9"}
_UNKNOWN_OR_PROGRESSIVE = (0, 1)
# Decoders count their own padding against this limit.
_DECODER_LIMIT = {"max_pixels": str(MAX_PIXELS + MAX_PIXELS // 20)}
_MOST_REORDERED_FRAMES = 16
# Longer pauses in a stream are breaks in its clock, unless its sound goes on through them.
_PAUSE_SECONDS, _MUTE_PAUSE_SECONDS = 1, 10


@dataclass(frozen=True, kw_only=True)
class VideoClip(Clip):
    """The video track that a player shows."""

    view: View

    def _decode(self, wanted: Container[int]) -> Generator[Pixels, None, None]:
        converter, decoded = Converter(), 0
        with _opened(self.path) as (container, track):
            for decoded, frame in enumerate(_frames(self.path, container, track), 1):
                if decoded > self.count:
                    raise damaged(self.path, f"it holds more than its {self.count} frames")
                if decoded - 1 in wanted:
                    view = self._view_of(frame, track)
                    yield view.show(converter.to_rgb(frame), self.view.size)
        if decoded < self.count:
            raise damaged(self.path, f"only {decoded} of its {self.count} frames decode")

    def _view_of(self, frame: VideoFrame, track: VideoStream) -> View:
        if (stored := (frame.width, frame.height)) == self.view.stored:
            return self.view
        check_size(self.path, *stored)
        aspect = track.codec_context.sample_aspect_ratio or Fraction(1)
        return View.of(frame, Rectangle(0, 0, *stored), aspect)


def open_video(path: Path) -> VideoClip:
    """Check a video, and count and time its frames."""
    with _opened(path) as (container, track):
        check_whole(path, container, track)
        first = next(_frames(path, container, track), None)
        if first is None:
            raise damaged(path, "no frame decodes")
        aperture = Rectangle(0, 0, first.width, first.height)
        if container.format.name.startswith("mov"):
            aperture = read_aperture(path, track.index, first.width, first.height)
        view = View.of(first, aperture, track.sample_aspect_ratio or Fraction(1))
        check_size(path, *view.size)
        # Packets come in decoding order, which is no sign of a break.
        listed = sorted(_spans_from_packets(path) or ())
        spans = listed or _spans_from_frames(path)
        sounds = container.streams.audio
        extras = {
            "subtitles": bool(container.streams.subtitles),
            "other video tracks": len(_moving_tracks(container)) > 1,
            "sound that has no decoder": not all(sound.codec_context for sound in sounds),
        }
        return VideoClip(
            path=path,
            width=view.size[0],
            height=view.size[1],
            count=len(spans),
            is_hdr=is_hdr(first),
            has_sound=bool(sounds),
            was_decoded=not listed,
            assumed_matrix=assumed_matrix(*view.stored) if is_untagged(first) else None,
            left_out=tuple(words for words, present in extras.items() if present),
            timing=_timing(path, spans, track, _is_stream(container)),
            view=view,
        )


@contextmanager
def _opened(path: Path) -> Iterator[tuple[InputContainer, VideoStream]]:
    with open_container(path, _DECODER_LIMIT) as container, reporting_damage(path):
        if not (tracks := _moving_tracks(container)):
            raise InputError(f"{path} has no video track: name a video or an image")
        track = max(tracks, key=lambda track: Disposition.default in track.disposition)
        if not (decoder := track.codec_context):
            raise InputError(f"{path} uses a video codec with no decoder: export it as H.264")
        check_size(path, decoder.width, decoder.height)
        check_count(path, track.frames)
        decoder.options = dict(_DECODER_LIMIT)
        yield container, track


def _moving_tracks(container: InputContainer) -> list[VideoStream]:
    return [track for track in container.streams.video if not track.disposition & _PICTURES]


def _is_stream(container: InputContainer) -> bool:
    """Whether files of this format can be joined end to end, as those of MPEG-TS can."""
    return Flags.ts_discont in Flags(container.format.flags)


def _timing(path: Path, spans: list[Span], track: VideoStream, is_stream: bool) -> Timing:
    tick, rate = track.time_base, track.guessed_rate or Fraction(DEFAULT_RATE)
    stamped = [stamp is not None for stamp, _ in spans]
    if not tick or not (any(stamped) if is_stream else all(stamped)):
        return Timing(1 / rate)
    period = max(1, round(1 / (rate * tick)))
    heard = _sound_times(path) if is_stream else []

    def is_break(due: int, stamp: int) -> bool:
        if not is_stream:  # AVI stamps its frames in decoding order.
            return due - stamp > (_MOST_REORDERED_FRAMES + 1) * period
        pause = float((stamp - due) * tick)
        if pause > (_PAUSE_SECONDS if heard else _MUTE_PAUSE_SECONDS):
            middle = float(stamp * tick) - pause / 2
            return bisect(heard, middle - pause / 10) == bisect(heard, middle + pause / 10)
        return due - stamp > 2 * period

    stamps, shifts = mend_clock(spans, period, is_break)
    timing = Timing.from_stamps(sorted(stamps), spans[-1][1], tick, rate)
    return replace(timing, shifts=tuple(shift * tick for shift in shifts))


def _sound_times(path: Path) -> list[float]:
    with _opened(path) as (container, _):
        packets = container.demux(container.streams.audio) if container.streams.audio else ()
        return sorted(float(p.pts * p.time_base) for p in packets if p.pts is not None)


def _frames(path: Path, container: InputContainer, track: VideoStream) -> Iterator[VideoFrame]:
    for packet in container.demux(track):
        # Where two streams are joined, a packet is flagged for its counter alone.
        if packet.is_corrupt and not _is_stream(container):
            raise damaged(path, "a frame is incomplete")
        for frame in packet.decode():
            if frame.is_corrupt:
                raise damaged(path, "a frame does not decode")
            yield frame


def _spans_from_packets(path: Path) -> list[Span] | None:
    """Every frame's span without decoding, or None where packets may not match frames."""
    with _opened(path) as (container, track):
        if not (
            container.format.name.startswith(_INDEXED_FORMATS)
            and track.codec_context.codec.canonical_name in _ONE_FRAME_A_PACKET
            and track.codec_context.field_order in _UNKNOWN_OR_PROGRESSIVE
        ):
            return None
        spans: list[Span] = []
        opening = None
        for packet in container.demux(track):
            if not packet.size:
                continue
            if packet.pts is None or (opening is None and not packet.is_keyframe):
                return None
            opening = packet.pts if opening is None else opening
            if packet.is_discard:  # An edit list hides it.
                continue
            if packet.pts < opening:  # It may lean on frames from before a cut.
                return None
            spans.append((packet.pts, packet.duration or 0))
            check_count(path, len(spans))
    return None if any(a[0] == b[0] for a, b in pairwise(sorted(spans))) else spans


def _spans_from_frames(path: Path) -> list[Span]:
    spans: list[Span] = []
    with _opened(path) as (container, track):
        for frame in _frames(path, container, track):
            spans.append((frame.pts, frame.duration))
            check_count(path, len(spans))
    return spans
