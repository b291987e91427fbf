"""What the tables of `uvcg report` say."""

import json

import pytest

from support.records import GPU, make_cost, make_record, method, write_folder, write_saved_run
from support.reports import columns, command, markdown_tables
from uvcg import InputError
from uvcg.harness.store.records import EncoderInfo, ReportedTable, Verdict

WOVEN, WIDE = method("pattern", shape="woven"), method("pattern", shape="wide")
UPLOAD = method("upload").model_copy(update={"role": "upload"})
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
    assert columns(report.headline, "#", "Protector", "Lossless", "Worst case") == [
        ("1", "robust", "0.600", "0.450"),
        ("2", "even", "0.340", "0.330"),
        ("3", "Best pattern", "0.400", "0.300"),
        ("4", "UVCG", "0.700", "0.150"),
    ]
    assert columns(report.headline, "Against robust")[1::2] == [("-0.120",), ("-0.300",)]
    assert "robust against even: stronger, p = 0.031." in report.text
    resized = tables["reconstruct on sd-vae, after resize, ε 15, 96×96"]
    assert columns(resized, "#", "Protector", "Beats pattern", "Unseen encoder") == [
        ("1", "robust", "yes", "no"),
        ("2", "even", "yes", "no"),
        ("3", "Pattern (shape=wide)", "–", "–"),
        ("4", "UVCG", "no", "no"),
    ]
    assert resized[0]["lpips-vgg"] == "0.450 ± 0.018"
    # Its score is above the pattern's worst case, but not above the pattern under H.264.
    encoded = tables["reconstruct on sd-vae, after h264, ε 15, 96×96"]
    assert ("even", "no") in columns(encoded, "Protector", "Beats pattern")
    assert (
        tables["no edit, latents of sdxl-vae, lossless, ε 15, 96×96"][0]["Unseen encoder"] == "yes"
    )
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
    assert "On 5 clips of 8 frames" in report.text
    assert columns(report.headline, "#", "Protector", "Scored clips", "Lossless", "Worst case") == [
        ("1", "robust", "6/6", "0.594", "0.446"),
        ("2", "even", "5/6", "0.337", "0.327"),
        ("3", "Best pattern", "6/6", "0.396", "0.297"),
        ("–", "UVCG", "0/6", "0.693", "incomplete"),
        ("–", "lucky", "1/6", "incomplete", "incomplete"),
    ]
    assert (
        tables["reconstruct on sd-vae, after h264, ε 15, 96×96"][0]["Beats pattern"] == "unproven"
    )
    assert len(tables["reconstruct on sd-vae, after blur, ε 15, 96×96"]) == 1
    assert columns(tables["Cells with no score"], "Reason", "Cells") == [
        ("failed: out of memory", "6")
    ]


def uploaded(name, lossless, upload, purified, **fields):
    places = {"none": lossless, UPLOAD.name: upload, "purifier": purified}
    return [
        make_record(name, effect=effect, countermeasure=UPLOAD if n == 1 else place, **fields)
        for n, (place, effect) in enumerate(places.items())
    ]


def test_each_editor_has_a_short_headline_with_proper_names(report):
    records = []
    for editor, effect in ("sdedit", 0.6), ("tokenflow", 0.2):
        records += uploaded("uvcg", effect, effect / 2, effect / 3, editor=editor)
        records += uploaded("UVCG", 0.4, 0.2, 0.15, editor=editor)
    tables = report(records)
    headings = "#", "Protector", "Lossless", "After an upload", "Visibility", "Cost"
    assert (report.title, *report.headline[0]) == ("LPIPS-VGG: SDEdit on sd-vae", *headings)
    first = ("1", "UVCG", "0.600", "0.300", "0.100", "10.0 s")
    assert columns(report.headline, *headings)[0] == first
    assert columns(tables["LPIPS-VGG: TokenFlow on sd-vae"], "Protector")[0] == ("UVCG (plugin)",)
    assert " ".join(first) in " ".join(report.printed.split())


def test_the_worst_case_appears_where_it_explains_the_order(report):
    report(uploaded("fragile", 0.6, 0.5, 0.1) + uploaded("steady", 0.4, 0.3, 0.35))
    assert columns(report.headline, "Protector", "After an upload", "Worst case") == [
        ("steady", "0.300", "0.300"),
        ("fragile", "0.500", "0.100"),
    ]


def test_doubtful_costs_are_marked_and_machines_stay_apart(report):
    optimising = method("a").model_copy(update={"optimises": ["lpips-vgg"]})
    tables = report(
        [
            cell(optimising, 0, 0.9, cost=make_cost(shared_device=True)),
            cell(
                "b",
                0,
                0.8,
                cost=make_cost(2, hardware=GPU, self_reported=True),
                shares_encoder=False,
            ),
            cell("c", 0, 0.7, cost=make_cost(3, hardware=GPU)),
            cell("d", 0, 0.6, cost=make_cost(4)),
            cell("imported", 0, 0.5),
        ]
    )
    assert columns(report.headline, "Protector", "Cost") == [
        ("a*", "10.0 s†"),
        ("b", "2.00 s‡"),
        ("c", "3.00 s†"),
        ("d", "4.00 s"),
        ("imported", "unknown"),
    ]
    ranking = tables["reconstruct on sd-vae, lossless, ε 15, 96×96"]
    assert columns(ranking, "Seconds@1", "Seconds@2", "Gradients", "Unseen encoder")[:2] == [
        ("10.0†", "–", "400", "no"),
        ("–", "2.00‡", "400‡", "yes‡"),
    ]
    for note in "* Optimises", "† Timed", "‡ Reported", "clip on Test CPU", "2: Test GPU":
        assert note in report.text


def test_each_budget_of_a_sweep_has_its_own_headline_and_the_largest_leads(report):
    tables = report([cell("uvcg", 0, epsilon / 100, epsilon=epsilon) for epsilon in (4, 16, 8)])
    assert [title.split(", ")[1] for title in tables][:3] == ["ε 16", "ε 8", "ε 4"]


def on_model(model, effect, clips="ab", fingerprint="same"):
    encoders = [EncoderInfo(name=model, fingerprint=fingerprint)]
    return [cell("uvcg", clip, effect, surrogate=model, surrogates=encoders) for clip in clips]


@pytest.mark.parametrize(
    ("other", "names"),
    [
        (on_model("sd-2.1", 0.5), ["UVCG on sd-1.4 = sd-2.1"]),
        (on_model("sd-2.1", 0.5, clips="a"), ["UVCG on sd-1.4 = sd-2.1"]),
        (on_model("sd-2.1", 0.4), ["UVCG on sd-1.4", "UVCG on sd-2.1"]),
        (on_model("sd-2.1", 0.5, fingerprint="other"), ["UVCG on sd-1.4", "UVCG on sd-2.1"]),
    ],
)
def test_rows_that_share_one_protection_are_shown_once(report, other, names):
    report(on_model("sd-1.4", 0.5) + other)
    assert [row["Protector"] for row in report.headline] == names


def prompted(name, clip, drop, unedited=0.2):
    scores = {"": 0.3 - drop, "-clean": 0.3, "-drop": drop, "-unedited": unedited}
    scores = {f"prompt-consistency{suffix}": score for suffix, score in scores.items()}
    return cell(
        name, clip, 0, editor="tokenflow", prompt="gold", scores=scores | {"lpips-vgg": drop}
    )


def test_our_figures_follow_the_papers_and_cover_every_edit(report):
    rows = [["TokenFlow", "UVCG (SD-v2.1)", 0.2887, 0.4768], ["FateZero", "None", 0.3, ""]]
    headings = ["Editor", "Immunization", "Prompt consistency", "LPIPS"]
    quoted = ReportedTable(title="Table 1", columns=headings, rows=rows)
    records = [prompted("uvcg", 0, 0.02), prompted("uvcg", 1, 0.06, unedited=0.4)]
    assert columns(report(records, reported=[quoted, quoted])["Table 1"], *headings) == [
        ("TokenFlow", "UVCG (SD-v2.1)", "0.2887", "0.4768"),
        ("TokenFlow", "Ours: UVCG", "0.2600", "0.0400"),
        ("FateZero", "None", "0.3", "–"),
    ]
    assert report.text.count("Table 1") == 1
    assert "0.2887" in report.printed


def test_a_stand_in_editors_ranking_is_checked_against_a_prompted_one(report):
    effects = {"a": (0.04, 0.4), "b": (0.03, 0.2), "c": (0.02, 0.3), "d": (0.01, 0.1)}
    records = [prompted(name, 0, drop) for name, (drop, _) in effects.items()]
    for name, (_, lost) in effects.items():
        records.append(cell(name, 0, 0, editor="sdedit", scores={"scene-lost": lost}))
    (found,) = (rows for title, rows in report(records).items() if title.startswith("Agreement"))
    assert columns(found, "Pairs alike", "Rank correlation") == [("5/6", "0.80")]
    assert "5/6" in report.printed


@pytest.mark.parametrize(
    ("time", "memory", "projected", "opening"),
    [
        (
            None,
            True,
            9000,
            "No verdict on the budget of 2,100 s and 1 GB: UVCG on sd-vae would take about 9,000 s",
        ),
        (None, False, None, "Over the budget"),
        (True, True, None, "Within the budget of 2,100 s and 1 GB: UVCG on sd-vae took 10.00 s"),
    ],
)
def test_the_budgets_answer_comes_first(report, tmp_path, time, memory, projected, opening):
    limits = {"limit_seconds": 2100, "limit_memory_bytes": 10**9, "projected_seconds": projected}
    verdict = Verdict(within_time=time, within_memory=memory, **limits)
    costs = {"a": make_cost(1), "b": make_cost(10)}
    report(
        [
            cell("uvcg", clip, 0, cost=cost, verdict=verdict, scores={})
            for clip, cost in costs.items()
        ]
    )
    assert report.printed.startswith(opening)
    assert report.printed.count("the budget") == 1
    after_title = (tmp_path / "index.html").read_text("utf-8").split("</h1>")[1]
    assert after_title.partition(">")[2].startswith(opening)


def test_missing_figures_are_named(report):
    record = make_record(editor=None, scores={}, metrics=make_record().metrics)
    report([record], cells=[record.id, "later"])
    for part in "1 cell done, 1 not yet run", "No score of lpips-vgg, psnr", "Nothing is ranked":
        assert part in " ".join(report.printed.split())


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
