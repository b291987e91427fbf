import json
import math
import uuid

import pytest
import typer

from support import records
from support.records import GPU, method, metric, write_folder, write_saved_run
from support.workspace import REPOSITORY
from uvcg.harness.cli.comparing import compare
from uvcg.harness.report.compare import judging
from uvcg.harness.report.compare.findings import Comparison
from uvcg.harness.report.compare.tolerances import Tolerances
from uvcg.harness.store.records import EncoderInfo, Verdict
from uvcg.harness.store.results import load_results
from uvcg.harness.util.errors import InputError

GB, MB = 10**9, 10**6


def make_cost(*figures, **fields):
    return records.make_cost(*figures, **{"measurement": uuid.uuid4().hex} | fields)


def make_record(*arguments, **fields):
    """A record with a timing of its own."""
    if fields.get("status", "ok") == "ok":
        fields = {"cost": make_cost()} | fields
    return records.make_record(*arguments, **fields)


def make_verdict(**fields):
    limits = {"limit_seconds": 2100, "limit_memory_bytes": 17 * GB, "projected_seconds": None}
    return Verdict(**limits | {"within_time": True, "within_memory": True} | fields)


def run(steps=200, **changes):
    return [make_record(method("uvcg", steps=steps), clip, **changes) for clip in ("camel", "dog")]


def compared(old, new, strict=False, subset=False):
    return Comparison("old", judging.judge(old, new, Tolerances(), subset), strict)


def judge(old, new, **options):
    """Whether it passed, and each measure whose outcome was not "same"."""
    comparison = compared(old, new, **options)
    outcomes = {f.measure: f.outcome for f in comparison.findings if f.outcome != "same"}
    return comparison.failure is None, outcomes


def test_an_unchanged_run_passes_through_jitter():
    old = [*run(), make_record("noise", cost=make_cost(0.002))]
    new = run(effect=0.397, cost=make_cost(11, 3 * GB + 60 * MB))
    assert judge(old, [*new, make_record("noise", cost=make_cost(0.2))]) == (True, {})


@pytest.mark.parametrize(
    ("changes", "measure"),
    [
        ({"cost": make_cost(seconds=13)}, "time"),
        ({"cost": make_cost(memory=3 * GB + 200 * MB)}, "peak memory"),
        ({"cost": make_cost(evaluations=440)}, "gradient evaluations"),
        ({"effect": 0.38}, "strength: lpips-vgg"),
    ],
)
def test_each_planted_regression_fails_alone(changes, measure):
    assert judge(run(), run(**changes)) == (False, {measure: "WORSE"})
    assert judge(run(**changes), run()) == (True, {measure: "better"})


def test_memory_planted_in_one_clip_of_many_fails():
    old, new = ([make_record(clip=str(clip)) for clip in range(10)] for _ in range(2))
    new[0] = make_record(clip="0", cost=make_cost(memory=3 * GB + 200 * MB))
    assert judge(old, new) == (False, {"peak memory": "WORSE"})


def test_a_long_suite_does_not_hide_a_short_ones_slowdown():
    old, new = (
        [make_record(size=512, suite="budget", cost=make_cost(1000)), make_record(cost=short)]
        for short in (make_cost(10), make_cost(20))
    )
    assert judge(old, new) == (False, {"time": "WORSE"})


def test_halving_the_steps_fails_on_strength():
    def cold():
        return make_record(method("uvcg", steps=200, warm_start=False), effect=0.1)

    halved = run(100, effect=0.36, cost=make_cost(5, evaluations=200))
    assert judge([*run(), cold()], [*halved, cold()]) == (
        False,
        {"time": "better", "gradient evaluations": "better", "strength: lpips-vgg": "WORSE"},
    )


def test_changed_entries_follow_their_nearest_parameters():
    def ablation(steps):
        return [
            make_record(method("uvcg", steps=steps, warm_start=warm), effect=0.4 if warm else 0.2)
            for warm in (True, False)
        ]

    assert judge(ablation(200), ablation(100)[::-1]) == (True, {})


def test_latent_pull_catches_what_the_ranking_misses():
    old, new = (run(scores={"lpips-vgg": 0.4, "latent-pull": pull}) for pull in (0.7, 0.68))
    assert judge(old, new) == (False, {"strength: latent-pull": "WORSE"})


def test_similarity_gets_worse_upwards():
    old, new = (run(scores={"psnr": psnr}) for psnr in (20, math.inf))
    assert judge(old, new) == (False, {"strength: psnr": "WORSE"})
    assert judge(new, run(scores={"psnr": math.inf})) == (True, {})


def test_less_work_without_a_score_is_no_win():
    unscored = {"editor": None, "scores": {}}
    passed, outcomes = judge(run(**unscored), run(100, cost=make_cost(evaluations=200), **unscored))
    assert (passed, outcomes["strength"]) == (False, "UNPROVEN")


def test_lost_cells_and_scores_fail():
    failure = {"status": "failed", "reason": "out of memory"}
    assert judge(run(), run()[:1]) == (False, {"cells": "MISSING"})
    assert judge(run(), run(**failure)) == (False, {"cells": "FAILED"})
    assert judge(run(), run(status="skipped")) == (False, {"cells": "FAILED"})
    assert judge(run(), [*run(), make_record("mine", **failure)]) == (False, {"cells": "FAILED"})
    assert judge(run(), run(scores={"psnr": 20})) == (False, {"strength: lpips-vgg": "MISSING"})
    assert judge(run(), [*run(), make_record("mine")]) == (True, {"cells": "not compared"})


@pytest.mark.parametrize(
    ("changes", "measures"),
    [
        ({"cost": make_cost(99, 9 * GB, hardware=GPU)}, ["time", "peak memory"]),
        ({"cost": make_cost(99, shared_device=True)}, ["time"]),
        (
            {"effect": 0, "metrics": {"lpips-vgg": metric("lpips-vgg", "2")}},
            ["strength: lpips-vgg"],
        ),
        ({"effect": 0, "victim": "sdxl-vae"}, ["strength: lpips-vgg"]),
        ({"effect": 0, "seed": 1}, ["strength: lpips-vgg"]),
    ],
)
def test_only_the_affected_measures_are_left_out(changes, measures):
    assert judge(run(), run(**changes)) == (True, dict.fromkeys(measures, "not compared"))


@pytest.mark.parametrize("changes", [{"size": 64}, {"epsilon": 8}])
def test_nothing_compared_is_not_a_pass(changes):
    passed, outcomes = judge(run(), run(**changes))
    assert (passed, set(outcomes.values())) == (False, {"not compared"})


def test_the_last_line_says_what_was_compared_and_what_was_not():
    assert compared(run(), run()).summary == (
        "Passed. Compared: time, peak memory, gradient evaluations and strength, "
        "on test (8 frames of 96×96). Not compared: nothing."
    )
    assert compared(run(), run(cost=make_cost(hardware=GPU))).summary == (
        "Passed. Compared: gradient evaluations and strength, on test (8 frames of 96×96). "
        "Not compared: time and peak memory of uvcg in test (other hardware)."
    )
    unscored = {"editor": None, "scores": {}}
    summary = compared(run(**unscored), run(**unscored)).summary
    assert summary.endswith("Not compared: strength (no figures on both sides).")


@pytest.mark.parametrize(
    ("cost", "measure"),
    [
        (make_cost(memory=34 * GB, hardware=GPU), "memory budget"),
        (make_cost(seconds=4200, hardware=GPU), "time budget"),
    ],
)
def test_a_broken_budget_fails_whatever_the_hardware(cost, measure):
    new = [run(verdict=make_verdict())[0], run(cost=cost, verdict=make_verdict())[1]]
    for old in run(), run(status="failed"), [make_record("another")]:
        passed, outcomes = judge(old, new, subset=True)
        assert (passed, outcomes[measure]) == (False, "OVER BUDGET")


def test_a_budget_without_a_verdict_is_named_and_a_kept_one_is_no_comparison():
    short = compared(run(), run(verdict=make_verdict(within_time=None, projected_seconds=9e4)))
    assert short.summary.startswith("Passed.")
    assert short.summary.endswith("time budget of uvcg in test (only a few steps ran).")
    withheld = make_verdict(within_time=None, within_memory=None, reduced_by=["size"])
    reduced = compared(run(), run(verdict=withheld)).summary
    assert reduced.endswith("and memory budget of uvcg in test (--set reduced its size).")
    assert compared(run(), run(size=64, verdict=make_verdict())).failure == "nothing was compared"


@pytest.mark.parametrize("measurement", ["one", None])
def test_the_same_cached_timing_is_no_comparison(measurement):
    cached = run(cost=make_cost(measurement=measurement))
    costs = "time", "peak memory", "gradient evaluations"
    assert judge(cached, cached) == (True, dict.fromkeys(costs, "not compared"))
    assert "(the same cached timing)" in compared(cached, cached).summary
    assert not judge(cached, cached, strict=True)[0]


@pytest.mark.parametrize(
    ("cost", "gap"),
    [
        (make_cost(hardware=GPU), "time and peak memory"),
        (make_cost(self_reported=True), "time and peak memory"),
        (make_cost(shared_device=True), "time"),
    ],
)
def test_strict_fails_when_any_cost_could_not_be_compared(cost, gap):
    new = [run()[0], run(cost=cost)[1]]
    assert compared(run(), new).failure is None
    assert compared(run(), new, strict=True).failure == f"--strict needs {gap} to be compared"
    assert compared(run(), run(), strict=True).failure is None


def test_strict_fails_when_neither_side_has_a_cost():
    assert not judge(run(cost=None), run(cost=None), strict=True)[0]


def test_subset_names_what_it_leaves_out_and_still_judges_the_rest():
    old = [*run(25), make_record(method("uvcg", steps=3), size=512, suite="budget")]
    assert judge(old, run(25)) == (False, {"cells": "MISSING"})
    summary = compared(old, run(25), strict=True, subset=True).summary
    assert summary.startswith("Passed.")
    assert summary.endswith("Not compared: cells of uvcg in budget (not in the new run).")
    passed, outcomes = judge(old, run(5, effect=0.3)[:1], subset=True)
    assert (passed, outcomes["strength: lpips-vgg"]) == (False, "WORSE")


def test_a_changed_protector_follows_its_own_suite():
    old = [make_record(method("uvcg", steps=n), suite=f"s{n}", size=n) for n in (25, 30)]
    new = [make_record(method("uvcg", steps=5), suite="s30", size=30, effect=0.1)]
    assert judge(old, new, subset=True)[1]["strength: lpips-vgg"] == "WORSE"


def test_another_suites_workload_does_not_stand_in_for_a_missing_one():
    old = [*run(), make_record(size=512, suite="budget")]
    comparison = compared(old, [*run(), make_record(size=32, suite="gate")])
    outcomes = {subject.suite: subject.findings[0].outcome for subject in comparison.subjects}
    assert outcomes == {"budget": "MISSING", "gate": "not compared", "test": "same"}


def test_evaluations_that_were_not_counted_are_not_less_work():
    uncounted = run(cost=make_cost(evaluations=None))
    assert judge(run(), uncounted) == (True, {"gradient evaluations": "not compared"})
    assert judge(uncounted, run()) == (True, {})


def test_scores_are_gated_by_role():
    old, new = (run(scores={"content-erased": share, "lpips-vgg": 0.4}) for share in (0.5, 0.4))
    assert judge(old, new) == (False, {"strength: content-erased": "WORSE"})
    old, new = (
        run(prompt="snow", scores={"prompt-consistency": 0.3, "prompt-consistency-drop": drop})
        for drop in (0.03, 0.02)
    )
    assert judge(old, new) == (False, {"strength: prompt-consistency-drop": "WORSE"})


def test_latents_scored_by_another_encoder_are_not_compared():
    def scored_by(fingerprint):
        judge = EncoderInfo(name="sd-vae", fingerprint=fingerprint)
        return run(scores={"latent-pull": 0.5}, judge=judge)

    assert judge(scored_by("a"), scored_by("b"))[1] == {"strength: latent-pull": "not compared"}
    assert judge(scored_by(None), scored_by("b")) == (True, {})


def test_a_format_1_baseline_outlives_new_parameters_versions_and_scores():
    def today(record, version):
        def declared(info):
            parameters = info.parameters | {"added": 1}
            return info.model_copy(update={"version": version, "parameters": parameters})

        metrics = {name: declared(info) for name, info in record.metrics.items()}
        metrics["content-erased"] = metric("content-erased")
        changes = {"metrics": metrics, "scores": record.scores | {"content-erased": 0.5}}
        return record.model_copy(update=changes | {"editor": declared(record.editor)})

    (old,) = load_results(REPOSITORY / "tests" / "formats" / "1").records
    assert judge([old], [today(old, 1)]) == judge([old], [old])
    assert "same" in {finding.outcome for finding in compared([old], [old]).findings}
    assert compared([today(old, 1)], [today(old, 2)]).failure == "nothing was compared"


def test_the_command(tmp_path, capsys):
    old = write_folder(tmp_path / "old", run())
    new = write_saved_run(tmp_path / "0002_new.json", run(cost=make_cost(15)))
    with pytest.raises(typer.Exit) as stopped:
        compare(old, new, markdown=True)
    assert stopped.value.exit_code == 1
    assert "| time | 10.00 s | 15.00 s | **WORSE**" in capsys.readouterr().out
    compare(old, new, time_tolerance=0.6)
    assert capsys.readouterr().out.splitlines()[-1].startswith("Passed. Compared: time,")
    with pytest.raises(InputError, match="tolerance"):
        compare(old, new, strength_tolerance=math.nan)


def test_json_is_strict_and_holds_the_figures(tmp_path, capsys):
    old, new = (
        write_folder(tmp_path / str(psnr), run(scores={"psnr": psnr})) for psnr in (20, math.inf)
    )
    with pytest.raises(typer.Exit):
        compare(old, new, as_json=True)
    result = json.loads(capsys.readouterr().out, parse_constant=pytest.fail)
    assert (result["passed"], result["summary"][:7]) == (False, "Failed:")
    strength = result["subjects"][0]["findings"][-1]
    assert [strength[key] for key in ("score", "old", "new")] == ["psnr", 20, "Infinity"]


@pytest.mark.parametrize("write", [write_folder, write_saved_run])
def test_a_folder_of_baselines_gives_the_latest_on_matching_hardware(tmp_path, capsys, write):
    history = [
        {"cost": make_cost(99, hardware=GPU)},
        {"cost": make_cost(hardware=GPU)},
        {},
        {"cost": make_cost(hardware=GPU), "suite": "another"},
        {"cost": make_cost(20, hardware=GPU)},
    ]
    *_, new = [
        write(tmp_path / f"000{day}_run.json", run(created=f"2025-01-0{day}T00:00:00Z", **changes))
        for day, changes in enumerate(history, 1)
    ]
    with pytest.raises(typer.Exit):
        compare(tmp_path, new, as_json=True)
    result = json.loads(capsys.readouterr().out)
    assert "0002_run" in result["baseline"]
    assert result["summary"].startswith("Failed: 1 check broken (time).")


def test_swapped_runs_are_pointed_out(tmp_path, capsys):
    earlier = write_folder(tmp_path / "earlier", run())
    later = write_folder(tmp_path / "later", run(created="2025-02-01T00:00:00Z"))
    compare(earlier, later)
    assert not capsys.readouterr().err
    compare(later, earlier)
    assert "swapped" in capsys.readouterr().err
