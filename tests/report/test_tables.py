"""What the tables of `uvcg report` say."""

import json

import pytest

from support.records import GPU, make_cost, make_record, method, write_folder, write_saved_run
from support.reports import columns, command, markdown_tables
from uvcg import InputError
from uvcg.harness.store.records import ReportedTable, Verdict

WOVEN, WIDE = method("pattern", shape="woven"), method("pattern", shape="wide")
SCORES = [
    # Lossless, after H.264, after resizing, and lossless on another encoder.
    ("uvcg", 0.7, 0.35, 0.15, 0.36),
    ("robust", 0.6, 0.5, 0.45, 0.3),
    ("even", 0.34, 0.34, 0.33, 0.3),
    (WOVEN, 0.4, 0.38, 0.1, 0.2),
    (WIDE, 0.2, 0.27, 0.3, 0.1),
]


def cell(name, clip, effect, **fields):
    """A cell with no cost or visibility, so that no time goes into plots."""
    return make_record(name, str(clip), **{"scores": {"lpips-vgg": effect}, "cost": None} | fields)


def run(clips=6):
    records = []
    for name, *effects in SCORES:
        shares = None if name in (WOVEN, WIDE) else False
        unseen = {"editor": None, "victim": "sdxl-vae", "shares_encoder": shares}
        places = [{}, {"countermeasure": "h264"}, {"countermeasure": "resize"}, unseen]
        for effect, place in zip(effects, places, strict=True):
            records += [cell(name, n, effect * (0.95 + n / 50), **place) for n in range(clips)]
    return records


@pytest.fixture
def report(tmp_path):
    """Report on records. Return the tables, and keep the rest as attributes."""

    def write(records, *options, **manifest):
        write.printed = command("report", write_folder(tmp_path, records, **manifest), *options)
        write.text = (tmp_path / "leaderboard.md").read_text("utf-8")
        tables = markdown_tables(tmp_path)
        write.title, write.headline = next(iter(tables.items()))
        return tables

    return write


def test_the_headline_ranks_by_the_worst_case_and_meets_each_countermeasures_pattern(
    report, tmp_path
):
    tables = report(run(), "--against", "robust")
    headings = "#", "Protector", "Lossless", "Worst case", "Under", "Unseen encoder"
    assert columns(report.headline, *headings, "Beats pattern", "Against robust") == [
        ("1", "robust", "0.600", "0.450", "resize", "0.300", "yes", "–"),
        # Its worst case is above the pattern's, but that was under another countermeasure.
        ("2", "even", "0.340", "0.330", "resize", "0.300", "no", "-0.120"),
        ("3", "best pattern", "0.400", "0.300", "resize", "0.200", "–", "-0.150"),
        ("4", "uvcg", "0.700", "0.150", "resize", "0.360", "no", "-0.300"),
    ]
    assert "robust against even: stronger, p = 0.031." in report.text
    resized = tables["reconstruct on sd-vae, after resize, ε 15, 96×96"]
    assert columns(resized, "#", "Protector", "Beats pattern") == [
        ("1", "robust", "yes"),
        ("2", "even", "yes"),
        ("3", "pattern (shape=wide)", "–"),
        ("4", "uvcg", "no"),
    ]
    assert resized[0]["95% interval"] == "[0.432, 0.468]"
    first = json.loads((tmp_path / "leaderboard.json").read_bytes())["entries"][0]
    gain = first["differences"]["robust"]
    assert (gain["against"], gain["wins"], gain["mean"]) == (
        "robust on sd-vae",
        6,
        pytest.approx(first["gain_over_robust"]),
    )


def test_the_leader_is_tested_against_the_runner_up_alone(report):
    """The best of many equals would stand out from those further down."""
    methods = [("first", 0.601, 0.02), ("second", 0.6, 0), ("third", 0.1, 0)]
    report([cell(name, n, e + wobble * (-1) ** n) for name, e, wobble in methods for n in range(6)])
    assert "first against second: cannot be separated" in report.text
    assert "against third" not in report.text


def test_missing_scores_unrank_only_those_who_lack_them(report):
    def fails(record):
        return (record.protector.name, record.countermeasure.name) == ("uvcg", "resize")

    failed = {"status": "failed", "scores": {}, "reason": "out of memory"}
    records = [r.model_copy(update=failed) if fails(r) else r for r in run()]
    records += [cell("lucky", "0", 0.99), cell("robust", "0", 0.01, countermeasure="blur")]
    tables = report([r for r in records if (r.protector.name, r.clip.name) != ("even", "5")])
    assert report.title.startswith("lpips-vgg on 5 clips: ")
    assert columns(report.headline, "#", "Protector", "Scored clips", "Lossless", "Worst case") == [
        ("1", "robust", "6/6", "0.594", "0.446"),
        ("2", "even", "5/6", "0.337", "0.327"),
        ("3", "best pattern", "6/6", "0.396", "0.297"),
        ("–", "uvcg", "0/6", "0.693", "incomplete"),
        ("–", "lucky", "1/6", "incomplete", "incomplete"),
    ]
    assert report.headline[0]["Beats pattern"] == "unproven"
    assert "comparable scores: reconstruct on sd-vae, after blur" in report.text
    assert columns(tables["Cells with no score"], "Reason", "Cells") == [
        ("failed: out of memory", "6")
    ]


def test_protectors_are_crossed_with_editors_and_few_rankings_are_printed(report):
    editors = [("sdedit", "small"), ("sdedit", "large"), ("tokenflow", "small")]
    records = [
        cell(name, 0, 0, editor=editor, victim=victim, countermeasure=countermeasure, scores=scores)
        for number, (editor, victim) in enumerate(editors)
        for name, effect in [("uvcg", 0.5 + number / 10), ("pattern", 0.55)]
        for countermeasure, kept in [("none", 1), ("upload", 0.5)]
        for scores in [{"lpips-vgg": effect * kept, "vmaf": 40 + number + kept}]
    ]
    report(records)
    assert columns(report.headline, "Editor", "#", "Protector", "Lossless", "After upload") == [
        ("sdedit on large", "1", "uvcg", "0.600", "0.300"),
        ("sdedit on large", "2", "best pattern", "0.550", "0.275"),
        ("sdedit on small", "1", "best pattern", "0.550", "0.275"),
        ("sdedit on small", "2", "uvcg", "0.500", "0.250"),
        ("tokenflow on small", "1", "uvcg", "0.700", "0.350"),
        ("tokenflow on small", "2", "best pattern", "0.550", "0.275"),
    ]
    assert "Unseen encoder" not in report.headline[0]
    _, last = report.printed.split("tokenflow on small, after upload")
    assert ["1", "uvcg", "0.350", "unproven", "42.50"] in map(str.split, last.splitlines())


def test_doubtful_figures_are_marked_and_machines_stay_apart(report):
    optimising = method("a").model_copy(update={"optimises": ["lpips-vgg"]})
    report(
        [
            cell(optimising, 0, 0.9, cost=make_cost(shared_device=True, evaluations=None)),
            cell("b", 0, 0.8, cost=make_cost(2, 10**9, hardware=GPU, self_reported=True)),
            cell("imported", 0, 0.7),
        ]
    )
    headings = "Protector", "Seconds@1", "Seconds@2", "Gradients", "Peak GB@1", "Peak GB@2"
    assert columns(report.headline, *headings) == [
        ("a*", "10.0†", "–", "unknown", "3.00", "–"),
        ("b", "–", "2.00‡", "400‡", "–", "1.00‡"),
        ("imported", *["unknown"] * 5),
    ]
    for note in (
        "* Optimises",
        "† Timed",
        "‡ Reported",
        "2 is of protecting 8 frames, on Test G",
    ):
        assert note in report.text


def sweep(protector, efficiency, loudness):
    """It erases `efficiency` for each unit of LPIPS, whatever its loudness at a given ε."""
    records = []
    for epsilon in 4, 8, 16:
        for clip in range(6):
            seen = loudness * epsilon * (1 + clip / 50)
            scores = {"content-erased": efficiency * seen, "lpips-vgg-visibility": seen}
            records.append(cell(protector, clip, 0, epsilon=epsilon, scores=scores))
    return records


def test_loudness_buys_nothing_at_equal_visibility(report):
    records = sweep("loud", 1, 0.04) + sweep("subtle", 1.5, 0.02) + sweep("faint", 9, 0.001)
    # A weak pattern that misses the level on one clip must cost nobody that clip.
    weak = method("pattern", shape="weak")
    records += [record for record in sweep(weak, 0.1, 0.02) if record.clip.name != "0"]
    tables = report(records + sweep(weak, 0.1, 0.001)[::6] + sweep("pattern", 0.5, 0.02))
    assert report.headline[0]["Protector"] == "loud"
    assert "ε 16" in report.title
    (title,) = (title for title in tables if title.startswith("At LPIPS-VGG "))
    level = float(title.split()[2].rstrip(":"))
    *ranked, faint = columns(tables[title], "Protector", "content-erased", "95% interval")
    assert [name for name, *_ in ranked] == ["subtle", "loud", "pattern"]
    expected = pytest.approx([1.5 * level, level, 0.5 * level], abs=0.001)
    assert [float(score) for _, score, _ in ranked] == expected
    assert all(interval.startswith("[") for *_, interval in ranked)
    assert faint == ("faint", "out of range", "–")


def test_projected_quoted_and_missing_figures_are_told_from_measured_ones(report):
    limits = {"limit_seconds": 2100, "limit_memory_bytes": 10**9, "within_memory": False}
    verdict = Verdict(projected_seconds=9000, within_time=None, **limits)
    record = make_record(editor=None, verdict=verdict, scores={}, metrics=make_record().metrics)
    quoted = ReportedTable(title="Figure 5", columns=["Method", "Seconds"], rows=[["PRIME", 1700]])
    tables = report([record], cells=[record.id, "later"], reported=[quoted, quoted])
    (budget,) = (rows for title, rows in tables.items() if title.startswith("Budget on Test CPU"))
    assert columns(budget, "Measured seconds", "Projected seconds", "Time", "Memory") == [
        ("10.00", "9,000", "no verdict (2,100 s)", "OVER (1 GB)")
    ]
    assert tables["Figure 5 (paper-reported)"] == [{"Method": "PRIME", "Seconds": "1,700"}]
    assert report.text.count("Figure 5") == 1
    for part in "1 cell done, 1 not yet run", "No score of lpips-vgg, psnr", "Nothing is ranked":
        assert part in report.printed


def test_saved_runs_are_listed_in_order(tmp_path):
    for day in 2, 1:
        record = cell("uvcg", 0, 0, scores={}, cost=make_cost(day), created=f"2025-01-0{day}")
        write_saved_run(tmp_path / "Linux" / f"000{day}_run.json", [record])
    assert "0001_run" in command("report", tmp_path)
    (history,) = (rows for title, rows in markdown_tables(tmp_path).items() if "History" in title)
    assert columns(history, "Run", "Seconds") == [("0001_run", "1.000"), ("0002_run", "2.000")]


@pytest.mark.parametrize("name", ["robsut", "uvcg (steps=1)"])
def test_an_unknown_entry_is_refused_before_anything_is_written(report, tmp_path, name):
    with pytest.raises(InputError, match=r"no entry is named .*robust"):
        report(run(1), "--against", name)
    assert not (tmp_path / "leaderboard.json").exists()
