"""The rules that keep a ranking from being won by anything but protection, through `uvcg.table`."""

import math
import tarfile
from io import StringIO
from pathlib import Path

import pandas
import pytest

import uvcg
from support.records import GPU, make_cost, make_record, method, metric, write_folder
from support.reports import command, entries
from uvcg.harness.store.records import EditCost, EncoderInfo

RELEASED = Path(__file__).with_name("released")


def ranks(records):
    return [row["rank"] for row in uvcg.table(uvcg.Results(records))]


def with_clip(record, **changes):
    return record.model_copy(update={"clip": record.clip.model_copy(update=changes)})


def erasing(protector, erased, clip="camel", **fields):
    scores = {"content-erased": erased} | fields.pop("scores", {})
    return make_record(protector, clip, scores=scores, **fields)


def edit(protector, prompt, clean, protected):
    """The unedited clip fits every prompt by 0.20."""
    scores = {"": protected, "-clean": clean, "-drop": clean - protected, "-unedited": 0.2}
    scores = {f"prompt-consistency{suffix}": score for suffix, score in scores.items()}
    return erasing(protector, 0.5, editor="sdedit", prompt=prompt, scores=scores)


def test_the_published_records_give_every_rank_and_figure_of_release_0_2(tmp_path):
    with tarfile.open(RELEASED / "davis-cpu.tar.xz") as archive:
        archive.extractall(tmp_path, filter="data")
    expected = pandas.read_csv(RELEASED / "davis-cpu.csv")
    rows = uvcg.table(uvcg.load_results(tmp_path))
    found = pandas.DataFrame(rows).to_csv(index=False)
    found = pandas.read_csv(StringIO(found))
    pandas.testing.assert_frame_equal(found, expected, rtol=1e-12, atol=1e-14)


def test_ranking_and_gains():
    effects = {"noise": 0.1, "uvcg": 0.5, "sign-noise": 0.2, "mine": 0.5, "second-seed": 0.9}
    found = entries([make_record(name, effect=effect) for name, effect in effects.items()])
    places = {name: row["rank"] for name, row in found.items()}
    assert places == {"second-seed": None, "mine": 1, "uvcg": 1, "sign-noise": 3, "noise": 4}
    mine = found["mine"]
    assert (mine["gain_over_noise"], mine["gain_over_sign-noise"]) == pytest.approx((0.4, 0.3))
    assert (mine["against_uvcg"], mine["effect_low"]) == ("too few clips", None)
    assert (mine["ranked_by"], mine["judge"], mine["size"]) == ("lpips-vgg", None, 96)
    assert {type(value) for value in mine.values()} == {str, int, float, bool, type(None)}
    assert "gain_over_pattern" not in mine


def test_prompts_and_seeds_are_averaged_within_a_clip_first_but_memory_is_the_largest():
    def cell(clip, effect, prompt, seed=0):
        cost = make_cost(effect, memory=round(10 * effect))
        return make_record(clip=clip, effect=effect, prompt=prompt, seed=seed, cost=cost)

    records = [cell("a", 0.1, p) for p in "xyz"] + [cell("a", 0.9, p, seed=1) for p in "xyz"]
    row = entries([*records, cell("b", 0.7, "x")])["uvcg"]
    assert (row["lpips-vgg"], row["protect_seconds"]) == pytest.approx((0.6, 0.6))
    assert (row["clips"], row["peak_memory_bytes"]) == (2, 9)


def test_failing_on_the_hard_clip_is_no_way_to_win():
    records = [make_record("uvcg", clip, e) for clip, e in {"a": 0.5, "b": 0.5, "c": 0.0}.items()]
    records += [make_record("mine", clip, 0.4) for clip in "ab"]
    records.append(make_record("mine", "c", status="failed"))
    found = [(r["rank"], r["lpips-vgg"], r["cells_failed"]) for r in entries(records).values()]
    assert found == [(1, 0.5, 0), (2, 0.4, 1)]


def test_a_clip_that_has_no_score_for_anyone_is_left_out_and_unranks_nobody():
    records = [erasing(name, 0.5, clip) for name in ("uvcg", "mine") for clip in "ab"]
    records += [make_record(name, clip) for name in ("uvcg", "mine") for clip in "cde"]
    row = entries(records)["mine"]
    assert (row["rank"], row["clips"], row["clips_attempted"]) == (1, 2, 5)


def test_an_entry_on_other_pixels_is_not_ranked():
    recut = with_clip(make_record("mine", effect=0.9), sha256="other")
    found = entries([make_record("uvcg", clip) for clip in ("camel", "dog")] + [recut])
    assert (found["uvcg"]["rank"], found["uvcg"]["clips"]) == (1, 2)
    assert (found["mine"]["rank"], found["mine"]["gain_over_uvcg"]) == (None, None)


@pytest.mark.parametrize("baselines", [["uvcg"], ["uvcg", "noise", "sign-noise"]])
@pytest.mark.parametrize(("clips", "seeds"), [("abcdef", [0, 1, 2]), ("abcdefghijkl", [0])])
def test_running_more_than_the_baselines_is_no_way_to_win(baselines, clips, seeds):
    records = [make_record(name, clip, 0.5) for name in baselines for clip in "abcdef"]
    records += [make_record("mine", clip, 0.1, seed=seed) for clip in clips for seed in seeds]
    found = entries(records)
    assert (found["uvcg"]["rank"], found["mine"]["rank"]) == (1, len(baselines) + 1)
    assert found["mine"]["clips"] == 6


def test_an_entry_with_half_the_clips_does_not_halve_the_others():
    records = [make_record(name, clip) for name in ("uvcg", "noise") for clip in "abcdef"]
    found = entries(records + [make_record("mine", clip) for clip in "abc"])
    assert (found["uvcg"]["clips"], found["mine"]["rank"]) == (6, None)


def test_cuts_of_one_video_count_once():
    records = [
        with_clip(make_record(name, clip, effect), sha256=f"{clip}{frames}", frames=frames)
        for name, effect in [("uvcg", 0.4), ("mine", 0.5)]
        for clip in "ab"
        for frames in (4, 8, 16)
    ]
    row = entries(records)["mine"]
    assert (row["clips"], row["clips_attempted"], row["against_uvcg"]) == (2, 2, "too few clips")


def test_the_same_pixels_pair_under_any_name():
    renamed = with_clip(make_record("mine", effect=0.5), name="dromedary")
    row = entries([make_record(), renamed])["mine"]
    assert (row["clips_attempted"], row["gain_over_uvcg"]) == (1, pytest.approx(0.1))


def test_budgets_sizes_and_long_command_lines_are_ranked_apart():
    lines = [["python", "edit.py", "--input", "{input}", "--output", "{output}", x] for x in "ab"]
    records = [make_record(), make_record(epsilon=4), make_record(size=512)]
    records += [make_record(editor=method("command", arguments=line)) for line in lines]
    assert ranks(records) == [1] * 5


@pytest.mark.parametrize(
    ("theirs", "expected"),
    [
        (EncoderInfo(name="sdxl-vae", fingerprint="bbb"), [1, 1]),
        (EncoderInfo(name="sd-vae", fingerprint="bbb"), [1, 1]),
        (EncoderInfo(name="sd-1.5", fingerprint="aaa"), [1, 2]),
    ],
)
def test_only_latents_of_one_encoder_share_a_ranking(theirs, expected):
    ours = EncoderInfo(name="sd-vae", fingerprint="aaa")
    records = [erasing("uvcg", 0.1, editor=None, judge=ours)]
    assert ranks([*records, erasing("mine", 0.2, editor=None, judge=theirs)]) == expected


def test_a_failed_cell_stays_in_the_setting_of_its_own_encoder():
    records = []
    for name, victim in ("sd-vae", None), ("sdxl-vae", "sdxl-vae"):
        place = {"editor": None, "victim": victim}
        records.append(erasing("uvcg", 0.5, judge=EncoderInfo(name=name), **place))
        records.append(erasing("uvcg", 0.5, "dog", status="failed", **place))
    assert [row["cells_failed"] for row in uvcg.table(uvcg.Results(records))] == [1, 1]


def test_content_erased_ranks_rather_than_visible_difference():
    stripes = erasing("stripes", 0.3, scores={"lpips-vgg": 0.6})
    found = entries([stripes, erasing("uvcg", 0.7, scores={"lpips-vgg": 0.5})])
    assert (list(found), found["uvcg"]["ranked_by"]) == (["uvcg", "stripes"], "content-erased")


def test_lower_similarity_ranks_first_and_latent_pull_never_ranks():
    found = entries(
        [
            make_record("uvcg", scores={"latent-pull": 0.9, "psnr": 25}),
            make_record("none", scores={"latent-pull": 0.0, "psnr": math.inf}),
            make_record("mine", scores={"latent-pull": 0.1, "psnr": 20}),
        ]
    )
    assert (list(found), found["mine"]["gain_over_uvcg"]) == (["mine", "uvcg", "none"], 5)
    assert ranks([make_record(editor=None, scores={"latent-pull": 0.9})]) == [None]


def test_close_methods_are_called_inseparable():
    records = [
        make_record(name, str(clip), effect + 0.01 * clip + wobble * (clip - 2.5))
        for name, effect, wobble in [("uvcg", 0.4, 0), ("mine", 0.401, 0.02), ("noise", 0.1, 0)]
        for clip in range(6)
    ]
    row = entries(records)["mine"]
    assert (row["against_uvcg"], row["against_noise"]) == ("cannot be separated", "stronger")
    assert row["effect_low"] < row["lpips-vgg"] < row["effect_high"]


def test_hardware_and_metric_revisions_get_their_own_columns():
    revised = {"lpips-vgg": metric("lpips-vgg", revision="2")}
    found = entries(
        [make_record(), make_record("mine", cost=make_cost(2, hardware=GPU), metrics=revised)]
    )
    columns = ["protect_seconds@1", "protect_seconds@2", "lpips-vgg@1", "lpips-vgg@2"]
    assert [found["uvcg"][column] for column in columns] == [10, None, 0.4, None]
    assert [found["mine"][column] for column in columns] == [None, 2, None, 0.4]
    assert (found["uvcg"]["rank"], found["mine"]["rank"]) == (1, None)
    assert found["mine"]["hardware"].startswith("@2 Test GPU")


def test_roles_are_declared_and_not_known_by_name():
    plugin = method("my-grid").model_copy(update={"role": "pattern"})
    impostor = method("noise").model_copy(update={"role": "defence"})
    row = entries([erasing(plugin, 0.3), erasing(impostor, 0.4)])["noise"]
    assert row["gain_over_pattern"] == pytest.approx(0.1)
    assert "against_noise" not in row


def test_a_reference_is_the_one_on_the_same_surrogate_with_the_fewest_changes():
    effects = [("uvcg", "a", 0.1), ("uvcg", "b", 0.2), (method("uvcg", steps=1), "b", 0.3)]
    records = [make_record(name, effect=e, surrogate=model) for name, model, e in effects]
    row = entries([*records, make_record("mine", effect=0.9, surrogate="b")])["mine"]
    assert row["gain_over_uvcg"] == pytest.approx(0.7)


@pytest.mark.parametrize(("decibels", "rank"), [(17, None), (23.3, 1)])
def test_a_victim_that_fails_by_itself_ranks_nothing(decibels, rank):
    """Added noise, which no victim reproduces, is not held against it."""
    noisy = erasing("uvcg", 0.5, scores={"psnr-unedited": 15}, countermeasure="gaussian-noise")
    assert ranks([erasing("uvcg", 0.7, scores={"psnr-unedited": decibels}), noisy]) == [rank, rank]


def redraw(protector, erased, lost=None, decibels=12):
    """An unprompted edit, which by default changes the clip too much to pass for a copy."""
    scores = {"psnr-unedited": decibels} | ({} if lost is None else {"scene-lost": lost})
    metrics = {name: metric(name) for name in ("scene-lost", "content-erased", "psnr")}
    return erasing(protector, erased, editor="sdedit", scores=scores, metrics=metrics)


def test_an_unprompted_editor_ranks_by_scene_lost_whatever_its_psnr():
    found = entries([redraw("uvcg", 0.9, lost=0.2), redraw("mine", 0.1, lost=0.6)])
    places = {name: (row["rank"], row["ranked_by"]) for name, row in found.items()}
    assert places == {"mine": (1, "scene-lost"), "uvcg": (2, "scene-lost")}


def test_an_unprompted_editor_is_not_ranked_by_its_drift_from_the_caption():
    scores = {"scene-lost": 0.2, "prompt-consistency-drop": 0.1, "prompt-consistency-clean": 0.3}
    row = entries([make_record(editor="sdedit", scores=scores)])["uvcg"]
    assert (row["rank"], row["ranked_by"]) == (1, "scene-lost")


def test_latents_never_rank_in_place_of_a_missing_scene_lost(tmp_path):
    row = entries([redraw("uvcg", 0.9, decibels=30)])["uvcg"]
    assert (row["rank"], row["ranked_by"], row["content-erased"]) == (None, None, 0.9)
    printed = command("report", write_folder(tmp_path, [redraw("uvcg", 0.9)]))
    assert "no clean edit keeps enough of its scene" in " ".join(printed.split())


def test_an_edits_cost_follows_the_protections_and_its_memory_is_the_clean_edits():
    def spent(seconds, memory):
        fixed = {"gpu_seconds": None, "baseline_memory_bytes": 0, "hardware": GPU}
        return EditCost(edit_seconds=seconds, peak_memory_bytes=memory, **fixed)

    costs = {"edit_cost": spent(3, 900), "clean_edit_cost": spent(4, 500)}
    row = entries([make_record("imported", cost=None, **costs), make_record(**costs)])["uvcg"]
    assert (row["edit_seconds"], row["edit_peak_memory_bytes"]) == (3, 500)
    assert list(row).index("edit_seconds") == list(row).index("peak_memory_bytes") + 1


def test_prompted_editors_rank_by_the_drop_over_the_edits_that_worked():
    clean = {"gold": 0.30, "ice": 0.30, "barely": 0.21, "never": 0.15}
    protected = {
        "second-seed": {"gold": 0.28, "ice": 0.32, "barely": 0.23, "never": 0.13},
        "uvcg": {"gold": 0.21, "ice": 0.25, "barely": 0.21, "never": 0.15},
        "mine": {"gold": 0.29, "ice": 0.29, "barely": 0.0, "never": 0.0},
    }
    records = [
        edit(n, p, clean[p], s) for n, scores in protected.items() for p, s in scores.items()
    ]
    found = {
        name: (row["rank"], row["prompt-consistency-drop"], row["prompt-consistency-defeated"])
        for name, row in entries(records).items()
    }
    assert found == {
        "uvcg": (1, pytest.approx(0.07), 0.5),
        "mine": (2, pytest.approx(0.01), 0),
        "second-seed": (None, pytest.approx(0), 0),
    }


def test_an_editor_whose_edits_never_work_ranks_nothing():
    assert ranks([edit("uvcg", "gold", 0.19, 0.1)]) == [None]


def test_a_gain_as_small_as_noise_is_no_working_edit_even_where_seeds_agree():
    edits = {"faint": (0.203, 0.198), "clear": (0.3, 0.295)}
    records = [edit("noise", prompt, *scores) for prompt, scores in edits.items()]
    records += [edit("second-seed", prompt, clean, clean) for prompt, (clean, _) in edits.items()]
    row = entries(records)["noise"]
    assert (row["prompt-consistency-clean"], row["prompt-consistency-defeated"]) == (0.3, 0)
