"""A suite's `victim` and `transfer` encoders, which score latents with no edit."""

import pytest

from support.vae import build_tiny_vae

pytestmark = pytest.mark.usefixtures("no_reports")

SUITE = """
name = "mine"
frames = 2
protectors = ["pattern", { name = "uvcg-fast", model = "own", steps = 2 }]
countermeasures = ["none"]
editors = []
victim = "own"
transfer = ["own", "other", "third"]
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


def test_they_score_as_an_editor_on_that_encoder_would_and_can_be_verified(workspace):
    assert workspace.run() == 0
    records = [record for record in workspace.records() if record.surrogate]
    # The encoder that already judges a cell adds no twin of it.
    assert sorted(record.victim or "" for record in records) == ["", "other", "third"]
    assert (
        workspace.run('editors=[{name="reconstruct", model="other"}]', "transfer=[]", out="b") == 0
    )
    assert erased(workspace.records(), "other") == erased(workspace.records("b"), "other")

    assert workspace.uvcg("submit", "out", "-o", "fast.zip") == 0
    verify = "verify", "fast.zip", "--suite", "suite.toml"
    assert workspace.uvcg(*verify) == 1  # Nothing in an entry proves that a built-in made it.
    assert "its name uvcg-fast is taken" in workspace.stdout
    assert workspace.uvcg(*verify, "--allow", "uvcg-fast") == 0
    assert "6 scores" in workspace.stdout
    record = next(record for record in records if record.victim)
    assert workspace.uvcg("reproduce", f"out/records/{record.id}.json") == 0


def test_the_victim_scores_a_defence_that_was_made_on_another_encoder(workspace):
    assert workspace.run("uvcg-fast.model=other", "transfer=[]") == 0
    assert {record.judge.name for record in workspace.records()} == {"own"}
    assert {r.shares_encoder for r in workspace.records() if r.surrogate} == {False}


def test_an_encoder_that_a_protector_trained_on_is_not_unseen(workspace):
    declaration = "def trained_against(self):\n        return ['nobody/absent-vae', 'other']"
    workspace.edit_file("plugins.py", "pause: float = 0", f"pause: float = 0\n    {declaration}")
    assert workspace.run('protectors=["plugins.py:Drift"]') == 0
    shares = {record.judge.name: record.shares_encoder for record in workspace.records()}
    assert shares == {"own": False, "other": True, "third": False}
