"""The suites and footage that ship with the package."""

from importlib.resources import files
from pathlib import Path

_FOLDER = Path(str(files("uvcg.suites"))).resolve()


def builtin_suites() -> dict[str, Path]:
    return {path.stem: path for path in sorted(_FOLDER.glob("*.toml"), key=lambda path: path.stem)}


def bundled_footage() -> list[Path]:
    return sorted((_FOLDER / "footage").glob("*.mp4"))
