"""Whether a video file has all the bytes that it declares. FFmpeg would read it short, silently.

Its declared duration is no substitute: FFmpeg shortens that of a cut AVI, Ogg, GIF or Y4M file.
"""

from collections.abc import Callable
from os import SEEK_CUR, SEEK_END
from pathlib import Path
from typing import BinaryIO

from av import VideoStream
from av.container import InputContainer

from uvcg.harness.media.container import damaged
from uvcg.harness.util.errors import InputError

_MATROSKA_HEADER, _MATROSKA_SEGMENT = b"\x1a\x45\xdf\xa3", b"\x18\x53\x80\x67"
_GIF_TRAILER = b"\x00;"
_OGG_HEADER_BYTES = 27


def check_whole(path: Path, container: InputContainer, track: VideoStream) -> None:
    """Refuse a file of which FFmpeg would read only a part."""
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
                raise damaged(path, "its end marker is missing")
        elif kind in _DECLARED_SIZE:
            declared = _DECLARED_SIZE[kind](file)
        if kind == "matroska" and file.read(4) == _MATROSKA_HEADER:
            raise InputError(f"{path} is several files end to end: join them in a video editor")
    if (size := path.stat().st_size) < declared:
        raise damaged(path, f"it has {size:,} of at least {declared:,} bytes")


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


_DECLARED_SIZE: dict[str, Callable[[BinaryIO], int]] = {
    "avi": _riff_size,
    "matroska": _matroska_size,
    "ogg": _ogg_size,
}
