import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from support.clips import pan
from support.records import make_record, write_folder
from support.workspace import UVCG
from uvcg.harness import registry
from uvcg.harness.media.write import write_clip

RUN = ["run", "suite.toml", "--out", "out"]
PROTECT = ["protect", "one.mkv", "-o", "out", "--protector"]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["run", "quik"], "did you mean 'quick'?"),
        (["run", "absent.toml"], "there is no suite file"),
        ([*RUN, "--protector", "uvgc"], "did you mean 'uvcg'?"),
        ([*RUN, "--protector", "plugins.py:Drfit"], "did you mean 'Drift'?"),
        ([*RUN, "--protector", "plugins.py:Invert"], "is not a protector"),
        ([*RUN, "--set", "epsilom=4"], "did you mean 'epsilon'?"),
        ([*RUN, "--set", "epsilon=0.06"], "such as 15 for 15/255"),
        ([*RUN, "--set", "epsilon=[4, 8]"], "sweep"),
        ([*RUN, "--set", "Drift.strenght=2"], "did you mean 'strength'?"),
        ([*RUN, "--set", "size"], "KEY=VALUE"),
        ([*RUN, "--set", "size=8"], "ssim needs frames of at least 11"),
        (
            [*RUN, "--set", 'clips=[{path="absent.mp4", prompts=["x"]}]'],
            "absent.mp4 does not exist",
        ),
        ([*RUN, "--set", 'clips=[{path="empty.mp4", prompts=["x"]}]'], "empty.mp4 is empty"),
        ([*RUN, "--set", 'clips=[{path="one.mkv"}]'], "needs a prompt"),
        (
            [*RUN, "--set", 'editors=[{name="reconstruct", model="sd-vea"}]'],
            "did you mean 'sd-vae'",
        ),
        ([*RUN, "--set", 'editors=[{name="reconstruct", model="no/such"}]'], "UVCG_MODEL_NO_SUCH"),
        ([*PROTECT, "noise", "--set", "epsilon=256"], "out of range"),
        ([*PROTECT, "uvcg", "--set", "model=models/sd--vae"], "no alias, hub id or folder"),
        ([*PROTECT, "noise", "--frames", "0"], "out of range"),
        ([*PROTECT, "uvcg", "--set", "steps=0"], "steps = 0"),
        ([*PROTECT, "uvcg", "--target", "absent.mp4"], "absent.mp4 does not exist"),
        (
            ["score", "one.mkv", "short.mkv", "--metric", "psnr"],
            "4 frames of 32×32 and short.mkv has 3",
        ),
        (["score", "one.mkv", "two.mkv", "--metric", "latent-pull"], "give --target"),
        (["score", "one.mkv", "two.mkv", "--metric", "scene-lost"], "use it in `uvcg run`"),
        (["status", "."], "not a result folder"),
    ],
)
def test_bad_input_gets_one_line_and_leaves_nothing(workspace, monkeypatch, arguments, message):
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    (workspace.path / "empty.mp4").touch()
    write_clip(workspace.path / "short.mkv", pan(frames=3))
    assert workspace.uvcg(*arguments) == 2
    (line,) = workspace.stderr.splitlines()
    assert message in line
    assert not (workspace.path / "out").exists()


def test_help_imports_no_heavy_library():
    script = """
import sys
from uvcg.harness.cli.main import app
for arguments in (["--help"], ["run", "--help"]):
    app(arguments, standalone_mode=False)
sys.exit(", ".join({"torch", "numpy", "matplotlib", "psutil", "av"} & set(sys.modules)) or 0)
"""
    result = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert (result.returncode, result.stderr) == (0, "")


def test_list_describes_every_method(workspace):
    assert workspace.uvcg("list", "--json") == 0
    listing = json.loads(workspace.stdout)
    for kind in registry.KINDS:
        assert list(listing[f"{kind}s"]) == registry.names(kind)
        assert all(listing[f"{kind}s"].values())
    assert workspace.uvcg("list", "uvcg") == 0
    assert "steps = 200" in workspace.stdout
    assert "so this descends" in workspace.stdout


def test_tables_are_printed_in_any_locale(tmp_path, monkeypatch):
    monkeypatch.setenv("PYTHONIOENCODING", "ascii")
    command = [UVCG, "report", write_folder(tmp_path, [make_record()])]
    assert "Cost ↓" in subprocess.check_output(command, encoding="utf-8")


@pytest.mark.parametrize("arguments", [["report", "results"], ["cache"]])
def test_a_closed_pipe_ends_a_command_quietly(workspace, monkeypatch, arguments):
    monkeypatch.setattr("uvcg.harness.report.exports.write_reports", lambda *_: None)
    write_folder(workspace.path / "results", [make_record()])
    reader, writer = os.pipe()
    os.close(reader)
    with os.fdopen(writer, "w") as pipe, monkeypatch.context() as patch:
        patch.setattr(sys, "stdout", pipe)
        patch.setattr(sys, "stderr", sys.stderr)  # The command wraps it as it gives up.
        assert (workspace.uvcg(*arguments), workspace.stderr) == (1, "")
        with Path(os.devnull).open("w") as nowhere:  # Closing would flush, and fail again.
            os.dup2(nowhere.fileno(), writer)


def test_score_prints_strict_json(workspace):
    metrics = ["--metric", "psnr", "ssim", "scene-kept"]
    assert workspace.uvcg("score", "one.mkv", "one.mkv", *metrics, "--json") == 0
    whole = pytest.approx(1, abs=1e-3)
    assert json.loads(workspace.stdout) == {"psnr": "Infinity", "ssim": 1, "scene-kept": whole}


def test_check_runs_the_contract_on_a_users_protector(workspace):
    assert workspace.uvcg("check", "plugins.py:Drift") == 0
    assert workspace.uvcg("check", "plugins.py:Faulty", "--set", "fault=loud") == 1
    assert "over budget" in workspace.stderr


def test_the_paper_suite_can_be_previewed_with_nothing_at_hand(workspace):
    assert workspace.uvcg("run", "paper", "--dry-run") == 0
    for expected in ("40 at 512×512", "tokenflow", "fatezero", "run `uvcg davis`"):
        assert expected in workspace.stdout
    assert not (workspace.path / "runs").exists()
