"""Opening a video file so that it can name no other file or address, and is known to be whole."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

import av
from av.container import InputContainer

from uvcg.harness.errors import InputError

# Self-contained formats only: playlists, manifests and concat scripts make FFmpeg open what they
# name. The sound formats are here to be refused for the right reason.
_VIDEO_FORMATS = "asf,avi,dv,flv,gif,h264,hevc,ivf,matroska,mov,mpeg,mpegts,mxf,ogg,yuv4mpegpipe"
_OPTIONS = {"format_whitelist": f"{_VIDEO_FORMATS},aac,flac,mp3,wav", "protocol_whitelist": "file"}
_MATROSKA_SEGMENT = b"\x18\x53\x80\x67"


def damaged(path: Path, evidence: str) -> InputError:
    return InputError(f"{path} is cut short or damaged ({evidence}): copy or export it again")


def open_container(path: Path, options: dict[str, str] | None = None) -> InputContainer:
    try:
        return av.open(
            str(path), options=options, container_options=_OPTIONS, metadata_errors="replace"
        )
    except PermissionError:
        raise
    except av.FFmpegError as error:
        raise InputError(
            f"{path} is cut short, or is no video ({error.strerror}): "
            f"name a whole video file, such as MP4, MOV or MKV"
        ) from error


@contextmanager
def reporting_damage(path: Path) -> Iterator[None]:
    try:
        yield
    except av.FFmpegError as error:
        raise damaged(path, str(error.strerror)) from error


def check_whole(path: Path, container: InputContainer) -> None:
    """Refuse a file with fewer bytes than it declares. FFmpeg would read it short, silently."""
    kind = container.format.name.split(",")[0]
    declared = 0
    if kind == "mov":
        entries = (entry for stream in container.streams for entry in stream.index_entries)
        declared = max((entry.pos + entry.size for entry in entries), default=0)
    elif kind in ("matroska", "avi"):
        with path.open("rb") as file:
            declared = _matroska_size(file) if kind == "matroska" else _riff_size(file)
    if (size := path.stat().st_size) < declared:
        raise damaged(path, f"it has {size:,} of {declared:,} bytes")


def _matroska_size(file: BinaryIO) -> int:
    head = file.read(1024)
    before, found, rest = head.partition(_MATROSKA_SEGMENT)
    if not rest:
        return 0
    width = 9 - rest[0].bit_length()
    unknown = (1 << 7 * width) - 1  # Live recordings, such as a browser's, declare no size.
    size = int.from_bytes(rest[:width]) & unknown
    return 0 if size == unknown else len(before) + len(found) + width + size


def _riff_size(file: BinaryIO) -> int:
    end = 0
    while (header := file.read(8))[:4] == b"RIFF" and header[4:] != b"\xff" * 4:
        end = file.seek(int.from_bytes(header[4:], "little"), 1)
    return end
