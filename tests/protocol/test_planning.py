"""What the plan refuses, cuts, reads and fetches before any cell runs."""

import subprocess
import sys

import numpy as np
import pytest
from PIL import Image
from rich.console import Console

from support.plugins import Drift
from support.vae import build_tiny_vae
from uvcg.harness.cli import fetching as planning
from uvcg.harness.models.checkpoint import Checkpoint
from uvcg.harness.store.environment import hardware
from uvcg.harness.store.records import Cost, EncoderInfo
from uvcg.harness.suite import cells as plan
from uvcg.harness.suite import davis
from uvcg.harness.suite.cells import plan_cells
from uvcg.harness.suite.dry_run import outline
from uvcg.harness.suite.load import load_suite
from uvcg.harness.util.errors import InputError

MASKED = """
import uvcg

class Fill(uvcg.Editor):
    needs_mask = True

    def edit(self, prepared, prompt, seed):
        return prepared
"""


def test_a_huge_grid_is_refused_with_its_count_before_anything_is_read():
    values = {"sweep": list(range(1, 1001))}
    settings = {
        "protectors": [{"name": "uvcg", "steps": values, "step_size": values}],
        "countermeasures": [{"chain": [{"name": "blur", "sigma": values}, "h264"]}],
        "clips": [{"path": "absent.mp4"}],
    }
    with pytest.raises(InputError, match="has 1,000,000,000 cells, and the limit is 100,000"):
        plan_cells(load_suite("quick", settings=settings))


def test_planning_shows_its_progress(workspace, monkeypatch):
    shown = []
    monkeypatch.setattr(plan.ProgressBar, "update", lambda _, *state: shown.append(state))
    cells = plan_cells(load_suite("suite.toml"), console=Console())
    assert shown[-1] == (len(cells), "planning cells")


@pytest.mark.parametrize(("cap", "lengths"), [(1, [1, 1]), (3, [2, 3]), (9, [2, 3])])
def test_setting_frames_caps_clips_and_never_lengthens_one(workspace, cap, lengths):
    workspace.edit_file("suite.toml", 'name = "mine"', "frames = 3")
    workspace.edit_file("suite.toml", 'path = "one.mkv"', 'path = "one.mkv"\nframes = 2')
    cells = plan_cells(load_suite("suite.toml", settings={"frames": cap, "protectors": ["noise"]}))
    assert [cell.protection.footage.info.frames for cell in cells] == lengths


@pytest.mark.parametrize("whole_workload", [False, True])
@pytest.mark.parametrize(
    ("settings", "reduced_by"),
    [
        ({"uvcg.steps": 300, "frames": 9}, []),
        ({"size": 16}, ["size"]),
        ({"frames": 2, "uvcg.steps": 199}, ["frames", "steps"]),
        ({"size": 16, "budget": {"seconds": 5, "memory_bytes": 5}}, []),
    ],
)
def test_a_reduced_workload_gets_no_verdict(
    workspace, tiny_vae, settings, reduced_by, whole_workload
):
    (workspace.path / "small.toml").write_text(
        'extends = "budget"\nsize = 32\n[[clips]]\npath = "one.mkv"\ntarget = "two.mkv"'
    )
    suite = load_suite("small.toml", settings={"uvcg.model": tiny_vae} | settings)
    (cell,) = plan_cells(suite, whole_workload)
    unknown = dict.fromkeys(("gpu_seconds", "gradient_evaluations", "peak_allocated_bytes"))
    ones = dict.fromkeys(("protect_seconds", "peak_memory_bytes", "baseline_memory_bytes"), 1)
    verdict = cell.verdict(Cost(hardware=hardware(), step_seconds=1, **unknown, **ones))
    assert verdict.reduced_by == reduced_by
    has_time = verdict.within_time if whole_workload else verdict.projected_seconds
    assert bool(has_time) == bool(verdict.within_memory) == (not reduced_by)


@pytest.fixture
def masked(workspace):
    """Plans the suite for an editor that needs a mask, which only its first clip has."""
    (workspace.path / "fill.py").write_text(MASKED)
    workspace.edit_file("suite.toml", 'path = "one.mkv"', 'path = "one.mkv"\nmask = "davis-mask:a"')

    def planned(*frames):
        (folder := davis.masks_folder() / "a").mkdir(parents=True)
        for number, indices in enumerate(frames):
            picture = Image.fromarray(indices.astype(np.uint8))
            picture.putpalette([0, 0, 0, 128, 0, 0, 64, 0, 0])
            picture.save(folder / f"{number:05}.png")
        settings = {"editors": ["fill.py:Fill"], "protectors": ["noise"], "size": 16}
        return plan_cells(load_suite("suite.toml", settings=settings))

    return planned


@pytest.mark.parametrize("count", [1, 4, 6])
def test_a_mask_is_cut_as_its_clip_is(masked, count):
    objects = np.zeros((64, 64))
    objects[:32, :16], objects[32:, :16] = 1, 2
    one, two = masked(*[objects] * count)
    expected = np.zeros((4, 16, 16, 3), np.uint8)
    expected[:, :, :4] = 255
    assert np.array_equal(one.protection.footage.mask(), expected)
    assert one.protection.footage.info.mask_source == "davis-mask:a"
    assert one.tailored_editor.skip_reason is None
    assert "mask" in two.tailored_editor.skip_reason


@pytest.mark.parametrize(
    ("frames", "complaint"),
    [
        ([np.ones((32, 32))] * 2, "has 2 frames"),
        ([np.ones((32, 48))], "same proportions"),
        ([np.zeros((32, 32))], "black all over"),
    ],
)
def test_a_mask_that_cannot_be_the_clips_is_refused(masked, frames, complaint):
    with pytest.raises(InputError, match=complaint):
        masked(*frames)


def test_a_mask_that_no_editor_reads_need_not_be_there(masked):
    assert plan_cells(load_suite("suite.toml"))[0].protection.footage.mask() is None


@pytest.fixture
def hub(monkeypatch):
    """Stands for a hub on which every checkpoint takes 2 GB. It lists what was fetched."""
    fetched = []
    monkeypatch.setattr(Checkpoint, "find", lambda self: self.name in fetched or None)
    monkeypatch.setattr(Checkpoint, "download_bytes", lambda self: 2 * 10**9)
    monkeypatch.setattr(Checkpoint, "fetch", lambda self: fetched.append(self.name))
    return fetched


def test_a_dry_run_gives_sizes_and_an_estimate_for_this_machine(workspace, hub):
    settings = {"protectors": ["uvcg"], "uvcg.model": "sd-1.5", "editors": ["sdedit"]}
    found = outline(load_suite("suite.toml", settings=settings | {"sdedit.model": "sd-1.5"}))
    assert found.plan["downloads"] == "2.0 GB of weights"
    assert f"here ({hardware().name}" in found.plan["estimate"]
    assert not hub


def test_fetch_downloads_what_is_missing_once(workspace, hub, capsys):
    for _ in range(2):
        planning.fetch("suite.toml", settings=['metrics=["latent-shift"]'])
    assert hub == ["sd-vae"]
    assert capsys.readouterr().out.count("sd-vae-ft-mse (2.0 GB)") == 1


@pytest.mark.parametrize("arguments", [["cache"], ["list"], ["list", "uvcg"]])
def test_commands_that_need_no_model_do_not_import_torch(arguments):
    script = (
        "import sys; from uvcg.harness.cli.main import app; "
        f"app({arguments}, standalone_mode=False); sys.exit('torch' in sys.modules)"
    )
    subprocess.run([sys.executable, "-c", script], check=True, capture_output=True)


@pytest.mark.parametrize(("seed", "is_shared"), [(0, True), (1, False)])
def test_an_encoder_that_a_protector_trained_on_is_not_unseen(workspace, tiny_vae, seed, is_shared):
    class Trained(Drift):
        def trained_against(self):
            return ["nobody/absent-vae", tiny_vae]

    build_tiny_vae(seed=seed).save_pretrained("victim")
    editors = [{"name": "reconstruct", "model": "victim"}]
    suite = load_suite("suite.toml", settings={"protectors": [Trained()], "editors": editors})
    record = plan_cells(suite)[0].describe()
    assert record["shares_encoder"] is is_shared
    assert record["protector"].trained_against[0] == EncoderInfo(name="nobody/absent-vae")
