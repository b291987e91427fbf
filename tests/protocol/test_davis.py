import hashlib
import io
import shutil
import threading
import zipfile
from dataclasses import replace
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler

import pytest

from uvcg.harness.cli.suite_commands import davis as command
from uvcg.harness.suite import locations as davis
from uvcg.harness.util.errors import InputError
from uvcg.harness.util.files import data_folder

FRAMES = {
    f"DAVIS/JPEGImages/480p/{name}/{index:05}.jpg": f"{name} {index}".encode()
    for name in ("bear", "car-turn")
    for index in range(3)
}
MASKS = {f"DAVIS/Annotations/480p/bear/{index:05}.png": b"mask" for index in range(3)}
FIRST_MASK_ONLY = {"DAVIS/Annotations/480p/car-turn/00000.png": b"mask"}
PICTURES = FRAMES | MASKS


def zipped(members):
    content = io.BytesIO()
    with zipfile.ZipFile(content, "w") as archive:
        for name, data in members.items():
            archive.writestr(name, data)
    return content.getvalue()


def stored():
    """Every file in the data folder but the lock."""
    files = (path for path in data_folder().rglob("*") if path.is_file() and path.name != ".lock")
    return {path.relative_to(data_folder()).as_posix(): path.read_bytes() for path in files}


@pytest.fixture(autouse=True)
def served(tmp_path, monkeypatch):
    """The file that a loopback server offers in place of the official archive."""
    content = zipped(PICTURES | FIRST_MASK_ONLY)
    (file := tmp_path / "davis.zip").write_bytes(content)
    handler = partial(SimpleHTTPRequestHandler, directory=tmp_path)
    with HTTPServer(("127.0.0.1", 0), handler) as server:
        url = f"http://127.0.0.1:{server.server_port}/{file.name}"
        archive = davis.Archive(url, len(content), hashlib.sha256(content).hexdigest(), 1)
        monkeypatch.setattr(davis, "ARCHIVE", archive)
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield file
        server.shutdown()


def test_a_sequence_has_a_path_before_it_is_installed():
    assert davis.sequence_path("camel") == data_folder() / "DAVIS/JPEGImages/480p/camel"
    assert not any(data_folder().iterdir())


@pytest.mark.parametrize("name", ["", ".", "..", "../camel", "/camel"])
def test_a_path_is_not_a_sequence_name(name):
    with pytest.raises(InputError, match="not a DAVIS sequence"):
        davis.sequence_path(name)


def test_a_download_keeps_the_frames_and_the_masks_that_cover_them(served):
    assert davis.install_davis(None, False, False) == {"bear": True, "car-turn": True}
    assert stored() == PICTURES


def test_the_command_downloads_once(served, capsys):
    command()
    served.unlink()
    command()
    assert "already" in capsys.readouterr().out
    assert stored() == PICTURES


def test_masks_are_added_to_frames_that_came_without(served):
    command()
    shutil.rmtree(davis.masks_folder())
    command()
    assert stored() == PICTURES


def test_a_wrong_checksum_installs_nothing(monkeypatch):
    monkeypatch.setattr(davis, "ARCHIVE", replace(davis.ARCHIVE, sha256="0" * 64))
    with pytest.raises(InputError, match="checksum"):
        command()
    assert stored() == {}


def test_a_failed_download_names_the_remedy(served):
    served.unlink()
    with pytest.raises(InputError, match=r"404.*--from"):
        command()
    assert stored() == {}


@pytest.mark.parametrize("level", ["", "DAVIS", "DAVIS/JPEGImages", "DAVIS/JPEGImages/480p"])
def test_a_folder_may_be_named_at_any_level(served, tmp_path, level):
    with zipfile.ZipFile(served) as archive:
        archive.extractall(tmp_path / "mine")
    command(tmp_path / "mine" / level)
    assert stored() == PICTURES


def test_an_archive_cannot_write_outside_its_folder(tmp_path, monkeypatch):
    monkeypatch.setenv("UVCG_DATA", str(tmp_path / "deep/down/data"))
    strays = [
        "../00000.jpg",
        f"{tmp_path}/00000.jpg",
        "DAVIS/JPEGImages/480p/../00000.jpg",
        "DAVIS/JPEGImages/480p/bear/../../../../../00000.jpg",
        "DAVIS/JPEGImages/480p/..\\..\\x/00000.jpg",
    ]
    (copy := tmp_path / "copy.zip").write_bytes(zipped(PICTURES | dict.fromkeys(strays, b"stray")))
    command(copy)
    assert stored() == PICTURES
    assert len(list(tmp_path.rglob("*.jpg"))) == len(FRAMES)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (None, "does not exist"),
        (b"text", "not a readable zip"),
        (zipped(FRAMES).replace(b"car-turn 2", b"car-turn X"), "not a readable zip"),
        (zipped({"notes.txt": b""}), "holds no JPEGImages"),
    ],
    ids=["absent", "no zip", "last frame damaged", "no frames"],
)
def test_a_bad_copy_installs_nothing(tmp_path, content, message):
    if content:
        (tmp_path / "copy.zip").write_bytes(content)
    with pytest.raises(InputError, match=message):
        command(tmp_path / "copy.zip")
    assert stored() == {}


def test_an_interruption_leaves_nothing(served, monkeypatch):
    def interrupt_at_the_masks(archive, name):
        assert davis.installed_sequences() == []
        if name in MASKS:
            raise KeyboardInterrupt
        return FRAMES[name]

    monkeypatch.setattr(zipfile.ZipFile, "read", interrupt_at_the_masks)
    with pytest.raises(KeyboardInterrupt):
        command(served)
    assert stored() == {}


def test_what_a_killed_run_left_is_not_installed(served):
    (left := davis.sequences_folder().with_name(".partial") / "half").mkdir(parents=True)
    (left / "00000.jpg").write_bytes(b"half")
    command(served)
    assert stored() == PICTURES


def test_sequences_that_are_there_are_replaced_only_by_force(served, capsys):
    davis.sequence_path("bear").mkdir(parents=True)
    (own := davis.sequence_path("bear") / "00000.jpg").write_bytes(b"mine")
    command(served)
    assert own.read_bytes() == b"mine"
    assert "Kept 1" in capsys.readouterr().out
    command(served, force=True)
    assert stored() == PICTURES


def test_a_data_folder_that_cannot_be_written_names_the_remedy(served, monkeypatch):
    monkeypatch.setenv("UVCG_DATA", str(served))
    with pytest.raises(InputError, match="set UVCG_DATA"):
        command(served)
