import csv
import json
import os
import shutil
import socket
import subprocess
from collections import Counter
from pathlib import Path

import pytest

import uvcg
from support.clips import pan
from support.plugins import Drift
from support.vae import build_tiny_vae
from uvcg.harness.media.write import write_clip
from uvcg.harness.store.environment import describe_checkout


def cached_files():
    return [path for path in Path(os.environ["UVCG_CACHE"], "stages").rglob("*") if path.is_file()]


def kinds(events):
    return Counter(event.split()[0] for event in events)


def test_a_run_records_each_cell_and_ranks_them(workspace, tiny_vae):
    assert (
        workspace.run(
            'protectors=["none", "noise", {name="uvcg", steps=3}]',
            'editors=["reconstruct"]',
            'countermeasures=["none", {chain=["resize", "h264"]}]',
            'metrics=["psnr", "latent-pull"]',
            f"uvcg.model={tiny_vae}",
            f"reconstruct.model={tiny_vae}",
        )
        == 0
    )
    assert len(workspace.records()) == 12
    with (workspace.path / "out" / "leaderboard.csv").open(encoding="utf-8-sig") as file:
        rows = {(row["protector"], row["countermeasure"]): row for row in csv.DictReader(file)}
    assert rows["none", "none"]["psnr"] == rows["none", "resize+h264"]["psnr"] == "inf"
    assert float(rows["none", "none"]["latent-pull"]) == 0
    assert float(rows["uvcg", "none"]["latent-pull"]) > float(rows["noise", "none"]["latent-pull"])

    record = next(r for r in workspace.records() if r.protector.name == "uvcg")
    assert record.protector.overrides == {"steps": 3}
    assert (record.surrogate, record.victim, record.shares_encoder) == (
        "tiny-vae",
        "tiny-vae",
        True,
    )
    assert record.cost.gradient_evaluations == 4 * 3
    assert (record.cost.gpu_seconds is None) == (record.cost.hardware.device != "cuda")
    for file in (workspace.path / "out" / "records").iterdir():
        json.loads(text := file.read_text(), parse_constant=pytest.fail)
        assert str(Path(tiny_vae).parent) not in text
        assert f'"{socket.gethostname()}"' not in text


@pytest.mark.usefixtures("no_reports")
def test_nothing_is_protected_prepared_or_edited_twice(workspace):
    prompts = '["in bronze", {text="in snow", settings={Invert={gain=0.5}}}]'
    workspace.edit_file("suite.toml", '["in bronze"]', prompts)
    protectors = 'protectors=["none", "noise", "plugins.py:Drift"]'
    assert workspace.run('only=["one"]', protectors) == 0
    # `none` leaves the clean clip, so three clips are prepared, and each edited for two prompts.
    assert kinds(workspace.events()) == {"protect": 4, "prepare": 3, "edit": 6}

    assert workspace.run('only=["one"]', protectors, out="again") == 0
    assert workspace.events() == []
    assert {r.id: r.cost for r in workspace.records("again")} == {
        r.id: r.cost for r in workspace.records()
    }
    assert workspace.run('only=["one"]', protectors, options=["--fresh"]) == 0
    assert kinds(workspace.events()) == {"protect": 4}


@pytest.mark.usefixtures("no_reports")
def test_the_second_seed_control_measures_chance_alone(workspace):
    assert workspace.run("second_seed=true", 'protectors=["none"]', 'only=["one"]') == 0
    scores = {record.protector.name: record.scores for record in workspace.records()}
    assert scores["none"]["ssim"] == scores["second-seed"]["ssim-visibility"] == 1
    assert scores["second-seed"]["ssim"] < 0.99


def change_pixels(workspace):
    write_clip(workspace.path / "one.mkv", pan("rocket"), overwrite=True)


def change_parameter(workspace):
    workspace.edit_file(
        "suite.toml", '"plugins.py:Drift"', '{name="plugins.py:Drift", strength=0.5}'
    )


def change_code(workspace):
    workspace.edit_file("plugins.py", "self.strength * walk", "self.strength / 9 * walk")


@pytest.mark.parametrize("change", [change_pixels, change_parameter, change_code])
@pytest.mark.usefixtures("no_reports")
def test_a_change_never_hits_a_stale_stage(workspace, change):
    def visibility():
        assert workspace.run('only=["one"]', "editors=[]") == 0
        (record,) = workspace.records()
        return record.scores["psnr-visibility"]

    workspace.edit_file("suite.toml", '"noise", ', "")
    before = visibility()
    change(workspace)
    assert visibility() != before
    assert list((workspace.path / "out" / "superseded").iterdir())


@pytest.mark.usefixtures("no_reports")
def test_a_file_that_a_plugin_imports_counts_as_its_code(workspace):
    workspace.edit_file("plugins.py", "import torch\n", "import my_constants\nimport torch\n")
    workspace.edit_file("plugins.py", "self.strength * walk", "my_constants.GAIN * walk")
    visibility = []
    for gain in ("1", "0.1"):
        # A second folder stands for an edit, and also has a helper of the same name as the first.
        (folder := workspace.path / gain).mkdir()
        shutil.copy("plugins.py", folder)
        (folder / "my_constants.py").write_text(f"GAIN = {gain}")
        assert (
            workspace.run(f'protectors=["{gain}/plugins.py:Drift"]', 'only=["one"]', "editors=[]")
            == 0
        )
        visibility.append(workspace.records()[0].scores["psnr-visibility"])
    assert visibility[1] > visibility[0] + 10


@pytest.mark.usefixtures("no_reports")
def test_a_metrics_outside_inputs_count_and_a_protector_may_need_its_whole_window(workspace):
    settings = ['protectors=["plugins.py:Motion"]', 'metrics=["plugins.py:Lookup"]', "editors=[]"]
    for value in (1, 2):
        (workspace.path / "value").write_text(str(value))
        assert workspace.run(*settings, 'only=["one"]') == 0
        assert workspace.records()[0].scores == {"Lookup-visibility": value}


@pytest.mark.parametrize(
    ("protector", "metric", "file"),
    [
        ("plugins.py:Trained", "psnr", "level.txt"),
        ("none", "plugins.py:TrainedMetric", "level.txt"),
        ("none", "plugins.py:Lookup", "value"),
    ],
)
@pytest.mark.usefixtures("no_reports")
def test_a_file_that_changes_in_mid_run_leaves_no_stale_score(
    workspace, monkeypatch, protector, metric, file
):
    def outcome():
        Path(file).write_text("2")
        workspace.run(
            f'protectors=["{protector}"]', f'metrics=["{metric}"]', 'only=["one"]', "editors=[]"
        )
        (record,) = workspace.records()
        return record

    with monkeypatch.context() as training:
        training.setenv("TRAINING", "1")
        assert "changed during the run" in outcome().reason
    (score,) = outcome().scores.values()
    assert score == pytest.approx(42.1 if metric == "psnr" else 2, abs=0.2)


@pytest.mark.usefixtures("no_reports")
def test_a_checkpoint_that_is_saved_anew_in_mid_run_fails_its_cells(workspace, tiny_vae):
    shutil.copytree(tiny_vae, "vae")
    first = 'log(f"protect {window.clip_name} {window.start}")'
    workspace.edit_file("plugins.py", first, 'next(Path("vae").glob("*.safetensors")).touch()')
    protectors = 'protectors=["plugins.py:Drift", {name="uvcg", steps=1, model="vae"}]'
    assert workspace.run(protectors, 'only=["one"]', "editors=[]") == 1
    assert "safetensors changed during the run" in workspace.stderr


@pytest.mark.parametrize(("edited", "is_dirty"), [("results/a.json", False), ("uvcg.py", True)])
def test_only_changed_code_makes_a_commit_dirty(tmp_path, edited, is_dirty):
    (tmp_path / "results").mkdir()
    (tmp_path / edited).write_text("1")
    git = ["git", "-c", "user.name=Test", "-c", "user.email=test@example.org"]
    for command in ["init"], ["add", "."], ["commit", "--no-gpg-sign", "--message=First"]:
        subprocess.run([*git, *command], cwd=tmp_path, check=True)
    clean = describe_checkout(tmp_path)
    (tmp_path / edited).write_text("22")
    assert describe_checkout(tmp_path) == clean + "-dirty" * is_dirty


@pytest.mark.usefixtures("no_reports")
def test_a_protection_follows_the_encoders_weights_and_not_its_name(workspace):
    def costs():
        models = 'uvcg.model={sweep=["a", "b"]}'
        assert workspace.run('protectors=[{name="uvcg", steps=1}]', 'only=["one"]', models) == 0
        return {record.surrogate: record.cost for record in workspace.records()}

    for name in "ab":
        build_tiny_vae().save_pretrained(workspace.path / name)
    first = costs()
    assert first["a"] == first["b"]
    build_tiny_vae(seed=1).save_pretrained(workspace.path / "b")
    second = costs()
    assert second["a"] == first["a"] != second["b"]


@pytest.mark.usefixtures("no_reports")
def test_damaged_stages_and_records_are_recomputed(workspace):
    assert workspace.run('only=["one"]') == 0
    scores, events = workspace.scores(), workspace.events()
    for number, path in enumerate([*cached_files(), *(workspace.path / "out/records").iterdir()]):
        content = path.read_bytes()
        path.write_bytes(content[: len(content) // 2] if number % 2 else content[:-2] + b"??")
    assert workspace.run('only=["one"]') == 0
    assert (workspace.scores(), kinds(workspace.events())) == (scores, kinds(events))


@pytest.mark.usefixtures("no_reports")
def test_the_cache_can_be_shown_and_pruned(workspace):
    assert workspace.run('only=["one"]') == 0
    size = sum(path.stat().st_size for path in cached_files())
    assert workspace.uvcg("cache", "--prune", size / 2e9) == 0
    assert 0 < sum(path.stat().st_size for path in cached_files()) <= size / 2
    assert workspace.uvcg("cache", "--prune", 0) == 0
    assert ": 0 items" in workspace.stdout


@pytest.mark.usefixtures("no_reports")
def test_failed_and_skipped_cells_keep_their_reasons_and_the_rest_go_on(workspace):
    faults = '{name="plugins.py:Faulty", fault={sweep=["loud", "nan", "memory", "raises"]}}'
    status = workspace.run(
        f'protectors=[{faults}, "noise"]', 'only=["one"]', "Invert.works={sweep=[true, false]}"
    )
    assert status == 1
    records = workspace.records()
    assert Counter(record.status for record in records) == {"skipped": 5, "failed": 4, "ok": 1}
    reasons = " ".join(record.reason or "" for record in records)
    for expected in (
        "over budget by 2",
        "NaN",
        "allocate",
        "cannot open secret",
        "kind of U-Net",
    ):
        assert expected in reasons
    assert workspace.uvcg("status", "out") == 0
    assert workspace.stdout == "1 done, 5 skipped, 4 failed, 0 running, 0 remaining\n"


def test_a_folder_with_someone_elses_files_is_refused(workspace):
    (workspace.path / "index.html").write_text("my site")
    assert workspace.run(out=".") == 2
    assert (workspace.path / "index.html").read_text() == "my site"


def test_an_unknown_entry_to_compare_with_is_refused_before_any_work(workspace):
    assert workspace.run(options=["--against", "Draft"]) == 2
    assert "no entry is named Draft" in workspace.stderr
    assert workspace.events() == []
    assert workspace.run('only=["one"]', options=["--against", "Drift"]) == 0


@pytest.mark.usefixtures("no_reports")
def test_the_python_api(workspace):
    results = uvcg.run("suite.toml", protectors=[Drift(strength=0.1)], settings={"only": ["one"]})
    assert sorted(row["protector"] for row in uvcg.table(results)) == ["Drift", "Drift", "noise"]
    assert uvcg.protect("one.mkv", "safe.mkv", "sign-noise").frames == 4
    assert uvcg.score("one.mkv", "safe.mkv", ["psnr"]) == {"psnr": pytest.approx(25, abs=0.5)}
