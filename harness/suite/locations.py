"""Where the built-in suites lie, and how suites and records name a clip."""

from importlib.resources import files
from pathlib import Path

from uvcg.harness.suite.davis import masks_folder, sequence_path, sequences_folder
from uvcg.harness.util.errors import InputError, suggest
from uvcg.harness.util.wording import public_path

_FOLDER = Path(str(files("uvcg.suites"))).resolve()


def builtin_suites() -> dict[str, Path]:
    """The file of each suite that ships with the package, by name."""
    return {path.stem: path for path in sorted(_FOLDER.glob("*.toml"), key=lambda path: path.stem)}


def bundled_footage() -> list[Path]:
    """The clips that ship with the package."""
    return sorted((_FOLDER / "footage").glob("*.mp4"))


def locate(source: str | Path, folder: Path) -> Path:
    """The path of `davis:NAME`, `davis-mask:NAME`, `bundled:NAME` or a path within `folder`."""
    scheme, colon, name = str(source).partition(":")
    match scheme + colon:
        case "davis:":
            return sequence_path(name)
        case "davis-mask:":
            return masks_folder() / sequence_path(name).name
        case "bundled:":
            bundled = {path.stem: path for path in bundled_footage()}
            if name not in bundled:
                raise InputError(f"no bundled clip is called '{name}': {suggest(name, bundled)}")
            return bundled[name]
    return (folder / Path(source).expanduser()).absolute()


def source_of(path: Path, folder: Path) -> str:
    """The name under which `locate` finds a clip, or only its file's name if it lies elsewhere."""
    if path in bundled_footage():
        return f"bundled:{path.stem}"
    if is_davis(path):
        return f"{'davis' if path.parent == sequences_folder() else 'davis-mask'}:{path.name}"
    return public_path(path, folder)


def is_davis(path: Path) -> bool:
    """Whether `uvcg davis` is what installs this clip."""
    return path.parent in (sequences_folder(), masks_folder())
