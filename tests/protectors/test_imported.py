import numpy as np
import pytest

from support.clips import pan
from uvcg.harness.media.write import write_clip

SETTINGS = ('protectors=[{name="imported", path="theirs"}]', 'only=["one"]')


def brighter(levels, **shape):
    return np.minimum(pan(**shape).astype(int) + levels, 255).astype(np.uint8)


def test_frames_are_scored_at_unknown_cost_and_read_again_when_they_change(workspace):
    (workspace.path / "theirs").mkdir()
    psnr = []
    for levels in (15, 5):
        write_clip(workspace.path / "theirs" / "one", brighter(levels), overwrite=True)
        assert workspace.run(*SETTINGS) == 0
        (record,) = workspace.records()
        assert record.cost is None
        psnr.append(record.scores["psnr-visibility"])
    assert psnr == pytest.approx([24.6, 34.2], abs=0.2)


def test_a_clip_that_does_not_fit_fails_its_cell(workspace):
    misfits = {
        "loud/one.mkv": (brighter(18), "over budget by 3"),
        "long/one.mkv": (brighter(1, frames=5), "5 frames of 32×32, and the suite's clip has 4"),
        "wide/one.mkv": (
            brighter(1, width=40),
            "40×32, and the suite's clip has 4 frames of 32×32",
        ),
        "absent/other.mkv": (brighter(1), "one clip named one, and holds 0"),
    }
    for file, (pixels, _) in misfits.items():
        write_clip(workspace.path / file, pixels)
    folders = [file.partition("/")[0] for file in misfits]
    listed = ", ".join(f'{{name="imported", path="{folder}"}}' for folder in folders)
    assert workspace.run(f"protectors=[{listed}]", 'only=["one"]') == 1
    reasons = {r.protector.parameters["path"]: r.reason for r in workspace.records()}
    for folder, (_, reason) in zip(folders, misfits.values(), strict=True):
        assert reason in reasons[folder]
