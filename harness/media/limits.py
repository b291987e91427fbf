"""How large a clip may be. Each limit is checked before the memory is asked for."""

from pathlib import Path

from uvcg.harness.util.errors import InputError

MAX_SIDE = 16_384
MAX_PIXELS = 80_000_000
MAX_FRAMES = 1_000_000
MAX_BYTES = 8 * 2**30
"""For a whole clip held at once. Streaming has no such limit."""


def check_size(path: Path, width: int, height: int) -> None:
    """Refuse frames that are too large."""
    if max(width, height) > MAX_SIDE or width * height > MAX_PIXELS:
        raise InputError(
            f"frames of {width}×{height} for {path} are over the limit of {MAX_SIDE} pixels a side "
            f"and {MAX_PIXELS // 10**6} megapixels: use smaller frames"
        )


def check_count(path: Path, count: int) -> None:
    """Refuse a clip that is too long."""
    if count > MAX_FRAMES:
        raise InputError(f"{path} is over the limit of {MAX_FRAMES:,} frames: cut it into parts")


def check_bytes(path: Path, needed: int) -> None:
    """Refuse to hold too large a clip in memory."""
    if needed > MAX_BYTES:
        raise InputError(
            f"{path} would take {needed / 2**30:.1f} GiB in memory, over the limit of "
            f"{MAX_BYTES // 2**30} GiB: ask for fewer frames or a smaller size"
        )
