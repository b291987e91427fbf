"""A suite's `victim` and `transfer` encoders, which score latents with no edit."""

import pytest

from support.vae import build_tiny_vae
from uvcg.harness.report.analysis.leaderboard import build_leaderboard
from uvcg.harness.report.analysis.names import name_cell
from uvcg.harness.store.results import load_results
from uvcg.harness.suite.load import count_cells, load_suite

SUITE = """
name = "mine"
frames = 2
protectors = ["pattern", { name = "uvcg-fast", model = "own", steps = 2 }]
countermeasures = ["none", "jpeg"]
editors = []
victim = "own"
transfer = ["other"]
metrics = ["content-erased", "psnr"]
clips = [{ path = "one.mkv", target = "two.mkv" }]
"""


@pytest.fixture
def workspace(workspace):
    for seed, name in enumerate(["own", "other", "third"]):
        build_tiny_vae(seed=seed).save_pretrained(workspace.path / name)
    (workspace.path / "suite.toml").write_text(SUITE)
    return workspace


def erased(records, victim):
    return {r.protector.name: r.scores["content-erased"] for r in records if r.victim == victim}


def test_they_score_as_an_editor_on_that_encoder_would(workspace):
    assert workspace.run() == 0
    assert len(workspace.records()) == count_cells(load_suite("suite.toml")) == 6
    edited = 'editors=[{name="reconstruct", model="other"}]', 'countermeasures=["none"]'
    assert workspace.run(*edited, "transfer=[]", out="edited") == 0
    assert erased(workspace.records(), "other") == erased(workspace.records("edited"), "other")


def test_they_fill_the_headlines_unseen_column(workspace):
    assert workspace.run() == 0
    headline, _ = build_leaderboard(load_results(["out"]), None).headlines
    assert headline.setting.judge == "own"
    unseen = {s.entry.protector.name: s.unseen.means[headline.measure] for s in headline.summaries}
    assert {name: mean.value for name, mean in unseen.items()} == erased(
        workspace.records(), "other"
    )


def test_each_of_several_is_scored_and_named_apart(workspace):
    assert workspace.run('transfer=["other", "third"]') == 0
    records = [record for record in workspace.records() if record.surrogate]
    assert {record.victim for record in records} == {None, "other", "third"}
    assert len(set(map(name_cell, records))) == len(records) == 4


def test_a_report_opens_on_the_edits_and_not_on_them(workspace):
    assert workspace.run('editors=[{name="reconstruct", model="third"}]', 'transfer=["own"]') == 0
    leaderboard = build_leaderboard(load_results(["out"]), None)
    assert leaderboard.headlines[0].setting.victim == "third"
    assert leaderboard.rankings[0].setting.victim == "third"


def test_the_victim_scores_a_defence_that_was_made_on_another_encoder(workspace):
    assert workspace.run("uvcg-fast.model=other", "transfer=[]") == 0
    assert {record.judge.name for record in workspace.records()} == {"own"}
    assert {r.shares_encoder for r in workspace.records() if r.surrogate} == {False}


def test_an_encoder_that_a_cell_already_uses_adds_no_twin(workspace):
    assert workspace.run('transfer=["own"]') == 0
    assert [record.victim for record in workspace.records()] == [None] * 4


def test_their_scores_are_verified_reproduced_and_compared(workspace):
    assert workspace.run() == 0
    assert workspace.uvcg("submit", "out", "-o", "fast.zip") == 0
    assert workspace.uvcg("verify", "fast.zip", "--suite", "suite.toml") == 0
    assert "6 scores" in workspace.stdout
    record = next(record for record in workspace.records() if record.victim and record.surrogate)
    assert workspace.uvcg("reproduce", f"out/records/{record.id}.json") == 0
    assert workspace.run(out="again", options=["--fresh"]) == 0
    assert workspace.uvcg("compare", "out", "again", "--time-floor=60") == 0
    assert workspace.stdout.endswith("Not compared: nothing.\n")
