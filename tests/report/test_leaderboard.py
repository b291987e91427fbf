import math

import pytest

from support.records import GPU, make_cost, make_record, method, metric
from support.reports import entries, table, words
from uvcg.harness.report.analysis.leaderboard import build_leaderboard, rows
from uvcg.harness.report.render.plots import plan_plots
from uvcg.harness.store.records import EncoderInfo, Manifest, ReportedTable, Verdict
from uvcg.harness.store.results import Results


def with_clip(record, **changes):
    return record.model_copy(update={"clip": record.clip.model_copy(update=changes)})


def plots(records):
    planned = plan_plots(build_leaderboard(Results(records)), [])
    return {plot.kind: {s.name: s.points for s in plot.series} for plot in planned}


def test_every_ranking_shows_both_kinds_of_visibility():
    scores = {"lpips-vgg": 0.3, "lpips-vgg-visibility": 0.2, "psnr-visibility": math.inf}
    (row,) = table([make_record(scores=scores)], "reconstruct")
    assert (row["Visibility: psnr"].text, row["Visibility: lpips-vgg"].text) == ("inf", "0.200")


def test_ranking_and_gains():
    effects = {"noise": 0.1, "uvcg": 0.5, "sign-noise": 0.2, "mine": 0.5, "second-seed": 0.9}
    found = entries([make_record(name, effect=effect) for name, effect in effects.items()])
    ranks = {name: row["rank"] for name, row in found.items()}
    assert ranks == {"second-seed": None, "mine": 1, "uvcg": 1, "sign-noise": 3, "noise": 4}
    assert found["mine"]["gain_over_noise"] == pytest.approx(0.4)
    assert found["mine"]["gain_over_sign-noise"] == pytest.approx(0.3)
    assert found["mine"]["against_uvcg"] == "too few clips"
    assert found["mine"]["effect_low"] is None
    columns = ["protector", "countermeasure", "editor", "surrogate", "victim", "parameters"]
    assert list(found["mine"])[:6] == columns


def test_prompts_and_seeds_are_averaged_within_a_clip_first():
    records = [make_record(clip="a", effect=0.1, editor="sdedit", prompt=p) for p in "xyz"]
    records += [make_record(clip="a", effect=0.3, editor="sdedit", prompt=p, seed=1) for p in "xyz"]
    records.append(make_record(clip="b", effect=0.6, editor="sdedit", prompt="x"))
    row = entries(records)["uvcg"]
    assert (row["lpips-vgg"], row["clips"], row["against_noise"]) == (pytest.approx(0.4), 2, None)


def test_failing_on_the_hard_clip_is_no_way_to_win():
    records = [make_record("uvcg", clip, e) for clip, e in {"a": 0.5, "b": 0.5, "c": 0.0}.items()]
    records += [make_record("mine", clip, 0.4) for clip in "ab"]
    records.append(make_record("mine", "c", status="failed", reason="out of memory"))
    found = entries(records)
    assert [(row["rank"], row["lpips-vgg"]) for row in found.values()] == [(1, 0.5), (2, 0.4)]
    assert "2/3 (1 failed)" in words(records)
    assert "on 2 of 3 clips" in words(records)
    assert "out of memory" in words(records)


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


def test_a_leader_that_cannot_be_told_from_the_next_is_called_so():
    methods = [("mine", 0.601, 0.02), ("uvcg-robust", 0.6, 0), ("uvcg", 0.1, 0)]
    records = [
        make_record(name, str(clip), effect + wobble * (-1) ** clip)
        for name, effect, wobble in methods
        for clip in range(6)
    ]
    assert "its lead over the runner-up uvcg-robust may be chance" in words(records)


def test_timings_from_a_shared_device_are_plotted_with_a_caveat():
    records = [make_record(cost=make_cost(shared_device=True)), make_record("noise", effect=0.1)]
    (plot,) = (p for p in plan_plots(build_leaderboard(Results(records)), []) if p.kind == "time")
    assert [series.name for series in plot.series] == ["uvcg", "noise"]
    assert "shared device" in plot.x_label


def test_budgets_and_sizes_are_ranked_apart():
    records = [make_record(), make_record(epsilon=4), make_record(size=512)]
    assert [row["rank"] for row in rows(Results(records))] == [1, 1, 1]
    headings = [line for line in words(records).splitlines() if line.startswith("## recon")]
    assert len(set(headings)) == 3


@pytest.mark.parametrize(
    ("theirs", "ranks"),
    [
        (EncoderInfo(name="sdxl-vae", fingerprint="bbb"), [1, 1]),
        (EncoderInfo(name="sd-vae", fingerprint="bbb"), [1, 1]),
        (EncoderInfo(name="sd-1.5", fingerprint="aaa"), [1, 2]),
        (EncoderInfo(name="sd-vae"), [1, 2]),
    ],
)
def test_only_latents_of_one_encoder_share_a_ranking(theirs, ranks):
    judges = {"uvcg": EncoderInfo(name="sd-vae", fingerprint="aaa"), "mine": theirs}
    records = [
        make_record(name, editor=None, judge=judge, scores={"content-erased": score})
        for (name, judge), score in zip(judges.items(), (0.1, 0.2), strict=True)
    ]
    assert [row["rank"] for row in rows(Results(records))] == ranks


def test_lower_similarity_ranks_first_and_latent_pull_never_ranks():
    records = [
        make_record("uvcg", scores={"latent-pull": 0.9, "psnr": 25}),
        make_record("none", scores={"latent-pull": 0.0, "psnr": math.inf}),
        make_record("mine", scores={"latent-pull": 0.1, "psnr": 20}),
    ]
    assert list(entries(records)) == ["mine", "uvcg", "none"]
    assert entries(records)["mine"]["gain_over_uvcg"] == 5
    alone = [make_record(editor=None, scores={"latent-pull": 0.9})]
    assert entries(alone)["uvcg"]["rank"] is None
    assert "Nothing is ranked" in words(alone)


def test_close_methods_are_called_inseparable():
    records = [
        make_record(name, str(clip), effect + 0.01 * clip + wobble * (clip - 2.5))
        for name, effect, wobble in [("uvcg", 0.4, 0), ("mine", 0.401, 0.02), ("noise", 0.1, 0)]
        for clip in range(6)
    ]
    row = entries(records)["mine"]
    assert (row["against_uvcg"], row["against_noise"]) == ("cannot be separated", "stronger")
    assert row["effect_low"] < row["lpips-vgg"] < row["effect_high"]
    assert "its lead over the runner-up uvcg may be chance" in words(records)
    assert "ahead on 3 of 6 clips: cannot be separated" in words(records)


def test_hardware_and_metric_revisions_get_their_own_columns():
    revised = {"lpips-vgg": metric("lpips-vgg", revision="2")}
    found = entries(
        [make_record(), make_record("mine", cost=make_cost(2, hardware=GPU), metrics=revised)]
    )
    columns = ["protect_seconds@1", "protect_seconds@2", "lpips-vgg@1", "lpips-vgg@2"]
    assert [found["uvcg"][column] for column in columns] == [10, None, 0.4, None]
    assert [found["mine"][column] for column in columns] == [None, 2, None, 0.4]
    assert (found["uvcg"]["rank"], found["mine"]["rank"]) == (1, None)


def test_the_ranking_states_its_workload_and_marks_doubtful_costs():
    shared = make_record(method("uvcg", steps=25), cost=make_cost(shared_device=True))
    records = [shared, make_record("imported", effect=0.1, cost=None)]
    assert [row["Seconds"].text for row in table(records, "reconstruct")] == ["10.0†", "unknown"]
    assert "1 clip of 8 frames at 96×96, ε 15/255. Steps: uvcg 25." in words(records)
    assert "GPU" not in words(records)


def test_unknown_evaluations_and_claimed_costs_say_so():
    records = [
        make_record(cost=make_cost(evaluations=None)),
        make_record("mine", effect=0.1, cost=make_cost(self_reported=True)),
    ]
    costs = [(r["Seconds"].text, r["Gradient evals"].text) for r in table(records, "reconstruct")]
    assert costs == [("10.0", "unknown"), ("10.0‡", "400‡")]
    assert table(records[:1], "reconstruct")[0]["Gradient evals"].text == "unknown"
    assert entries(records)["uvcg"]["gradient_evaluations"] is None
    assert "‡ Reported by the entry's authors" in words(records)


def test_peak_memory_is_the_largest():
    records = [make_record(clip=str(n), cost=make_cost(n, memory=n)) for n in (1, 3)]
    row = entries(records)["uvcg"]
    assert (row["peak_memory_bytes"], row["protect_seconds"]) == (3, 2)


def test_a_metric_that_scored_nothing_is_named():
    metrics = {name: metric(name) for name in ("lpips-vgg", "prompt-consistency")}
    assert "No score of prompt-consistency" in words([make_record(metrics=metrics)])


def test_a_long_command_line_is_abridged_in_names():
    lines = [["python", "edit.py", "--input", "{input}", "--output", "{output}", x] for x in "ab"]
    text = words([make_record(editor=method("command", arguments=line)) for line in lines])
    headings = {line for line in text.splitlines() if line.startswith("## command")}
    assert len(headings) == 2
    assert all("python edit.py" in line and "{output}" not in line for line in headings)
    assert '"{output}","b"' in text


def test_a_sweep_over_crf_is_plotted():
    records = [
        make_record(effect=effect, countermeasure=method("h264", crf=crf))
        for crf, effect in [(9, 0.3), (28, 0.1)]
    ]
    assert plots(records)["crf"]["uvcg"] == [(9, 0.3), (28, 0.1)]


def test_transfer_says_where_the_encoder_is_shared():
    records = [
        make_record(effect=0.5 if s == v else 0.2, surrogate=s, victim=v, shares_encoder=s == v)
        for s in "ab"
        for v in "ab"
    ]
    assert [(r["Victim: a"].value, r["Victim: a"].detail) for r in table(records, "Transfer")] == [
        (0.5, "same encoder"),
        (0.2, "other encoder"),
    ]


def test_sweeps_are_joined_in_plots():
    budgets = [
        make_record(epsilon=e, scores={"lpips-vgg": e / 10, "psnr-visibility": 40 - e})
        for e in (4, 8)
    ]
    assert plots(budgets)["visibility"] == {"uvcg": [(32, 0.8), (36, 0.4)]}
    steps = [
        make_record(method("uvcg", steps=n), cost=make_cost(n, evaluations=8 * n)) for n in (5, 20)
    ]
    assert plots(steps)["time"] == {"uvcg": [(5, 0.4), (20, 0.4)]}
    assert plots(steps)["evaluations"] == {"uvcg": [(40, 0.4), (160, 0.4)]}


def test_a_projection_gets_its_own_column_and_no_verdict():
    limits = {"limit_seconds": 2100, "limit_memory_bytes": 10**9, "within_memory": False}
    verdict = Verdict(projected_seconds=9000, within_time=None, **limits)
    (row,) = table([make_record(editor=None, verdict=verdict)], "Budget")
    assert (row["Measured seconds"].value, row["Projected seconds"].value) == (10, 9000)
    assert (row["Time"].text, row["Memory"].text) == ("no verdict", "OVER")


def test_quoted_figures_and_unrun_cells_are_marked():
    record = make_record()
    quoted = ReportedTable(title="Figure 5", columns=["Method", "Seconds"], rows=[["PRIME", 1700]])
    manifest = Manifest(suite="test", cells=[record.id, "later"], reported=[quoted])
    text = words([record], manifest, manifest)
    assert text.count("Figure 5 (paper-reported)") == 1
    assert "| PRIME | 1,700 |" in text
    assert "1 cell done, 1 not yet run" in text
