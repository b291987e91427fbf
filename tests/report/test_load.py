import json
import os
import subprocess
import sys

import numpy as np
import pytest

from support.records import make_record, method, write_folder, write_saved_run
from uvcg import InputError, load_results
from uvcg.harness.store.records import MethodInfo
from uvcg.harness.store.results import MAX_FRAMES, MAX_SIDE, read_preview, save_preview
from uvcg.harness.util.terms import Prompt

LATER = "2025-06-01T00:00:00Z"


def noise(*shape):
    return np.random.default_rng(0).integers(0, 256, (*shape, 3), np.uint8)


def refusal(*paths):
    with pytest.raises(InputError) as caught:
        load_results(paths)
    assert "\n" not in str(caught.value)
    assert "remove" not in str(caught.value)
    return str(caught.value)


def test_folders_and_saved_files_hold_the_same_records(tmp_path):
    records = [make_record(), make_record("none", scores={"psnr": float("inf")})]
    write_folder(tmp_path / "run" / "superseded", [make_record("noise")])
    for path in (
        write_folder(tmp_path / "run", records),
        write_saved_run(tmp_path / "s.json", records),
    ):
        assert {r.id: r for r in load_results([path]).records} == {r.id: r for r in records}


@pytest.mark.parametrize("step", [1, -1])
def test_merging_prefers_success_and_then_the_newest(tmp_path, step):
    attempts = [
        make_record(effect=0.1),
        make_record(effect=0.2, created=LATER),
        make_record(status="failed", created="2026-01-01T00:00:00Z"),
    ]
    folders = [write_folder(tmp_path / str(i), [record]) for i, record in enumerate(attempts)]
    results = load_results([*folders[::step], folders[1]])
    assert results.records == [attempts[1]]
    assert results.overridden == [(attempts[0], attempts[1])]


def test_a_merge_names_the_scores_that_it_overrides(tmp_path, workspace):
    attempts = [make_record(effect=0.1), make_record(effect=0.2, created=LATER)]
    folders = [write_folder(tmp_path / str(i), [record]) for i, record in enumerate(attempts)]
    assert workspace.uvcg("report", *folders, "--out", "merged") == 0
    (lost,) = json.loads((tmp_path / "merged" / "leaderboard.json").read_bytes())["overridden"]
    assert (lost["scores"]["lpips-vgg"], lost["kept"]["lpips-vgg"]) == (0.1, 0.2)
    assert "camel" in lost["cell"]


def test_a_cell_keeps_its_key_across_versions_and_defaults():
    old, other = make_record(), make_record(method("uvcg", steps=50))
    changes = {"version": 2, "code": "new", "parameters": {"steps": 100}}
    new = old.model_copy(update={"protector": old.protector.model_copy(update=changes)})
    assert old.key == new.key != other.key


def test_a_name_does_not_make_two_clips_one(tmp_path):
    folders = [write_folder(tmp_path / str(size), [make_record(size=size)]) for size in (64, 96)]
    assert len(load_results(folders).records) == 2


def test_one_folder_needs_no_list(tmp_path):
    assert load_results(str(write_folder(tmp_path, [make_record()]))).records == [make_record()]


@pytest.mark.parametrize(
    ("kind", "key"),
    [
        ("countermeasure", "model"),
        ("countermeasure", "impress.model"),
        ("protector", "model"),
        ("editor", "model"),
    ],
)
def test_cells_that_differ_only_in_a_model_are_kept_apart(tmp_path, kind, key):
    methods = [MethodInfo(name="mine", parameters={key: model}) for model in "ab"]
    records = [make_record(**{kind: m}, surrogate=None, victim=None) for m in methods]
    assert len(load_results([write_folder(tmp_path, records)]).records) == 2


def test_prompts_that_share_their_text_are_kept_apart(tmp_path):
    details = [{}, {"instruction": "gild it"}, {"settings": {"sdedit": {"guidance": 3}}}]
    cell = make_record(editor=method("sdedit"))
    records = [
        cell.model_copy(update={"id": str(number), "prompt": Prompt(text="gold", **detail)})
        for number, detail in enumerate(details)
    ]
    assert len(load_results([write_folder(tmp_path, records)]).records) == 3


def test_a_folder_of_saved_runs_gives_the_latest_and_the_history(tmp_path):
    write_saved_run(tmp_path / "Linux" / "0001_old.json", [make_record(), make_record("noise")])
    failure = make_record(status="failed", created=LATER)
    write_saved_run(tmp_path / "Darwin" / "0001_new.json", [failure])
    results = load_results([tmp_path])
    assert [run.name for run in results.history] == ["0001_old", "0001_new"]
    assert results.records == [failure]


@pytest.mark.parametrize(
    ("damage", "words"),
    [
        (lambda text: text[:200], "damaged"),
        (lambda text: "", "damaged"),
        (lambda text: "[" * 10_000, "damaged"),
        (lambda text: text.replace('"epsilon":15', '"epsilon":"loud"'), "epsilon"),
        (lambda text: json.dumps({"novel": 1} | json.loads(text) | {"format": 99}), "upgrade uvcg"),
    ],
)
def test_an_unreadable_record_is_named(tmp_path, damage, words):
    (file,) = (write_folder(tmp_path, [make_record()]) / "records").iterdir()
    file.write_text(damage(file.read_text()))
    assert words in refusal(tmp_path)
    assert file.name in refusal(tmp_path)


def test_paths_without_records_are_refused(tmp_path):
    assert "no records" in refusal(tmp_path)
    assert "no records" in refusal(write_folder(tmp_path / "planned", []))
    assert "no records" in refusal(write_saved_run(tmp_path / "saved.json", []))
    assert "not a saved benchmark" in refusal(tmp_path / "planned" / "manifest.json")
    assert "does not exist" in refusal(tmp_path / "absent")


@pytest.mark.parametrize("name", ["records", "manifest.json", f"records/{make_record().id}.json"])
def test_links_out_of_the_folder_are_refused(tmp_path, name):
    folder = write_folder(tmp_path / "run", [make_record()])
    (folder / name).symlink_to((folder / name).rename(tmp_path / "outside"))
    assert "link" in refusal(folder)


def test_a_pipe_is_not_waited_for(tmp_path):
    os.mkfifo(write_folder(tmp_path, [make_record()]) / "records" / "pipe.json")
    assert "special file" in refusal(tmp_path)


def test_previews_outside_the_folder_are_never_offered(tmp_path):
    outside, folder = save_preview(tmp_path, noise(1, 4, 4)), tmp_path / "run"
    inside = save_preview(folder, noise(2, 4, 4))
    (folder / outside).symlink_to(tmp_path / outside)
    record = make_record(
        previews={
            "original": inside,
            "protected": outside,
            "perturbation": f"../{outside}",
            "clean_edit": str(tmp_path / outside),
        }
    )
    assert load_results([write_folder(folder, [record])]).previews(record) == {
        "original": folder / inside
    }
    (folder / "previews").symlink_to((folder / "previews").rename(tmp_path / "moved"))
    assert load_results([folder]).previews(record) == {}


def test_small_previews_are_lossless_and_stored_once(tmp_path):
    pixels = noise(8, 96, 80)
    name = save_preview(tmp_path, pixels)
    assert save_preview(tmp_path, pixels.copy()) == name
    assert np.array_equal(read_preview(tmp_path / name), pixels)
    assert save_preview(tmp_path, pixels.reshape(8, 80, 96, 3)) != name
    assert len(list((tmp_path / "previews").iterdir())) == 2


def test_large_previews_are_bounded(tmp_path):
    preview = read_preview(tmp_path / save_preview(tmp_path, noise(40, 128, 512)))
    assert preview.shape == (MAX_FRAMES, MAX_SIDE // 4, MAX_SIDE, 3)


def test_reports_need_no_torch_and_their_commands_start_light():
    script = """
import sys
import uvcg.harness.cli.result_commands
assert not {"numpy", "matplotlib", "pydantic"} & set(sys.modules)
import uvcg.harness.store.results
assert "pandas" not in sys.modules
from uvcg.harness.report import exports, study
assert "torch" not in sys.modules
"""
    subprocess.run([sys.executable, "-c", script], check=True)
