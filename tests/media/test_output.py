import resource
import signal
import subprocess
import sys

import numpy as np
import pytest

from uvcg.harness.media.clip import open_clip, read_clip
from uvcg.harness.media.write import check_output, open_writer, output_kind, write_clip

OUTPUTS = ["out.mkv", "out.mp4", "out"]


def contents(folder):
    return {path: path.is_file() and path.read_bytes() for path in folder.rglob("*")}


def test_kinds(tmp_path, refused):
    (tmp_path / "folder.mp4").mkdir()
    assert {*map(output_kind, ["a", "v1.2/", tmp_path / "folder.mp4"])} == {"folder"}
    assert [*map(output_kind, ["a.PNG", "a.jpeg", "a.MOV"])] == ["png", "jpg", "mov"]
    assert "extension" in refused(check_output, tmp_path / "a.avi", None, False)
    assert "one frame" in refused(check_output, tmp_path / "a.png", None, False, frames=2)


def test_the_input_is_never_the_output(tmp_path, pixels, refused):
    video, folder, links = tmp_path / "in.mkv", tmp_path / "frames", tmp_path / "links"
    write_clip(video, pixels[:2])
    write_clip(folder, pixels[:2])
    (tmp_path / "soft.mkv").symlink_to(video)
    (tmp_path / "hard.mkv").hardlink_to(video)
    (tmp_path / "alias").symlink_to(folder)
    links.mkdir()
    (links / "1.png").symlink_to(folder / "00000.png")
    for output, source in [
        ("in.mkv", video),
        ("soft.mkv", video),
        ("hard.mkv", video),
        (".", video),
        ("alias", folder),
        ("alias/deeper/out.mp4", folder),
        ("frames", folder / "00000.png"),
        ("frames", links),
    ]:
        assert "the input" in refused(check_output, tmp_path / output, source, True)
    assert "the input" in refused(write_clip, video, pixels[:1], open_clip(video), True)


@pytest.mark.parametrize("name", OUTPUTS)
def test_replacing_needs_permission_and_leaves_no_old_frames(tmp_path, pixels, refused, name):
    write_clip(tmp_path / name, pixels[:5])
    assert "--overwrite" in refused(write_clip, tmp_path / name, pixels[:2])
    write_clip(tmp_path / name, pixels[:2], overwrite=True)
    assert open_clip(tmp_path / name).count == 2
    assert list(tmp_path.iterdir()) == [tmp_path / name]


def test_replacing_a_folder_deletes_only_frames(tmp_path, pixels, refused):
    write_clip(folder := tmp_path / "out", pixels[:2])
    (folder / ".DS_Store").write_text("kept")
    write_clip(folder, pixels[:1], overwrite=True)
    assert (folder / ".DS_Store").read_text() == "kept"
    (folder / "holiday.png").write_text("kept")
    before = contents(tmp_path)
    assert "holiday.png" in refused(write_clip, folder, pixels[:2], overwrite=True)
    assert contents(tmp_path) == before


def test_places_that_cannot_be_written(tmp_path, refused, monkeypatch):
    (tmp_path / "file").touch()
    (tmp_path / "here").mkdir()
    monkeypatch.chdir(tmp_path / "here")
    assert "cannot be written" in refused(check_output, tmp_path / "file/a.mp4", None, True)
    assert "not a folder" in refused(check_output, f"{tmp_path}/file/", None, True)
    assert "in use" in refused(check_output, ".", None, True)
    check_output("new/deeper/a.mp4", None, False)
    assert not list((tmp_path / "here").iterdir())


@pytest.mark.parametrize("name", OUTPUTS)
def test_interruption_leaves_the_old_output(tmp_path, pixels, name):
    def interrupted():
        with open_writer(tmp_path / name, overwrite=True) as writer:
            writer.write(pixels[5])
            raise KeyboardInterrupt

    write_clip(tmp_path / name, pixels[:2])
    before = contents(tmp_path)
    with pytest.raises(KeyboardInterrupt):
        interrupted()
    assert contents(tmp_path) == before


@pytest.mark.parametrize("name", OUTPUTS)
def test_a_full_disk_is_reported_and_leaves_nothing(tmp_path, pixels, refused, name):
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (2000, limits[1]))
    try:
        message = refused(write_clip, tmp_path / name, np.tile(pixels, (1, 4, 4, 1)))
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert "File too large" in message
    assert not contents(tmp_path)


def test_a_killed_writer_leaves_only_a_hidden_partial(tmp_path):
    program = """if True:
        import os, signal, numpy
        from uvcg.harness.media.write import open_writer
        with open_writer("a.mkv") as video, open_writer("b/") as folder:
            for writer in [video, folder] * 3:
                writer.write(numpy.zeros((8, 8, 3), "uint8"))
            os.kill(os.getpid(), signal.SIGKILL)
    """
    assert (
        subprocess.run([sys.executable, "-c", program], cwd=tmp_path).returncode == -signal.SIGKILL
    )
    assert [path.suffix for path in tmp_path.glob(".*")] == [".partial"] * 2
    assert len(list(tmp_path.iterdir())) == 2


def test_an_output_that_appears_meanwhile_is_kept(tmp_path, pixels, refused):
    def overtaken():
        with open_writer(tmp_path / "a.mkv") as writer:
            writer.write(pixels[0])
            (tmp_path / "a.mkv").write_text("theirs")

    assert "--overwrite" in refused(overtaken)
    assert contents(tmp_path) == {tmp_path / "a.mkv": b"theirs"}


def test_wrong_frames_write_nothing(tmp_path, pixels, refused):
    for frames in ([], [pixels[0], pixels[1, :9]], pixels / 255):
        with pytest.raises(ValueError, match="frame"):
            write_clip(tmp_path / "a.mkv", frames)
    assert "one frame" in refused(write_clip, tmp_path / "a.png", pixels)
    assert not contents(tmp_path)


def test_a_linked_output_is_written_through(tmp_path, pixels):
    (tmp_path / "link.mkv").symlink_to(tmp_path / "real.mkv")
    write_clip(tmp_path / "link.mkv", pixels)
    assert np.array_equal(read_clip(tmp_path / "real.mkv"), pixels)
