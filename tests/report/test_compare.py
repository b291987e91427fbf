"""`uvcg compare`, on made-up records."""

import json
import math
import shutil
import subprocess
import sys
import uuid

import pytest

from support import records
from support.records import GPU, method, metric, write_folder, write_saved_run
from support.workspace import REPOSITORY
from uvcg.harness.store.records import SECOND_SEED, EncoderInfo, Verdict

GB, MB = 10**9, 10**6
COSTS = "time", "peak memory", "gradient evaluations"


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


@pytest.fixture
def compare(workspace):
    """Gives the command's JSON for two paths, or two lists of records."""

    def compare(old, new, *options):
        old, new = (
            write_saved_run(workspace.path / name, side) if isinstance(side, list) else side
            for name, side in (("old.json", old), ("new.json", new))
        )
        status = workspace.uvcg("compare", old, new, "--json", *options)
        result = json.loads(workspace.stdout, parse_constant=pytest.fail)
        assert status == (0 if result["passed"] else 1)
        return result

    return compare


@pytest.fixture
def judge(compare):
    """Gives whether it passed, and each score or topic whose outcome was not "same"."""

    def judge(*arguments):
        result = compare(*arguments)
        findings = [f for subject in result["subjects"] for f in subject["findings"]]
        changes = [f for f in findings if f["outcome"] != "same"]
        return result["passed"], {f["score"] or f["topic"]: f["outcome"] for f in changes}

    return judge


def skipped(*measures):
    return dict.fromkeys(measures, "not compared")


def test_an_unchanged_run_passes_through_jitter(judge):
    old = [*run(), make_record("noise", cost=make_cost(0.002))]
    new = run(effect=0.397, cost=make_cost(11, 3 * GB + 60 * MB))
    assert judge(old, [*new, make_record("noise", cost=make_cost(0.2))], "--strict") == (True, {})


@pytest.mark.parametrize(
    ("changes", "measure", "option"),
    [
        ({"cost": make_cost(seconds=13)}, "time", "--time-tolerance=0.4"),
        ({"cost": make_cost(seconds=13)}, "time", "--time-floor=4"),
        ({"cost": make_cost(memory=3 * GB + 200 * MB)}, "peak memory", "--memory-tolerance=300"),
        ({"cost": make_cost(evaluations=440)}, COSTS[2], "--evaluations-tolerance=0.2"),
        ({"effect": 0.38}, "lpips-vgg", "--strength-tolerance=0.1"),
    ],
)
def test_each_planted_regression_fails_alone(judge, changes, measure, option):
    assert judge(run(), run(**changes)) == (False, {measure: "WORSE"})
    assert judge(run(**changes), run()) == (True, {measure: "better"})
    assert judge(run(), run(**changes), option) == (True, {})


def test_one_regression_is_not_hidden_by_other_clips_suites_or_countermeasures(judge):
    old, new = ([make_record(clip=str(clip)) for clip in range(10)] for _ in range(2))
    new[0] = make_record(clip="0", cost=make_cost(memory=3 * GB + 200 * MB))
    assert judge(old, new) == (False, {"peak memory": "WORSE"})
    old, new = (
        [make_record(size=512, suite="budget", cost=make_cost(1000)), make_record(cost=short)]
        for short in (make_cost(10), make_cost(20))
    )
    assert judge(old, new) == (False, {"time": "WORSE"})
    old, new = ([*run(effect=0.9), *run(countermeasure="h264", effect=e)] for e in (0.1, 0.09))
    assert judge(old, new) == (False, {"lpips-vgg": "WORSE"})


@pytest.mark.parametrize(
    ("changes", "surrogate", "shown"),
    [
        ({"version": 2, "code": "new"}, "sd-vae", "sd-vae"),
        ({"parameters": {"steps": 100}}, "sd-vae", "steps=200, sd-vae → steps=100, sd-vae"),
        ({"overrides": {"warm": False}}, "sd-vae", "sd-vae → warm=false, sd-vae"),
        ({}, "sdxl-vae", "sd-vae → sdxl-vae"),
    ],
)
def test_a_changed_protector_is_still_compared(compare, judge, changes, surrogate, shown):
    protector = method("uvcg").model_copy(update={"parameters": {"steps": 200}, "version": 1})
    old = [make_record(protector)]
    changed = protector.model_copy(update=changes)
    new = [make_record(changed, effect=0.3, cost=make_cost(5), surrogate=surrogate)]
    assert judge(old, new) == (False, {"time": "better", "lpips-vgg": "WORSE"})
    assert [subject["parameters"] for subject in compare(old, new)["subjects"]] == [shown]


def test_a_protector_listed_twice_follows_its_nearest_parameters(judge):
    def ablation(steps):
        return [
            make_record(method("uvcg", steps=steps, warm_start=warm), effect=0.4 if warm else 0.2)
            for warm in (True, False)
        ]

    assert judge(ablation(200), ablation(100)[::-1]) == (True, {})
    assert judge(ablation(200), ablation(100)[1:], "--subset") == (True, skipped("cells"))


@pytest.mark.parametrize(
    ("others", "score", "old", "new"),
    [
        ({"lpips-vgg": 0.4}, "content-erased", 0.5, 0.4),
        ({"lpips-vgg": 0.4}, "latent-pull", 0.7, 0.68),
        ({"prompt-consistency": 0.3}, "prompt-consistency-drop", 0.03, 0.02),
        ({}, "psnr", 20, math.inf),
    ],
)
def test_scores_are_gated_by_role_and_direction(judge, others, score, old, new):
    before, after = (run(scores=others | {score: value}) for value in (old, new))
    assert judge(before, after) == (False, {score: "WORSE"})
    assert judge(after, before) == (True, {score: "better"})
    assert judge(after, run(scores=others | {score: new})) == (True, {})


def test_a_run_without_scores_says_that_it_guards_no_strength(judge):
    assert judge(run(scores={}), run(scores={})) == (True, skipped("strength"))


def test_lost_cells_and_scores_fail(judge):
    failure = {"status": "failed", "reason": "out of memory"}
    assert judge(run(), run()[:1]) == (False, {"cells": "MISSING"})
    assert judge(run(), run()[:1], "--subset") == (True, skipped("cells"))
    assert judge(run(), run(**failure)) == (False, {"cells": "FAILED"})
    assert judge(run(), run(status="skipped")) == (False, {"cells": "FAILED"})
    assert judge(run(), [*run(), make_record("mine", **failure)]) == (False, {"cells": "FAILED"})
    assert judge(run(), run(scores={"psnr": 20})) == (False, {"lpips-vgg": "MISSING"})
    assert judge(run(), [*run(), make_record("mine")]) == (True, skipped("cells"))


@pytest.mark.parametrize(
    ("cost", "measures"),
    [
        (make_cost(99, 9 * GB, hardware=GPU), COSTS[:2]),
        (make_cost(99, shared_device=True), COSTS[:1]),
        (make_cost(99, self_reported=True), COSTS),
        (None, COSTS),
    ],
)
def test_a_time_that_could_not_be_compared_fails_unless_excused(judge, cost, measures):
    whole, partly = run(), [run()[0], run(cost=cost)[1]]
    for old, new in (whole, partly), (partly, whole):
        assert judge(old, new) == (False, skipped(*measures))
        assert judge(old, new, "--no-strict") == (True, skipped(*measures))


def test_a_cached_result_is_never_compared_with_itself(judge):
    cached = run()
    again = [record.model_copy(update={"created": "2025-02-01T00:00:00Z"}) for record in cached]
    nothing = skipped(*COSTS, "lpips-vgg")
    assert judge(cached, again) == judge(cached, again, "--no-strict") == (False, nothing)
    assert judge(cached, cached) == (False, nothing)
    assert judge(cached, [again[0], run()[1]]) == (False, nothing)
    second_seed = make_record(SECOND_SEED)
    assert judge([*run(), second_seed], [*run(), second_seed]) == (True, {})


def test_scores_that_changed_their_meaning_are_not_compared(judge):
    revised = run(effect=0, metrics={"lpips-vgg": metric("lpips-vgg", "2")})
    assert judge(run(), revised) == (True, skipped("lpips-vgg"))
    old, new = (
        run(editor=method("reconstruct").model_copy(update={"version": n}), effect=1 / n)
        for n in (1, 2)
    )
    assert judge(old, new) == (True, skipped("lpips-vgg"))
    old, new = (
        run(scores={"latent-pull": 0.5}, judge=EncoderInfo(name="sd-vae", fingerprint=weights))
        for weights in "ab"
    )
    assert judge(old, new) == (True, skipped("latent-pull"))


@pytest.mark.parametrize(
    ("cost", "measure"),
    [
        (make_cost(memory=34 * GB, hardware=GPU), "memory budget"),
        (make_cost(seconds=4200, hardware=GPU), "time budget"),
    ],
)
def test_a_broken_budget_fails_whatever_the_baseline(judge, cost, measure):
    new = [run(verdict=make_verdict())[0], run(cost=cost, verdict=make_verdict())[1]]
    for old in run(), run(status="failed"), [make_record("another")]:
        passed, outcomes = judge(old, new, "--subset", "--no-strict")
        assert (passed, outcomes[measure]) == (False, "OVER BUDGET")


def test_a_budget_without_a_verdict_does_not_fail(judge):
    short = make_verdict(within_time=None, projected_seconds=9e4)
    outcomes = {"time budget": "not compared", "memory budget": "within budget"}
    assert judge(run(), run(verdict=short)) == (True, outcomes)


@pytest.mark.parametrize("changes", [{"size": 64}, {"epsilon": 8}, {"seed": 1}])
def test_a_first_run_fails_and_says_that_it_is_the_first(compare, tmp_path, changes):
    new = run(verdict=make_verdict(), **changes)
    alone = write_saved_run(tmp_path / "saved" / "0001_run.json", new).parent
    for result in compare(run(), new), compare(run(), new, "--no-strict"), compare(alone, alone):
        assert (result["passed"], result["baseline"]) == (False, None)
        assert "first run" in result["summary"]
        assert "Compared:" not in result["summary"]


def test_each_suite_needs_a_baseline_on_its_hardware(compare):
    added = [*run(), *run(size=512, suite="budget")]
    for new, first in (added, "first run of budget"), (run(cost=make_cost(hardware=GPU)), "first"):
        result = compare(run(), new)
        assert (result["passed"], first in result["summary"]) == (False, True)
        assert compare(run(), new, "--no-strict")["passed"]


@pytest.mark.parametrize("write", [write_folder, write_saved_run])
def test_the_baseline_is_the_latest_with_the_same_workload_and_hardware(compare, tmp_path, write):
    history = [
        {"cost": make_cost(99, hardware=GPU)},
        {"cost": make_cost(hardware=GPU)},
        {},
        {"cost": make_cost(hardware=GPU), "size": 64},
        {"cost": make_cost(hardware=GPU), "steps": 3},
        {"cost": make_cost(20, hardware=GPU)},
    ]
    for day, changes in enumerate(history, 1):
        created = f"2025-01-0{day}T00:00:00Z"
        write(tmp_path / "all" / f"000{day}_run.json", run(created=created, **changes))
    result = compare(tmp_path / "all", tmp_path / "all")
    assert "0002_run" in result["baseline"]
    assert result["summary"].startswith("Failed: 1 check broken (time).")


def test_a_baseline_of_format_1_outlives_new_parameters_versions_and_scores(judge, tmp_path):
    def declared(info):
        parameters = info.parameters | {"added": 1}
        return info.model_copy(update={"version": 1, "parameters": parameters})

    stored = shutil.copytree(REPOSITORY / "tests" / "formats" / "1", tmp_path / "stored")
    (file,) = stored.glob("records/*.json")
    old = records.Record.model_validate_json(file.read_bytes())
    metrics = {name: declared(info) for name, info in old.metrics.items()}
    today = {
        "metrics": metrics | {"content-erased": metric("content-erased")},
        "scores": old.scores | {"content-erased": 0.5},
        "editor": declared(old.editor),
        "cost": old.cost.model_copy(update={"measurement": "anew"}),
    }
    assert judge(stored, [old.model_copy(update=today)]) == (True, {})


def test_each_format_shows_the_figures_and_keeps_text_as_text(workspace, compare, tmp_path):
    name = "[red]a|b<i>"
    old = write_folder(tmp_path / "old", [make_record(name, scores={"psnr": 20})])
    slow = make_record(name, scores={"psnr": math.inf}, cost=make_cost(15))
    new = write_saved_run(tmp_path / "slow.json", [slow])
    assert workspace.uvcg("compare", old, new, "--markdown") == 1
    assert "| time | 10.00 s | 15.00 s | WORSE" in workspace.stdout
    assert r"\[red\]a\|b\<i\>" in workspace.stdout
    assert workspace.uvcg("compare", old, new) == 1
    assert all(text in workspace.stdout for text in (name, "15.00 s", "WORSE"))
    strength = compare(old, new)["subjects"][0]["findings"][-1]
    assert [strength[key] for key in ("score", "old", "new")] == ["psnr", 20, "Infinity"]
    assert workspace.uvcg("compare", old, new, "--strength-tolerance=nan") == 2
    assert workspace.uvcg("compare", old, new, "--json", "--markdown") == 2


def test_swapped_runs_are_pointed_out(workspace, compare):
    earlier, later = run(), run(created="2025-02-01T00:00:00Z")
    compare(earlier, later)
    assert not workspace.stderr
    compare(later, earlier)
    assert "swapped" in workspace.stderr


def test_the_stored_baselines_compare_with_no_heavy_library():
    script = """
import sys
from glob import glob
from uvcg.harness.cli.main import app
app(["compare", *sorted(glob("results/benchmarks/*/000[34]_*.json"))], standalone_mode=False)
sys.exit(", ".join({"torch", "pandas"} & set(sys.modules)) or 0)
"""
    command = [sys.executable, "-c", script]
    result = subprocess.run(command, cwd=REPOSITORY, capture_output=True, text=True)
    assert (result.returncode, result.stderr) == (0, "")
    assert "Passed." in result.stdout
