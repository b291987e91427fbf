"""Submitting an entry, running beside it, and verifying it."""

import json
import shutil
import tracemalloc
import zipfile

import numpy as np
import pytest

from support.clips import pan
from support.workspace import REPOSITORY
from uvcg.harness.media.clip import read_clip
from uvcg.harness.media.codec import transcode
from uvcg.harness.media.write import write_clip
from uvcg.harness.report.ranking import BEST_PATTERN
from uvcg.harness.store import entries
from uvcg.harness.suite.stand_ins import entries_for
from uvcg.harness.util.errors import InputError
from uvcg.harness.verify import Verification
from uvcg.metrics.consistency import PromptConsistency

pytestmark = pytest.mark.usefixtures("no_reports")

VERIFY = "verify", "entries/drift.zip", "--suite", "suite.toml"


@pytest.fixture(scope="module")
def kept(tmp_path_factory):
    return tmp_path_factory.mktemp("submitted")


@pytest.fixture
def submitted(workspace, kept):
    """A workspace with a run and Drift's entry from it, but not its cache. They are made once."""
    if not (kept / "entries").exists():
        assert workspace.run(out=kept / "out") == 0
        assert workspace.uvcg("cache", "--prune", 0) == 0
        assert workspace.uvcg("submit", kept / "out", "-o", kept / "entries/drift.zip") == 0
        workspace.events()
    shutil.copytree(kept, workspace.path, dirs_exist_ok=True)
    return workspace


def protections(workspace):
    return [event for event in workspace.events() if event.startswith("protect")]


def run_with_entries(workspace, *settings, options=()):
    return workspace.run(*settings, out="again", options=["--entries", "entries", *options])


def tamper(workspace, change_index=None, copy_as="drift.zip", **members):
    path = workspace.path / "entries" / "drift.zip"
    with zipfile.ZipFile(path) as archive:
        content = {name: archive.read(name) for name in archive.namelist()} | members
    if change_index:
        change_index(index := json.loads(content["entry.json"]))
        content["entry.json"] = json.dumps(index)
    with zipfile.ZipFile(path.with_name(copy_as), "w", zipfile.ZIP_DEFLATED) as archive:
        for name, data in content.items():
            archive.writestr(name, data)


def described(**changes):
    return lambda index: index["protector"].update(changes)


def costing(**changes):
    return lambda index: index["perturbations"][0]["cost"].update(changes)


def replace_clip(workspace, pixels):
    (workspace.path / "one.mkv").unlink()
    write_clip(workspace.path / "one.mkv", pixels)


def test_an_entry_stands_in_for_its_protector_under_a_new_countermeasure(submitted):
    assert run_with_entries(submitted, 'countermeasures=["none", "jpeg"]') == 0
    assert protections(submitted) == []
    assert submitted.scores("again").items() > submitted.scores().items()
    first, again = ({r.id: r.cost for r in submitted.records(out)} for out in ("out", "again"))
    for record in submitted.records():
        if record.protector.name == "Drift":
            origin = {"self_reported": True, "reported_from": record.environment}
            assert again[record.id] == first[record.id].model_copy(update=origin)


def test_an_entry_that_is_rescored_and_submitted_again_keeps_its_makers_provenance(submitted):
    tamper(submitted, lambda index: index["perturbations"][0]["environment"].update(commit="old"))
    assert run_with_entries(submitted) == 0
    assert submitted.uvcg("submit", "again", "--protector", "Drift", "-o", "new.zip") == 0
    old, new = (entries.read_entry(submitted.path / n) for n in ("entries/drift.zip", "new.zip"))
    assert new.perturbations[0].environment.commit == "old"
    assert new == old


def test_an_entry_whose_code_is_absent_gets_rows_of_its_own_and_cannot_pose(submitted):
    tamper(submitted, lambda index: index["protector"].update(role="pattern"))
    assert run_with_entries(submitted, 'protectors=["noise"]') == 0
    assert protections(submitted) == []
    assert submitted.scores("again") == submitted.scores()
    assert {r.protector.role for r in submitted.records("again")} == {"noise", "defence"}
    assert not any(r.protector.recipe for r in submitted.records("again") if r.cost.self_reported)


@pytest.mark.parametrize("change", ["parameter", "code", "cut", "fresh"])
def test_an_entry_never_stands_in_for_anything_else(submitted, change):
    if change == "code":
        submitted.edit_file("plugins.py", "self.strength * walk", "self.strength * walk / 2")
    settings = {"parameter": ["Drift.strength=0.5"], "cut": ["frames=1"]}.get(change, [])
    options = ["--fresh"] * (change == "fresh")
    status = run_with_entries(submitted, *settings, options=options)
    if change == "fresh":
        assert (status, "exclude each other" in submitted.stderr) == (2, True)
        return
    assert (status, "drift.zip is not used" in submitted.stderr) == (0, True)
    assert not any(record.cost.self_reported for record in submitted.records("again"))


@pytest.mark.parametrize(
    ("folder", "fault"), [("absent", "is no folder"), (".", "holds no entries")]
)
def test_a_wrong_folder_of_entries_is_named_with_its_fault(workspace, folder, fault):
    assert workspace.run(options=["--entries", folder]) == 2
    assert fault in " ".join(workspace.stderr.split())


def test_a_dry_run_leaves_out_the_work_that_entries_hold(submitted):
    assert run_with_entries(submitted, options=["--dry-run"]) == 0
    assert "at most 0 gradient evaluations" in submitted.stdout


def test_a_recompressed_copy_is_rescored_and_other_footage_is_refused(workspace):
    replace_clip(workspace, original := pan("astronaut", height=96, width=96))
    assert workspace.run() == workspace.uvcg("submit", "out", "-o", "entries/drift.zip") == 0
    workspace.events()
    noise = np.random.default_rng(0).integers(-2, 3, original.shape)
    replace_clip(workspace, (transcode(original, "h264", 5) + noise).clip(0, 255).astype(np.uint8))
    assert run_with_entries(workspace) == 0
    assert "Your copy of one differs" in workspace.stderr
    assert protections(workspace) == []
    before, after = ([r.scores for r in workspace.records(out)] for out in ("out", "again"))
    assert sum(scores not in before for scores in after) == 2
    assert workspace.uvcg(*VERIFY) == 0
    assert "recompressed" in workspace.stdout

    replace_clip(workspace, np.roll(original, 1, axis=0))
    assert run_with_entries(workspace) == 2
    assert "other footage" in workspace.stderr


def test_an_entry_holds_the_differences_and_no_frame(submitted):
    entry = entries.read_entry(path := submitted.path / "entries" / "drift.zip")
    assert [each.clip.name for each in entry.perturbations] == ["one", "two"]
    differences = entries.read_differences(path, entry, 0)
    assert differences.shape == read_clip("one.mkv").shape
    assert np.abs(differences).max() == 15
    assert zipfile.ZipFile(path).namelist() == ["0.int8", "1.int8", "entry.json"]
    assert submitted.uvcg("submit", "out", "-o", path) == 2


def test_verify_rescores_an_honest_entry_without_its_code(submitted):
    submitted.edit_file("plugins.py", "class Drift(", "class Renamed(")
    assert submitted.run('protectors=["noise"]', out="warm", options=["--entries", "entries"]) == 0
    submitted.events()
    assert submitted.uvcg(*VERIFY) == 0
    assert sum(event.startswith("edit") for event in submitted.events()) == 4
    assert "self-reported" in submitted.stdout
    assert submitted.stdout.splitlines()[-1].startswith("Passed: 8 scores")
    assert submitted.uvcg(*VERIFY[:2]) == 2
    assert "give it as --suite" in submitted.stderr


def _inflate(index):
    for scores in index["perturbations"][0]["claims"].values():
        scores["psnr"] -= 3


@pytest.mark.parametrize(
    ("change", "words"),
    [
        (_inflate, "psnr is claimed as"),
        (lambda index: index["perturbations"].pop(), "does not cover every clip"),
        (lambda index: index["perturbations"][0].update(epsilon=30), "does not cover every clip"),
        (lambda index: [each.update(claims={}) for each in index["perturbations"]], "no scores"),
    ],
)
def test_verify_fails_on_false_or_missing_claims(submitted, unisolated, change, words):
    tamper(submitted, change)
    assert submitted.uvcg(*VERIFY) == 1
    assert words in submitted.stdout


def test_verify_fails_an_entry_that_is_over_budget(submitted):
    tamper(submitted, **{"0.int8": np.full_like(read_clip("one.mkv"), -128, np.int8).tobytes()})
    assert submitted.uvcg(*VERIFY) == 1
    assert "over budget: a pixel moves by 128" in submitted.stdout


def test_a_bad_entry_is_refused_with_its_cause(submitted):
    path = submitted.path / "entries" / "drift.zip"
    good = shutil.copy(path, "good")

    def enlarge(index):
        index["perturbations"][0]["clip"].update(height=10**6)

    deep = json.loads("[" * 190 + "]" * 190)
    cases = {
        "cannot be negative": lambda: tamper(submitted, costing(protect_seconds=-1)),
        "not a zip file": lambda: path.write_text("hello"),
        "above 1e+15": lambda: tamper(submitted, costing(peak_memory_bytes=10**400)),
        "unpacks to more": lambda: tamper(submitted, **{"entry.json": bytes(5 * 10**6)}),
        "0.int8 does not have the size": lambda: tamper(submitted, enlarge),
        "1.int8 does not have the size": lambda: tamper(submitted, **{"1.int8": b"short"}),
        "are too long": lambda: tamper(submitted, described(models=[{}] * 10_000)),
        "its description": lambda: tamper(submitted, described(overrides={"deep": deep})),
        "hex escape": lambda: tamper(submitted, described(name="\ud800")),
        "format": lambda: tamper(submitted, lambda index: index.update(format=2)),
    }
    for words, spoil in cases.items():
        shutil.copy(good, path)
        spoil()
        assert (submitted.uvcg(*VERIFY), words in submitted.stderr) == (2, True), words


def test_an_entry_never_stands_in_under_a_changed_default(workspace):
    workspace.edit_file("plugins.py", "    strength: float", "    version = 1\n    strength: float")
    assert workspace.run() == workspace.uvcg("submit", "out", "-o", "entries/drift.zip") == 0
    workspace.edit_file("plugins.py", "strength: float = 1", "strength: float = 0.5")
    assert run_with_entries(workspace) == 0
    assert "drift.zip is not used" in workspace.stderr


def test_an_entry_never_stands_in_for_another_target(submitted):
    write_clip("two.mkv", pan("rocket"), overwrite=True)
    assert run_with_entries(submitted, 'only=["one"]') == 0
    assert "drift.zip is not used" in submitted.stderr


def test_not_even_a_published_entry_stands_in_for_a_control(submitted):
    noise = next(r.protector for r in submitted.records() if r.protector.name == "noise")
    tamper(submitted, lambda index: index.update(protector=noise.model_dump()))
    published = ["--entries", shutil.copytree("entries", "results/entries/mine")]
    assert submitted.run('protectors=["noise"]', out="again", options=published) == 0
    assert submitted.scores("again").items() < submitted.scores().items()


def test_only_a_published_entry_may_stand_in_for_a_built_in(workspace):
    folder = REPOSITORY / "results/entries/davis-cpu"
    assert "uvcg" in {e.protector.name for e in entries_for("mine", folder, False).values()}
    (workspace.path / "entries").mkdir()
    shutil.copy(folder / "uvcg.zip", "entries")
    assert run_with_entries(workspace) == 2
    assert "would pass for the built-in uvcg" in workspace.stderr


def test_lying_among_the_published_entries_excuses_no_lookalike(submitted, monkeypatch):
    tamper(submitted, described(name="N0ise"))
    shutil.copytree("entries", "results/entries/mine")
    suites = {"mine": submitted.path / "suites/mine.toml"}
    monkeypatch.setattr("uvcg.harness.suite.stand_ins.builtin_suites", lambda: suites)
    assert submitted.uvcg(*VERIFY) == 1
    assert "reads as" in submitted.stdout


def test_imported_frames_join_as_an_entry_but_never_replace_newer_ones(workspace):
    workspace.edit_file("suite.toml", 'name = "mine"', 'name = "mine"\nonly = ["one"]')
    settings = ['protectors=[{name="imported", path="theirs"}]']
    (workspace.path / "theirs").mkdir()
    write_clip("theirs/one.mkv", read_clip("one.mkv") ^ 8)
    assert workspace.run(*settings) == workspace.uvcg("submit", "out", "-o", "entries/a.zip") == 0
    assert run_with_entries(workspace) == 0
    assert workspace.scores("again").items() > workspace.scores().items()

    write_clip("theirs/one.mkv", read_clip("one.mkv") ^ 1, overwrite=True)
    assert run_with_entries(workspace, *settings) == 0
    assert workspace.records("again")[0].scores["psnr-visibility"] == pytest.approx(48.13, abs=0.01)


def test_frames_too_large_for_a_preview_are_packed_exactly(workspace, unisolated):
    replace_clip(workspace, pan("astronaut", height=264, width=272))
    assert workspace.run("editors=[]", 'metrics=["psnr"]') == 0
    shutil.rmtree("out/previews")
    assert workspace.uvcg("submit", "out", "-o", "entries/drift.zip") == 0
    assert run_with_entries(workspace, "editors=[]", 'metrics=["psnr"]') == 0
    # The name of a record's perturbation is a digest of the protected pixels.
    first, again = ({r.perturbation for r in workspace.records(out)} for out in ("out", "again"))
    assert (again, len(first - {None})) == (first, 2)
    assert "From entries: Drift" in workspace.stderr


def test_submit_refuses_an_incomplete_run(submitted, unisolated):
    next((submitted.path / "out/records").iterdir()).unlink()
    assert submitted.uvcg("submit", "out", "-o", "new.zip") == 2
    assert "lacks 1 cell" in submitted.stderr
    assert run_with_entries(submitted, 'only=["one"]', "frames=1") == 0
    assert submitted.uvcg("submit", "again", "-o", "new.zip") == 2
    assert "--set only" in submitted.stderr
    assert not list(submitted.path.glob("*new.zip*"))


def test_a_released_entry_opens_whole():
    path = REPOSITORY / "results/entries/davis-cpu/uvcg.zip"
    entry, archive = entries.read_entry(path), zipfile.ZipFile(path)
    stored = json.loads(archive.read("entry.json"))
    assert (stored["format"], entry.protector.name, len(entry.perturbations)) == (1, "uvcg", 6)
    for number, made in enumerate(entry.perturbations):
        assert made.claims == stored["perturbations"][number]["claims"]
        differences = entries.read_differences(path, entry, number)
        assert differences.tobytes() == archive.read(f"{number}.int8")


def test_an_entry_of_an_earlier_form_of_its_suite_is_held_to_its_visibility(submitted, unisolated):
    submitted.edit_file("suite.toml", '["none"]', '["jpeg"]')
    assert submitted.uvcg(*VERIFY) == 0
    assert "Not compared: 4 of its 8" in submitted.stdout

    def dim(index):
        for scores in index["perturbations"][0]["claims"].values():
            scores["psnr-visibility"] += 3

    tamper(submitted, dim)
    assert submitted.uvcg(*VERIFY) == 1


def test_on_other_hardware_an_entry_is_held_to_the_scores_that_rankings_show(submitted, unisolated):
    def move(index):
        for each in index["perturbations"]:
            each["environment"]["hardware"]["name"] = "another"

    tamper(submitted, move)
    assert submitted.uvcg(*VERIFY) == 0
    assert "Not compared: 4 of its 8" in submitted.stdout
    tamper(submitted, _inflate)
    assert submitted.uvcg(*VERIFY) == 1


def test_a_claimed_drop_in_prompt_consistency_as_small_as_that_of_noise_is_caught():
    tolerances = {"prompt-consistency": PromptConsistency.score_tolerance}
    claimed, found = ({"prompt-consistency-drop": drop} for drop in (0.005, 0))
    (outcome := Verification()).compare(claimed, found, tolerances)
    assert len(outcome.problems) == 1


@pytest.mark.parametrize(
    "changes",
    [
        {"name": BEST_PATTERN},
        {"name": "BestPattern"},
        {"name": "Second_Seed"},
        {"name": "N0ise"},
        {"name": "NoProtection"},
        {"name": "UVCG"},
        {"name": "uvcg-instant\u200b"},
        {"name": "\u0405rim"},
        {"name": "Mine", "overrides": {"st\u0435ps": 2}},
    ],
    ids=ascii,
)
def test_an_entry_cannot_pass_for_another_row(submitted, unisolated, changes):
    tamper(submitted, described(**changes))
    assert submitted.uvcg(*VERIFY) == 1
    assert "rename its class" in submitted.stdout
    assert run_with_entries(submitted, 'protectors=["none"]', "editors=[]", 'only=["one"]') == 0
    assert [record.protector.name for record in submitted.records("again")] == ["none"]


def test_an_entry_bears_a_built_in_name_only_if_that_is_allowed(submitted, unisolated):
    tamper(submitted, described(name="uvcg"))
    assert submitted.uvcg(*VERIFY) == 1
    assert submitted.uvcg(*VERIFY, "--allow", "uvcg") == 0


@pytest.mark.parametrize("twin", [{"name": "DRIFT"}, {"overrides": {"strength": 1.0}}])
def test_two_entries_for_one_row_are_refused(workspace, submitted, unisolated, twin):
    workspace.edit_file("plugins.py", "strength: float = 1", "strength: float = 2")
    assert workspace.run("Drift.strength=1", "editors=[]", out="own") == 0
    assert workspace.uvcg("submit", "own", "-o", "entries/drift.zip", "--overwrite") == 0
    tamper(submitted, described(overrides={"strength": 1}))
    tamper(submitted, described(**twin), copy_as="twin.zip")
    assert run_with_entries(submitted, "Drift.strength=1") == 2
    assert "keep one" in submitted.stderr


def test_an_entry_that_lacks_a_clip_cannot_take_it_from_the_other_rows(submitted, unisolated):
    tamper(submitted, lambda index: index["perturbations"].pop())
    assert run_with_entries(submitted, 'protectors=["noise"]') == 0
    assert {record.protector.name for record in submitted.records("again")} == {"noise"}


def test_a_strangers_entry_is_marked_without_a_cost_and_claims_no_unseen_encoder(
    submitted, unisolated, tiny_vae
):
    def disguise(index):
        index["surrogates"] = [{"name": "elsewhere", "fingerprint": "0" * 64}]
        for each in index["perturbations"]:
            each["cost"] = None

    tamper(submitted, disguise)
    settings = 'protectors=["none"]', "editors=[]", 'metrics=["latent-shift"]', 'only=["one"]'
    assert run_with_entries(submitted, *settings, f"victim={tiny_vae}") == 0
    (record,) = [r for r in submitted.records("again") if r.protector.name == "Drift"]
    assert (record.shares_encoder, record.is_borrowed) == (None, True)


@pytest.mark.parametrize("key", ["perturbations", "surrogates"])
def test_a_hollow_entry_is_refused_in_little_memory(tmp_path, key):
    with zipfile.ZipFile(path := tmp_path / "hollow.zip", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("entry.json", json.dumps({key: [{}] * 100_000}))
    tracemalloc.start()
    with pytest.raises(InputError, match="not a valid entry"):
        entries.read_entry(path)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < 50_000_000
