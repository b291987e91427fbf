import pytest

from support.records import make_record, method, write_folder
from support.reports import by_column, document
from uvcg.harness.cli.reporting import report
from uvcg.harness.report.analysis.names import require_entry
from uvcg.harness.report.render.markdown import headline_markdown
from uvcg.harness.store.results import load_results
from uvcg.harness.util.errors import InputError

WOVEN, WIDE = method("pattern", shape="woven"), method("pattern", shape="wide")
SCORES = [
    # Lossless, after H.264, after resizing, and lossless on another encoder.
    ("uvcg", 0.7, 0.35, 0.15, 0.36),
    ("robust", 0.6, 0.5, 0.45, 0.3),
    (WOVEN, 0.4, 0.38, 0.1, 0.2),
    (WIDE, 0.2, 0.27, 0.3, 0.1),
]


def run(clips=6):
    records = []
    for name, *effects in SCORES:
        unseen = {"victim": "sdxl-vae", "shares_encoder": None if name in (WOVEN, WIDE) else False}
        places = [{}, {"countermeasure": "h264"}, {"countermeasure": "resize"}, unseen]
        records += [
            make_record(name, str(clip), effect * (0.95 + clip / 50), **place)
            for effect, place in zip(effects, places, strict=True)
            for clip in range(clips)
        ]
    return records


def figures(table):
    columns = "#", "Protector", "Lossless", "Worst case", "Unseen encoder"
    return [[row[column].text for column in columns] for row in by_column(table)]


def test_the_headline_ranks_by_the_worst_case():
    table = document(run()).headline
    assert figures(table) == [
        ["1", "robust", "0.600", "0.450", "0.300"],
        ["2", "best pattern", "0.400", "0.300", "0.200"],
        ["3", "uvcg", "0.700", "0.150", "0.360"],
    ]
    assert [row["Beats pattern"].text for row in by_column(table)] == ["yes", "–", "NO"]
    assert by_column(table)[0]["Worst case"].detail == "resize"
    assert table.conclusion == (
        "robust leads the defences in the worst case: its lead over the runner-up uvcg is real "
        "(p = 0.031), and its lead over the best pattern is real (p = 0.031); p is corrected for "
        "3 comparisons."
    )


def test_a_victim_with_the_same_encoder_is_not_unseen():
    shared = {"shares_encoder": True}
    table = document([r.model_copy(update=shared) if r.surrogate else r for r in run(1)]).headline
    assert "Unseen encoder" not in by_column(table)[0]
    assert "There is no score on an unseen encoder." in table.notes


def test_five_clips_prove_no_lead():
    table = document(run(clips=5)).headline
    assert table.conclusion.count("may be chance") == 2
    assert "Showing that a lead is real takes 6 clips, not 5." in table.notes


def test_a_leader_that_loses_to_a_pattern_is_said_to():
    records = [record for record in run() if record.protector.name != "robust"]
    assert "it does not beat the best pattern" in document(records).headline.conclusion


def test_a_protector_that_failed_under_one_countermeasure_stays_unranked_and_named():
    def fails(record):
        return (record.protector.name, record.countermeasure.name) == ("uvcg", "resize")

    failed = {"status": "failed", "scores": {}}
    table = document([r.model_copy(update=failed) if fails(r) else r for r in run()]).headline
    assert figures(table)[-1] == ["–", "uvcg", "0.700", "incomplete", "0.360"]
    assert "Not ranked, for missing scores: uvcg." in table.notes


def test_a_score_on_a_few_easy_clips_is_not_set_beside_the_others():
    table = document([*run(), make_record("lucky", "easy", 0.99)], against="lucky").headline
    assert figures(table)[-1] == ["–", "lucky", "incomplete", "incomplete", "–"]
    assert "Nothing is compared against lucky, which is not ranked here." in table.notes
    assert not any("leaves out" in note for note in table.notes)


def test_the_entry_that_costs_everyone_a_clip_is_named():
    found = document([r for r in run() if (r.protector.name, r.clip.name) != ("uvcg", "5")])
    assert found.headline.title.startswith("lpips-vgg on 5 clips: ")
    assert "Every mean leaves out the clips that these lack: uvcg." in found.headline.notes
    assert "These lack clips: uvcg." in found.rankings[0].tables[0].notes


def test_a_plugin_that_copies_the_best_pattern_ties_with_it():
    records = [make_record(name, str(clip)) for name in ("stripes", WOVEN) for clip in range(6)]
    table = document(records).headline
    assert [(row["#"].text, row["Beats pattern"].text) for row in by_column(table)] == [
        ("1", "–"),
        ("1", "NO"),
    ]
    assert "stripes is the only defence ranked: it ties with the best pattern" in table.conclusion


def test_the_headline_is_not_corrected_for_comparisons_with_noise():
    noise = [r.model_copy(update={"protector": method("noise")}) for r in run() if r.surrogate]
    contest = document([*run(), *noise[:18]]).leaderboard.headlines[0].contest
    assert {other.role for _, other in contest.differences} == {"pattern", "reference"}
    assert contest.comparisons == 4


def test_a_countermeasure_that_one_entry_added_does_not_unrank_the_others():
    table = document([*run(), make_record("robust", countermeasure="blur")]).headline
    assert [row[0] for row in figures(table)] == ["1", "2", "3"]
    assert any(note.startswith("Left out") and "blur" in note for note in table.notes)


def test_every_format_opens_with_it_and_any_entry_can_be_compared_against(tmp_path, capsys):
    folder = write_folder(tmp_path, run())
    report([folder], against="robust")
    texts = [(folder / n).read_text("utf-8") for n in ("leaderboard.md", "leaderboard.tex")]
    for text in *texts, (folder / "index.html").read_text("utf-8"), capsys.readouterr().out:
        assert "robust leads the defences" in text.partition("Ranking.")[0]
        assert "Against" in text
    assert "gain_over_robust" in (folder / "leaderboard.csv").read_text("utf-8")
    assert headline_markdown(load_results(folder), "robust") in texts[0]
    row = by_column(document(run(), against="robust").headline)[-1]
    assert row["Against robust"][:3] == ("-0.300", pytest.approx(-0.3), "weaker")


def test_an_unknown_entry_is_refused_before_anything_is_written(tmp_path):
    with pytest.raises(InputError, match=r"no entry is named robsut; .*robust"):
        report([write_folder(tmp_path, run(1))], against="robsut")
    assert not (tmp_path / "leaderboard.json").exists()
    require_entry("uvcg (steps=25)", ["uvcg"])
    with pytest.raises(InputError, match="uvcg-fast"):
        require_entry("uvcg", ["uvcg-fast"])
