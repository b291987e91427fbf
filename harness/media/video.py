"""Reading a video file as a player shows it, and refusing one that is damaged."""

import struct
from collections.abc import Generator, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from fractions import Fraction
from io import BytesIO
from itertools import pairwise
from os import SEEK_CUR, SEEK_END
from pathlib import Path
from typing import BinaryIO, cast

import av
import numpy as np
from av import CodecContext, VideoCodecContext, VideoFrame, VideoStream
from av.container import InputContainer
from av.format import Flags
from av.stream import Disposition
from PIL import Image, ImageOps

from uvcg.harness.media.colour import HDR_TRANSFERS, Converter, assumed_matrix, is_untagged
from uvcg.harness.media.source import (
    DEFAULT_RATE,
    MAX_PIXELS,
    Clip,
    Span,
    Timing,
    check_count,
    check_size,
    time_frames,
)
from uvcg.harness.util.errors import InputError
from uvcg.harness.util.frames import Pixels

# Self-contained formats only: playlists, manifests and concat scripts make FFmpeg open what they
# name. The sound formats are here to be refused for the right reason.
_VIDEO_FORMATS = "asf,avi,dv,flv,gif,h264,hevc,ivf,matroska,mov,mpeg,mpegts,mxf,ogg,yuv4mpegpipe"
_OPTIONS = {"format_whitelist": f"{_VIDEO_FORMATS},aac,flac,mp3,wav", "protocol_whitelist": "file"}


def _damaged(path: Path, evidence: str) -> InputError:
    return InputError(f"{path} is cut short or damaged ({evidence}): copy or export it again")


def open_container(path: Path) -> InputContainer:
    """Open a self-contained file for reading."""
    try:
        return av.open(
            str(path), options=_DECODER_LIMIT, container_options=_OPTIONS, metadata_errors="replace"
        )
    except PermissionError:
        raise
    except av.FFmpegError as error:
        raise InputError(
            f"{path} is cut short, or is no video ({error.strerror}): "
            f"name a whole video file, such as MP4, MOV or MKV"
        ) from error


_MATROSKA_HEADER, _MATROSKA_SEGMENT = b"\x1a\x45\xdf\xa3", b"\x18\x53\x80\x67"
_GIF_TRAILER = b"\x00;"
_OGG_HEADER_BYTES = 27


def _check_whole(path: Path, container: InputContainer, track: VideoStream) -> None:
    """Refuse a file with fewer bytes than it declares, which FFmpeg would silently read short.

    The declared duration would not show this: FFmpeg shortens that of a cut AVI, Ogg, GIF or Y4M.
    """
    kind, declared = container.format.name.split(",")[0], 0
    with path.open("rb") as file:
        if kind == "mov":
            entries = (entry for stream in container.streams for entry in stream.index_entries)
            declared = max((entry.pos + entry.size for entry in entries), default=0)
        elif kind == "yuv4mpegpipe":
            declared = _y4m_size(file, track)
        elif kind == "gif":
            file.seek(max(0, path.stat().st_size - 16))
            if _GIF_TRAILER not in file.read():
                raise _damaged(path, "its end marker is missing")
        elif kind == "avi":
            declared = _riff_size(file)
        elif kind == "ogg":
            declared = _ogg_size(file)
        elif kind == "matroska":
            declared = _matroska_size(file)
            if file.read(4) == _MATROSKA_HEADER:
                raise InputError(f"{path} is several files end to end: join them in a video editor")
    if (size := path.stat().st_size) < declared:
        raise _damaged(path, f"it has {size:,} of at least {declared:,} bytes")


def _read_ebml_number(file: BinaryIO) -> bytes:
    first = file.read(1)
    return first and first + file.read(8 - first[0].bit_length())


def _matroska_size(file: BinaryIO) -> int:
    while (element := _read_ebml_number(file)) and (length := _read_ebml_number(file)):
        unknown = (1 << 7 * len(length)) - 1
        # Live recordings leave the sizes of their outer elements unknown: step inside those.
        if (size := int.from_bytes(length) & unknown) != unknown:
            file.seek(size, SEEK_CUR)
            if element == _MATROSKA_SEGMENT:
                break
    return file.tell()


def _riff_size(file: BinaryIO) -> int:
    end = 0
    while (header := file.read(8))[:4] == b"RIFF" and header[4:] != b"\xff" * 4:
        end = file.seek(int.from_bytes(header[4:], "little"), SEEK_CUR)
    return end


def _ogg_size(file: BinaryIO) -> int:
    end = 0
    while (header := file.read(_OGG_HEADER_BYTES)).startswith(b"OggS"):
        end += _OGG_HEADER_BYTES + header[-1] + sum(file.read(header[-1]))
        file.seek(end)
    return end


def _y4m_size(file: BinaryIO, track: VideoStream) -> int:
    """The file's size, rounded up to a whole number of frames."""
    file.readline()
    start = file.tell()
    planes = track.format.components
    stride = len(file.readline()) + sum(p.width * p.height * -(-p.bits // 8) for p in planes)
    size = file.seek(0, SEEK_END)
    return size + (start - size) % stride


_HEADER = struct.Struct(">I4s")
# Bytes of fixed fields from the start of the sample descriptions to the first one's children.
_DESCRIPTION_FIELDS = 8 + _HEADER.size + 78
_APERTURE = struct.Struct(">IIIIiIiI")
"""Four fractions: the width, the height, and the centre's offset across and down."""

Box = tuple[int, int, int, int]
"""A part of a frame: its left, top, width and height."""


def _read_aperture(path: Path, track: int, width: int, height: int) -> Box | None:
    """The part of an MP4 or MOV track's frames that players show. PyAV does not expose it."""
    with path.open("rb") as file:
        box = _child(_child(file, b"moov"), b"trak", skip=track)
    for kind in (b"mdia", b"minf", b"stbl", b"stsd"):
        box = _child(box, kind)
    box.seek(_DESCRIPTION_FIELDS)
    body = _child(box, b"clap").read(_APERTURE.size)
    if len(body) < _APERTURE.size or 0 in (fields := _APERTURE.unpack(body))[1::2]:
        return None
    across, down, right, below = (fields[index] / fields[index + 1] for index in (0, 2, 4, 6))
    left, top = int((width - across) / 2 + right), int((height - down) / 2 + below)
    across, down = round(across), round(down)
    inside = 0 <= left < left + across <= width and 0 <= top < top + down <= height
    return (left, top, across, down) if inside else None


def _child(parent: BinaryIO, kind: bytes, skip: int = 0) -> BinaryIO:
    """The body of the next box of a kind, after `skip` of them. It is empty if there is none."""
    start = parent.tell()
    while len(header := parent.read(_HEADER.size)) == _HEADER.size:
        size, found = _HEADER.unpack(header)
        end = start + (int.from_bytes(parent.read(8)) if size == 1 else size)
        if end < parent.tell():
            break
        if found == kind and (skip := skip - 1) < 0:
            return BytesIO(parent.read(end - parent.tell()))
        start = parent.seek(end)
    return BytesIO()


def _displayed(
    path: Path,
    frame: VideoFrame,
    converter: Converter,
    aperture: Box | None,
    aspect: Fraction | None,
) -> Pixels:
    """A frame as a player shows it: cropped, in square pixels, and upright."""
    pixels = converter.to_rgb(frame)
    if frame.format.has_palette or any(each.is_alpha for each in frame.format.components):
        pixels = np.dstack([pixels, frame.to_ndarray(format="rgba")[..., 3]])
    left, top, width, height = aperture or (0, 0, frame.width, frame.height)
    pixels = pixels[top : top + height, left : left + width]
    if (stretched := max(1, round(width * (aspect or 1)))) != width:
        check_size(path, stretched, height)
        pixels = np.array(Image.fromarray(pixels).resize((stretched, height)))
    # `frame.rotation` cannot tell a mirror image from a half turn.
    matrix = frame.side_data.get("DISPLAYMATRIX")
    across, b, _, c, down = struct.unpack_from("5i", bytes(matrix)) if matrix else (1, 0, 0, 0, 1)
    if abs(b) > abs(across):
        pixels, across, down = pixels.transpose(1, 0, 2), c, b
    return pixels[:: -1 if down < 0 else 1, :: -1 if across < 0 else 1]


_PICTURES = Disposition.attached_pic | Disposition.timed_thumbnails | Disposition.still_image
_INDEXED_FORMATS = ("mov", "matroska")
_ONE_FRAME_A_PACKET = {"av1", "ffv1", "h264", "hevc", "mjpeg", "png", "prores", "vp9"}
_UNKNOWN_OR_PROGRESSIVE = (0, 1)
# Decoders count their own padding against this limit.
_DECODER_LIMIT = {"max_pixels": str(MAX_PIXELS + MAX_PIXELS // 20)}
# FFmpeg's own decoders would drop WebM's alpha, and so show what it hides.
_WEBM_DECODERS = {"vp8": "libvpx", "vp9": "libvpx-vp9"}


@dataclass(frozen=True, kw_only=True)
class VideoClip(Clip):
    """The video track that a player shows."""

    stored_size: tuple[int, int]
    aperture: Box | None
    aspect: Fraction | None

    def _decode(self, start: int) -> Generator[Pixels, None, None]:
        converter, decoded = Converter(), 0
        with _opened(self.path) as (container, track):
            for decoded, frame in enumerate(_frames(self.path, container, track), 1):
                if decoded > self.count:
                    raise _damaged(self.path, f"it holds more than its {self.count} frames")
                if decoded > start:
                    yield self._fitted(frame, converter, track)
        if decoded < self.count:
            raise _damaged(self.path, f"only {decoded} of its {self.count} frames decode")

    def _fitted(self, frame: VideoFrame, converter: Converter, track: VideoStream) -> Pixels:
        """The frame as displayed. After a change of size, it lies between black bars."""
        framing = self.aperture, self.aspect
        if (frame.width, frame.height) != self.stored_size:
            framing = None, track.codec_context.sample_aspect_ratio
        pixels = _displayed(self.path, frame, converter, *framing)
        if pixels.shape[:2] == (self.height, self.width):
            return pixels
        return np.array(ImageOps.pad(Image.fromarray(pixels), (self.width, self.height)))


def open_video(path: Path) -> VideoClip:
    """Check a video, and count and time its frames."""
    with _opened(path) as (container, track):
        _check_whole(path, container, track)
        first = next(_frames(path, container, track), None)
        if first is None:
            raise _damaged(path, "no frame decodes")
        stored_size, aspect = (first.width, first.height), track.sample_aspect_ratio
        matrix = assumed_matrix(*stored_size) if is_untagged(first) else None
        is_mov = container.format.name.startswith("mov")
        aperture = _read_aperture(path, track.index, *stored_size) if is_mov else None
        height, width, channels = _displayed(path, first, Converter(), aperture, aspect).shape
        # Packets come in decoding order, which is no sign of a break.
        spans = sorted(_spans_from_packets(path) or ()) or _spans_from_frames(path)
        sounds = container.streams.audio
        # QuickTime's keys have a long prefix, and call the artist an author.
        tags = {
            key.lower().rpartition(".")[2].replace("author", "artist"): text
            for key, text in container.metadata.items()
        }
        extras = {
            "subtitles": bool(container.streams.subtitles),
            "other video tracks": len(_moving_tracks(container)) > 1,
            "sound that has no decoder": not all(sound.codec_context for sound in sounds),
        }
        return VideoClip(
            path=path,
            width=width,
            height=height,
            count=len(spans),
            is_hdr=first.color_trc in HDR_TRANSFERS,
            has_alpha=channels == 4,
            has_sound=bool(sounds),
            assumed_matrix=matrix,
            left_out=tuple(words for words, present in extras.items() if present),
            credits={name: tags[name] for name in ("artist", "copyright") if name in tags},
            timing=_timing(path, spans, track, _is_stream(container)),
            stored_size=stored_size,
            aperture=aperture,
            aspect=aspect,
        )


@contextmanager
def _opened(path: Path) -> Iterator[tuple[InputContainer, VideoStream]]:
    with open_container(path) as container:
        if not (tracks := _moving_tracks(container)):
            raise InputError(f"{path} has no video track: name a video or an image")
        track = max(tracks, key=lambda track: Disposition.default in track.disposition)
        if not (decoder := track.codec_context):
            raise InputError(f"{path} uses a video codec with no decoder: export it as H.264")
        check_size(path, decoder.width, decoder.height)
        check_count(path, track.frames)
        decoder.options = dict(_DECODER_LIMIT)
        try:
            yield container, track
        except av.FFmpegError as error:
            raise _damaged(path, str(error.strerror)) from error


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
    with open_container(path) as container:
        sounds = container.streams.audio
        packets = container.demux(sounds) if is_stream and sounds else ()
        heard = sorted(float(p.pts * p.time_base) for p in packets if p.pts is not None)
    return time_frames(spans, tick, rate, heard if is_stream else None)


def _frames(path: Path, container: InputContainer, track: VideoStream) -> Iterator[VideoFrame]:
    decoder = track.codec_context
    tags = {key.lower(): value for key, value in track.metadata.items()}
    if tags.get("alpha_mode") == "1" and (name := _WEBM_DECODERS.get(decoder.name)):
        decoder = cast(VideoCodecContext, CodecContext.create(name, "r"))
        decoder.options = dict(_DECODER_LIMIT)
    for packet in container.demux(track):
        # Where two streams are joined, a packet is flagged for its counter alone.
        if packet.is_corrupt and not _is_stream(container):
            raise _damaged(path, "a frame is incomplete")
        for frame in decoder.decode(packet):
            if frame.is_corrupt:
                raise _damaged(path, "a frame does not decode")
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
