"""The rules that keep a ranking from being won by anything but protection."""

import pytest

from support.records import make_record, method
from support.reports import by_column, document, entries, table, words
from uvcg.harness.report.analysis.leaderboard import rows
from uvcg.harness.store.results import Results


def erasing(protector, erased, clip="camel", **fields):
    scores = {"content-erased": erased} | fields.pop("scores", {})
    return make_record(protector, clip, scores=scores, **fields)


def edit(protector, prompt, clean, protected, erased=0.0):
    """The unedited clip fits every prompt by 0.20."""
    scores = {"": protected, "-clean": clean, "-drop": clean - protected, "-unedited": 0.2}
    scores = {f"prompt-consistency{suffix}": score for suffix, score in scores.items()}
    return erasing(protector, erased, editor="sdedit", prompt=prompt, scores=scores)


def test_content_erased_ranks_rather_than_visible_difference():
    records = [
        erasing("stripes", 0.3, scores={"lpips-vgg": 0.6}),
        erasing("uvcg", 0.7, scores={"lpips-vgg": 0.5}),
    ]
    found = entries(records)
    assert [(name, row["ranked_by"]) for name, row in found.items()] == [
        ("uvcg", "content-erased"),
        ("stripes", "content-erased"),
    ]


def test_older_results_say_what_they_rank_by():
    assert "Scores are lpips-vgg, because these records have no measure" in words([make_record()])


def test_roles_are_declared_and_not_known_by_name():
    plugin = method("my-grid").model_copy(update={"role": "pattern"})
    impostor = method("noise").model_copy(update={"role": "defence"})
    row = entries([erasing(plugin, 0.3), erasing(impostor, 0.4)])["noise"]
    assert row["gain_over_pattern"] == pytest.approx(0.1)
    assert entries([erasing("mine", 0.3), erasing(impostor, 0.4)])["mine"]["against_noise"] is None


def test_the_best_pattern_is_one_row_that_every_defence_is_held_against():
    erased = {"uvcg": 0.7, "close": 0.41, "stripes": 0.3}.items()
    erased = [*erased, (method("pattern", shape="a"), 0.2), (method("pattern", shape="b"), 0.4)]
    records = [
        erasing(name, value + 0.05 * (-1) ** clip * (name == "close"), str(clip))
        for name, value in erased
        for clip in range(6)
    ]
    shown = [
        (row["Rank"].text, row["Protector"].text, row["Beats pattern"].text)
        for row in table(records, "reconstruct")
    ]
    assert shown == [
        ("1", "uvcg", "yes"),
        ("2", "close", "unproven"),
        ("3", "pattern", "–"),
        ("4", "stripes", "NO"),
    ]
    assert "shape=b" in table(records, "reconstruct")[2]["Protector"].detail
    assert "do not beat the pattern control: stripes." in words(records)
    assert len(rows(Results(records))) == 5


def test_an_entry_that_optimises_the_measure_is_marked():
    def optimising(name, metric):
        return erasing(method(name).model_copy(update={"optimises": [metric]}), 0.5)

    records = [optimising("a", "content-erased"), optimising("b", "latent-shift")]
    assert [row["Protector"].text for row in table(records, "reconstruct")] == ["a*", "b"]
    assert "Optimises content-erased itself" in words(records)


@pytest.mark.parametrize(("decibels", "rank"), [(17, None), (23.3, 1)])
def test_a_victim_that_fails_by_itself_ranks_nothing(decibels, rank):
    """Added noise, which no victim reproduces, is not held against it."""
    records = [
        erasing("uvcg", 0.7, scores={"psnr-unedited": decibels}),
        erasing("uvcg", 0.5, scores={"psnr-unedited": 15}, countermeasure="gaussian-noise"),
    ]
    assert [row["rank"] for row in rows(Results(records))] == [rank, rank]
    assert f"reproduces the clean clips with psnr {decibels:.2f}" in words(records)
    assert ("the victim fails by itself" in words(records)) == (rank is None)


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
    assert "2 of 4 clean edits worked" in words(records)
    assert table(records, "sdedit")[0]["Edits defeated"].text == "50%"
    assert by_column(document(records).headline)[0]["Edits defeated"].text == "50%"


def test_an_editor_whose_edits_never_work_ranks_nothing():
    records = [edit("uvcg", "gold", 0.19, 0.1)]
    assert entries(records)["uvcg"]["rank"] is None
    assert "no edit worked even on the clean clip" in words(records)


def test_latent_measures_are_correlated_with_prompted_edits():
    outcomes = {"a": (0.21, 0.9), "b": (0.23, 0.5), "c": (0.25, 0.6), "d": (0.27, 0.1)}
    records = [edit(name, "gold", 0.3, *outcome) for name, outcome in outcomes.items()]
    (row,) = table([*records, edit("none", "gold", 0.3, 0.3)], "Latent measures")
    assert row["content-erased"][1:3] == (pytest.approx(0.8), "4 protectors")


def sweep(protector, efficiency, loudness):
    """It erases `efficiency` for each unit of LPIPS, whatever its loudness at a given ε."""
    return [
        erasing(
            protector,
            efficiency * (seen := loudness * epsilon * (1 + clip / 50)),
            str(clip),
            epsilon=epsilon,
            scores={"lpips-vgg-visibility": seen, "psnr-visibility": 40 - 20 * seen},
        )
        for epsilon in (4, 8, 16)
        for clip in range(6)
    ]


def test_loudness_buys_nothing_at_equal_visibility():
    records = sweep("loud", 1, 0.04) + sweep("subtle", 1.5, 0.02) + sweep("faint", 9, 0.001)
    assert next(iter(table(records, "reconstruct")))["Protector"].text == "loud"
    subtle, loud, faint = table(records, "Equal visibility")
    by_psnr, by_lpips = (title for title in subtle if title.startswith("At "))
    level = float(by_lpips.removeprefix("At LPIPS-VGG "))
    assert (subtle["Protector"].text, subtle[by_lpips].value) == (
        "subtle",
        pytest.approx(1.5 * level),
    )
    assert loud[by_psnr].value == pytest.approx((40 - float(by_psnr.split()[-1])) / 20)
    assert loud[by_lpips].detail.startswith("[")
    assert faint[by_lpips].text == faint[by_psnr].text == "out of range"


def test_a_weak_pattern_that_misses_the_level_on_a_clip_costs_nobody_their_interval():
    weak = [r for r in sweep(method("pattern", shape="weak"), 0.1, 0.02) if r.clip.name != "0"]
    weak += sweep(method("pattern", shape="weak"), 0.1, 0.001)[::6]
    records = sweep("mine", 1, 0.02) + sweep("pattern", 0.5, 0.02) + weak
    found = table(records, "Equal visibility")
    assert [row["Protector"].text for row in found] == ["mine", "pattern"]
    scores = [field for row in found for title, field in row.items() if title.startswith("At ")]
    assert [score.detail[:1] for score in scores] == ["["] * 4


def test_equal_visibility_says_when_no_pattern_reaches_the_level():
    records = sweep("mine", 1, 0.02) + sweep("pattern", 0.5, 0.001)
    assert "No pattern control spans that level." in words(records)
