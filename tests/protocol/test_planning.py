"""What a run reads and fetches before any cell runs."""

import errno
from types import SimpleNamespace

import numpy as np
import pytest
from PIL import Image

import uvcg
from uvcg.harness.util.files import data_folder
from uvcg.harness.util.frames import pixel_digest

pytestmark = pytest.mark.usefixtures("no_reports")

MASKED = 'editors=["plugins.py:Blacken"]', 'protectors=["noise"]', "size=16"


@pytest.fixture
def write_mask(workspace):
    """Gives the suite's first clip a mask of these frames, with a colour for each object."""
    workspace.edit_file("suite.toml", 'path = "one.mkv"', 'path = "one.mkv"\nmask = "davis-mask:a"')

    def write(*frames):
        (folder := data_folder() / "DAVIS/Annotations/480p/a").mkdir(parents=True)
        for number, indices in enumerate(frames):
            picture = Image.fromarray(indices.astype(np.uint8))
            picture.putpalette([0, 0, 0, 128, 0, 0, 64, 0, 0])
            picture.save(folder / f"{number:05}.png")

    return write


@pytest.mark.parametrize("count", [1, 6])
def test_a_mask_is_cut_as_its_clip_is(workspace, write_mask, count):
    objects = np.zeros((64, 64))
    objects[:32, :16], objects[32:, :16] = 1, 2
    write_mask(*[objects] * count)
    assert workspace.run(*MASKED) == 0
    one, two = sorted(workspace.records(), key=lambda record: record.clip.name)
    expected = np.zeros((4, 16, 16, 3), np.uint8)
    expected[:, :, :4] = 255
    assert (one.clip.mask_source, one.clip.mask_sha256) == ("davis-mask:a", pixel_digest(expected))
    assert (one.status, two.status, "mask" in two.reason) == ("ok", "skipped", True)


@pytest.mark.parametrize(
    ("frames", "complaint"),
    [
        ([np.ones((32, 32))] * 2, "has 2 frames"),
        ([np.ones((32, 48))], "same proportions"),
        ([np.zeros((32, 32))], "black all over"),
    ],
)
def test_a_mask_that_cannot_be_the_clips_is_refused(workspace, write_mask, frames, complaint):
    write_mask(*frames)
    assert (workspace.run(*MASKED), complaint in workspace.stderr) == (2, True)


def test_an_unread_mask_need_not_exist_and_an_auto_target_is_another_clip(workspace, write_mask):
    workspace.edit_file("suite.toml", 'target = "two.mkv"', 'target = "auto"')
    assert workspace.run('only=["one"]', 'protectors=["noise"]') == 0
    (clip,) = (record.clip for record in workspace.records())
    assert (clip.mask_source, clip.target) == (None, "two")


@pytest.fixture
def hub(monkeypatch):
    """Stands for a hub on which every checkpoint takes 2 GB. It lists what was fetched."""
    fetched = []
    monkeypatch.setattr(uvcg.Checkpoint, "find", lambda self: self.name in fetched or None)
    monkeypatch.setattr(uvcg.Checkpoint, "download_bytes", lambda self: 2 * 10**9)
    monkeypatch.setattr(uvcg.Checkpoint, "fetch", lambda self: fetched.append(self.name))
    return fetched


def test_a_dry_run_counts_a_models_files_once_and_downloads_nothing(workspace, hub):
    methods = (
        'protectors=["uvcg"]',
        'editors=["sdedit"]',
        "uvcg.model=sd-1.5",
        "sdedit.model=sd-1.5",
    )
    assert workspace.run(*methods, options=["--dry-run"]) == 0
    assert ("2.0 GB of disk for new weights" in workspace.stdout, hub) == (True, [])


def test_fetch_downloads_what_is_missing_once(workspace, hub):
    for _ in range(2):
        assert workspace.uvcg("fetch", "suite.toml", "--set", 'metrics=["latent-shift"]') == 0
    assert hub == ["sd-vae"]


def test_a_run_that_cannot_fit_is_refused_before_any_download(workspace, hub, monkeypatch):
    def refusal(*settings, free, memory):
        monkeypatch.setattr("shutil.disk_usage", lambda _: SimpleNamespace(free=free * 10**9))
        monkeypatch.setattr("psutil.virtual_memory", lambda: SimpleNamespace(total=memory * 10**9))
        assert (workspace.run(*settings), hub) == (2, [])
        return workspace.stderr.splitlines()[-1]

    wan = 'editors=["wan-video"]'
    assert "2.0 GB of disk for new weights" in refusal(wan, free=1, memory=64)
    # In float32, as a CPU runs it.
    assert "28.9 GB of memory for the weights of wan-video" in refusal(wan, free=99, memory=16)
    # Two clips of four frames, each protected twice and edited once.
    assert "1.2 GB of disk for the cache" in refusal("size=4096", free=1, memory=64)


@pytest.mark.parametrize(
    "error",
    [OSError(errno.ENOSPC, "full"), RuntimeError("I/O: No space left on device (os error 28)")],
)
def test_a_disk_that_fills_during_a_download_is_called_full(workspace, monkeypatch, error):
    def download(*_, **__):
        raise error

    monkeypatch.setattr(uvcg.Checkpoint, "find", lambda _: None)
    monkeypatch.setattr(uvcg.Checkpoint, "_published", lambda _: {"config.json": 1})
    monkeypatch.setattr("uvcg.harness.models.checkpoint.snapshot_download", download)
    assert workspace.uvcg("fetch", "suite.toml", "--set", 'metrics=["latent-shift"]') == 1
    assert "the disk is full" in workspace.stderr
