"""Suite files and `--set`, as `uvcg run` reads them."""

import hashlib
import shutil

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import uvcg
from support.workspace import REPOSITORY, SUITE
from uvcg.harness.suite.load import checked, load_suite

pytestmark = pytest.mark.usefixtures("no_reports")


def dry_run(workspace, *assignments, suite="suite.toml"):
    """What `--dry-run` prints, or its refusal."""
    options = [word for assignment in assignments for word in ("--set", assignment)]
    status = workspace.uvcg("run", suite, "--dry-run", *options)
    assert status in (0, 2)
    return workspace.stderr if status else workspace.stdout


@pytest.mark.parametrize("path", sorted(REPOSITORY.glob("suites/*.toml")), ids=lambda p: p.stem)
def test_built_in_suites_are_valid_without_data_or_weights(workspace, monkeypatch, path):
    find = uvcg.Checkpoint.find
    monkeypatch.setattr(
        uvcg.Checkpoint, "find", lambda each: find(each) if "pocket" in each.name else None
    )
    monkeypatch.setattr(uvcg.Checkpoint, "download_bytes", lambda _: None)
    assert dry_run(workspace, suite=path.stem).startswith(f"{path.stem}: ")


def test_sweeps_and_chains_multiply_out_as_the_dry_run_says(workspace):
    changes = (
        'only=["one"]',
        'protectors=["noise"]',
        "epsilon={sweep=[4, 8]}",
        "second_seed=true",
        'countermeasures=["none", {chain=["resize", {name="h264", crf={sweep=[20, 30]}}]}]',
    )
    assert " 12, of which" in dry_run(workspace, *changes)
    assert workspace.run(*changes) == 0
    records = workspace.records()
    assert len(records) == 12
    assert {r.countermeasure.parameters.get("h264.crf") for r in records} == {None, 20, 30}


def test_by_default_a_suite_has_an_upload_and_a_second_seed(workspace):
    workspace.edit_file("suite.toml", 'countermeasures = ["none"]\n', "")
    workspace.edit_file("suite.toml", "second_seed = false\n", "")
    assert workspace.run('only=["one"]', 'protectors=["noise"]', "size=12") == 0
    scores = {(r.protector.name, r.countermeasure.name): r.scores for r in workspace.records()}
    assert set(scores) == {(p, c) for p in ("noise", "second-seed") for c in ("none", "upload")}
    # The upload leaves 9 pixels, and SSIM needs 11.
    assert {"psnr", "ssim"} & set(scores["noise", "upload"]) == {"psnr"}
    assert " 4, of which" in dry_run(workspace, 'protectors=["noise"]', "editors=[]")


def test_paths_are_relative_to_the_file_or_the_command_that_gives_them(workspace, monkeypatch):
    workspace.edit_file("plugins.py", "import torch\n", "import torch\nimport uvcg\n")
    workspace.edit_file(
        "plugins.py", "    pause:", "    weights: list[uvcg.LocalPath] = []\n    pause:"
    )
    for folder in ("suites", "here/saved", "saved"):
        (workspace.path / folder).mkdir(parents=True)
        (workspace.path / folder / "gain.txt").write_text(folder)
    (workspace.path / "suites/short.toml").write_text('extends = "../suite.toml"\nframes = 2')
    monkeypatch.chdir("here")
    changes = {"Drift.weights": ["saved/gain.txt"], "only": ["one"], "editors": []}
    records = uvcg.run("../suites/short.toml", settings=changes, quiet=True).records
    assert {(record.suite, record.clip.frames) for record in records} == {("short", 2)}
    (drift,) = (record.protector for record in records if record.protector.name == "Drift")
    assert drift.files == {"saved/gain.txt": hashlib.sha256(b"here/saved").hexdigest()}
    assert drift.overrides == {"weights": ["saved/gain.txt"]}


def test_a_size_need_not_be_square_and_its_record_can_be_reproduced(workspace):
    assert workspace.run("size=24 × 16", 'only=["one"]', 'protectors=["noise"]', "editors=[]") == 0
    (record,) = workspace.records()
    assert (record.clip.width, record.clip.height) == (24, 16)
    assert workspace.uvcg("reproduce", f"out/records/{record.id}.json") == 0
    assert "832x480" in dry_run(workspace, "size=24x2")


def test_a_folder_stands_for_its_clips_and_each_aims_at_the_next(workspace):
    (folder := workspace.path / "clips").mkdir()
    for name in ("b.mkv", "a.mkv", "c.MOV", "notes.txt", ".DS_Store"):
        shutil.copy("one.mkv", folder / name)
    clips = load_suite("suite.toml", settings={"clips": "clips"}).clips
    assert [clip.label + clip.target.stem for clip in clips] == ["ab", "bc", "ca"]


TABLE = """path,caption,prompt,frames
one.mkv,"a man, smiling",in bronze,2
one.mkv,"a man, smiling",in snow,2
two.mkv,a cup,in wood,
"""


@pytest.mark.parametrize(
    "saved",
    [
        TABLE,
        TABLE.replace(",2", ",2.0").replace("in snow", "in\xa0snow"),
        "\ufeff" + TABLE.replace("\n", "\r\n") + ",,,\r\n",
        TABLE.replace(",", ";").replace("; ", ", ").replace("path", "Path "),
    ],
)
def test_a_csv_file_stands_for_its_clips(workspace, saved):
    (workspace.path / "clips.csv").write_bytes(saved.encode())
    one, two = load_suite("suite.toml", settings={"clips": "clips.csv"}).clips
    assert (one.caption, one.frames, one.target) == ("a man, smiling", 2, two.path)
    assert [prompt.text for prompt in one.prompts] == ["in bronze", "in snow"]
    assert (two.path, two.frames) == (workspace.path / "two.mkv", None)


@pytest.mark.parametrize(
    ("old", "new", "complaint"),
    [
        ("prompt", "promt", "did you mean 'prompt'"),
        ('"', "", "row 2"),
        ("a cup", "auto", "caption"),
    ],
)
def test_a_faulty_csv_file_is_refused_with_the_cause(workspace, old, new, complaint):
    (workspace.path / "clips.csv").write_text(TABLE.replace(old, new))
    assert complaint in dry_run(workspace, "clips=clips.csv")


def test_a_file_saved_on_windows_is_the_same_suite(workspace):
    clean = dry_run(workspace)
    (workspace.path / "suite.toml").write_text(SUITE, encoding="utf-8-sig", newline="\r\n")
    assert dry_run(workspace) == clean


@pytest.mark.parametrize("line", ["size =\xa064", "name = “mine”", "```toml"])
def test_a_line_that_pasting_spoiled_is_shown(workspace, line):
    (workspace.path / "suite.toml").write_text(f"# Mine\n{line}\n{SUITE}", encoding="utf-8")
    assert dry_run(workspace).endswith(f"{line!r}\n")


def test_a_key_typed_after_a_table_is_explained(workspace):
    (workspace.path / "suite.toml").write_text(SUITE + "size = 64")
    assert "'size' lies inside 'clips'" in dry_run(workspace)


def test_settings_reach_one_method_or_a_whole_kind(workspace):
    protectors = 'protectors=["noise", "plugins.py:Drift", "plugins.py:Motion"]'
    plan = dry_run(workspace, protectors, "protectors.steps=2", "Drift.pause=3")
    assert "noise, Drift(pause=3.0), Motion(steps=2)\n" in plan


def test_toml_can_set_tuples_and_enums(workspace):
    fields = "betas: tuple[float, float] = (0, 0)\n    sign: signal.Signals = signal.SIGINT"
    workspace.edit_file("plugins.py", "pause: float = 0", fields)
    plan = dry_run(workspace, "Drift.betas=[0.8, 0.9]", "Drift.sign=9")
    assert "Drift(betas=[0.8, 0.9],sign=9)" in plan
    assert dry_run(workspace, 'Drift.betas=["0.8", 0.9]').startswith("error: protector")


def test_two_classes_of_one_name_are_refused_though_their_defaults_differ(workspace):
    shutil.copy("plugins.py", "other.py")
    workspace.edit_file("other.py", "strength: float = 1", "strength: float = 2")
    refusal = dry_run(workspace, 'protectors=["plugins.py:Drift", "other.py:Drift"]')
    assert "both be reported as 'Drift'" in refusal


def test_a_huge_grid_is_refused_with_its_count_before_anything_is_read():
    values = {"sweep": list(range(1, 1001))}
    changes = {
        "protectors": [{"name": "uvcg", "steps": values, "step_size": values}],
        "countermeasures": [{"chain": [{"name": "blur", "sigma": values}, "h264"]}],
        "editors": ["reconstruct"],
        "clips": [{"path": "absent.mp4"}],
    }
    with pytest.raises(uvcg.InputError, match="has 1,000,000,000 cells"):
        uvcg.run("quick", settings=changes)


@pytest.mark.parametrize(("cap", "frames"), [(1, 1 + 1), (3, 2 + 3), (9, 2 + 3)])
def test_setting_frames_caps_clips_and_never_lengthens_one(workspace, cap, frames):
    workspace.edit_file("suite.toml", 'name = "mine"', "frames = 3")
    workspace.edit_file("suite.toml", 'path = "one.mkv"', 'path = "one.mkv"\nframes = 2')
    # Drift plans one evaluation for each frame.
    assert f"at most {frames} gradient evaluations" in dry_run(workspace, f"frames={cap}")


values = st.recursive(
    st.booleans()
    | st.integers(-5, 300)
    | st.floats()
    | st.sampled_from(["", "noise", "auto", "x"]),
    lambda inner: (
        st.lists(inner, max_size=2)
        | st.dictionaries(
            st.sampled_from(["name", "sweep", "chain", "path", "steps"]), inner, max_size=2
        )
    ),
    max_leaves=4,
)
keys = ["size", "epsilon", "seeds", "protectors", "countermeasures", "clips", "only", "uvcg.steps"]


@settings(max_examples=60, derandomize=True, deadline=None)
@given(st.sampled_from(keys), values)
def test_any_setting_takes_effect_or_is_refused_in_one_line(key, value):
    try:
        checked(suite := load_suite("quick", settings={key: value}))
    except uvcg.InputError as error:
        (message,) = str(error).splitlines()
        assert key.rpartition(".")[2].removesuffix("s") in message
        return
    if key == "uvcg.steps":
        kept = [spec.parameters["steps"] for spec in suite.protectors if spec.name == "uvcg"]
        assert kept == [value]
    elif key in ("size", "seeds", "only"):
        assert getattr(suite, key) == value
    elif key == "epsilon":
        assert suite.epsilon == (value["sweep"] if isinstance(value, dict) else [value])
    else:
        assert len(getattr(suite, key)) == len(value)
