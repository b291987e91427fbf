"""Opening a video file so that it can name no other file or address."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import av
from av.container import InputContainer

from uvcg.harness.util.errors import InputError

# Self-contained formats only: playlists, manifests and concat scripts make FFmpeg open what they
# name. The sound formats are here to be refused for the right reason.
_VIDEO_FORMATS = "asf,avi,dv,flv,gif,h264,hevc,ivf,matroska,mov,mpeg,mpegts,mxf,ogg,yuv4mpegpipe"
_OPTIONS = {"format_whitelist": f"{_VIDEO_FORMATS},aac,flac,mp3,wav", "protocol_whitelist": "file"}


def damaged(path: Path, evidence: str) -> InputError:
    """The error for a file that cannot be read whole."""
    return InputError(f"{path} is cut short or damaged ({evidence}): copy or export it again")


def open_container(path: Path, options: dict[str, str] | None = None) -> InputContainer:
    """Open a self-contained file for reading. `options` go to its decoders."""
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
    """Turn FFmpeg's errors into one that names the file."""
    try:
        yield
    except av.FFmpegError as error:
        raise damaged(path, str(error.strerror)) from error
