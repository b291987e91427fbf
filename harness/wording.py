"""Phrases and units that messages and reports share."""

from collections.abc import Sequence

GIGABYTE = 10**9


def counted(count: int, noun: str, plural: str = "") -> str:
    return f"{count:,} {noun if count == 1 else plural or noun + 's'}"


def describe_shape(shape: Sequence[int]) -> str:
    """Of a clip whose shape starts (T, H, W)."""
    count, height, width = shape[:3]
    return f"{counted(count, 'frame')} of {width}×{height}"
