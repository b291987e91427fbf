import json
from collections import Counter

import pytest

from support.records import make_record, write_folder
from support.reports import command
from uvcg import InputError, load_results

KEY, PAGE, UNPROTECTED = "key.json", "for-raters/index.html", "No protection"
EFFECTS = {"uvcg": 0.5, "sign-noise": 0.1, "none": 0.0}


@pytest.fixture
def run(run_with_previews):
    return run_with_previews(EFFECTS, ["camel", "dog", "cows"], editor="sdedit", prompt="gold")


def make(run, out, *options):
    command("study", "make", run, "--out", out, *options)
    return json.loads((out / KEY).read_bytes())


def tally(key, answers):
    return command("study", "tally", "--markdown", key, *answers)


def sheet(file, key, rater, ratings):
    """Answers that give each method's results one rating, and call low ratings a success."""
    answers = {}
    for name, item in key["items"].items():
        rating = ratings[item["method"].split()[0]]
        answers[name] = dict.fromkeys(["alignment", "naturalness", "consistency"], rating)
        answers[name]["succeeded"] = rating < 3
    file.write_text(json.dumps({"study": key["study"], "rater": rater, "answers": answers}))
    return file


def figures(markdown):
    """Each method's video quality and success rate."""
    rows = [line.split(" | ") for line in markdown.splitlines() if line.startswith("|")][2:]
    return {row[0][2:]: (float(row[1]), float(row[2])) for row in rows}


def test_the_page_reveals_no_method(run, tmp_path):
    key = make(run, tmp_path / "study", "--clips", 2, "--seed", 0)
    results = load_results(run)
    assert [file.name for file in (tmp_path / "study" / PAGE).parent.iterdir()] == ["index.html"]
    text = (tmp_path / "study" / PAGE).read_text("utf-8")
    secrets = ["uvcg", "noise", UNPROTECTED, *(record.id for record in results.records)]
    secrets += [file.stem for file in results.preview_files.values()]
    assert [secret for secret in secrets if secret in text] == []
    methods = sorted(item["method"] for item in key["items"].values())
    assert methods == sorted([UNPROTECTED, "sign-noise", "uvcg on sd-vae"] * 2)
    assert len({item["cell"] for item in key["items"].values()}) == 2


def test_the_seed_decides_the_order(run, tmp_path):
    keys = [make(run, tmp_path / str(i), "--seed", seed) for i, seed in enumerate([0, 0, 1])]
    first, again, other = ([item["method"] for item in key["items"].values()] for key in keys)
    assert first == again != other


def rate(page, forms, ratings):
    """Answer by looking at each result, whose green tells how damaged it is."""
    for form in forms:
        form.scroll_into_view_if_needed()
        result = form.locator("canvas").last.element_handle()
        page.wait_for_function("canvas => canvas.width > 1", arg=result)
        rating = ratings[
            result.evaluate("c => c.getContext('2d').getImageData(0, 0, 1, 1).data[1]")
        ]
        succeeded = "yes" if rating < 3 else "no"
        for radio in form.locator(f"[value='{rating}'], [value={succeeded}]").all():
            radio.dispatch_event("click")


def download(page, file):
    assert page.get_by_role("status").inner_text() == "3 of 3 rated."
    with page.expect_download() as started:
        page.get_by_role("button", name="Download answers").click()
    started.value.save_as(file)
    return file


def test_raters_rate_reload_download_and_are_tallied(run_with_previews, page, tmp_path):
    make(run_with_previews(EFFECTS), tmp_path / "study")
    key = tmp_path / "study" / KEY
    page.goto((tmp_path / "study" / PAGE).as_uri())
    forms = page.locator("form").all()
    rate(page, forms[:2], {0: 5, 10: 4, 50: 1})
    page.reload()
    assert page.get_by_role("status").inner_text() == "2 of 3 rated."
    rate(page, forms[2:], {0: 5, 10: 4, 50: 1})
    first = download(page, tmp_path / "first.json")
    expected = {UNPROTECTED: (5, 0), "sign-noise": (4, 0), "uvcg on sd-vae": (1, 1)}
    assert figures(tally(key, [first])) == expected

    page.reload()
    assert not forms[0].is_visible()
    page.get_by_role("button", name="Correct my answers").click()
    again = download(page, tmp_path / "again.json")
    page.get_by_role("button", name="Start as another rater").click()
    assert page.locator("#progress").text_content() == "3 of 3 rated."  # Nobody confirmed.
    page.once("dialog", lambda dialog: dialog.accept())
    page.get_by_role("button", name="Start as another rater").click()
    assert page.get_by_role("status").inner_text() == "0 of 3 rated."
    rate(page, forms, {0: 5, 10: 4, 50: 4})
    table = tally(key, [first, again, download(page, tmp_path / "other.json")])
    assert figures(table)["uvcg on sd-vae"] == (2.5, 0.5)
    assert "first.json is not counted: again.json is from the same rater." in table


def test_a_download_is_never_empty_and_names_what_it_leaves_out(run_with_previews, page, tmp_path):
    make(run_with_previews(EFFECTS), tmp_path / "study")
    page.goto((tmp_path / "study" / PAGE).as_uri())
    said, forms = [], page.locator("form").all()
    page.on("dialog", lambda dialog: (said.append(dialog.message), dialog.dismiss()))
    page.on("download", said.append)
    forms[1].get_by_label("1 (worst)").first.check()
    page.get_by_role("button", name="Download answers").click()
    rate(page, forms[::2], {0: 5, 10: 4, 50: 1})
    page.get_by_role("button", name="Download answers").click()
    empty, partial = said
    assert "nothing to download" in empty
    assert "left out: 2." in partial


def test_raters_are_averaged_and_counted_once(run, tmp_path):
    key = make(run, tmp_path)
    harsh = sheet(tmp_path / "a.json", key, "a", {"No": 4, "sign-noise": 4, "uvcg": 1})
    mild = sheet(tmp_path / "b.json", key, "b", {"No": 5, "sign-noise": 4, "uvcg": 4})
    printed = tally(tmp_path / KEY, [harsh, mild, harsh])
    assert "| uvcg on sd-vae | 2.50 | 0.50 | 2.50 | 2.50 | 2.50 | 6 (2 raters) |" in printed


def test_a_raters_correction_counts_in_any_order(run, tmp_path):
    key, files = make(run, tmp_path), []
    for saved in 1, 2:
        file = sheet(
            tmp_path / f"{saved}.json", key, "a", {"No": 5, "sign-noise": 4, "uvcg": saved}
        )
        file.write_text(json.dumps(json.loads(file.read_text()) | {"saved": saved}))
        files.append(file)
    for ordered in files, files[::-1]:
        assert figures(tally(tmp_path / KEY, ordered))["uvcg on sd-vae"] == (2, 1)


def test_a_table_pools_only_prompted_editors_that_every_method_met(run_with_previews, tmp_path):
    run_with_previews({"uvcg": 0.5, "mine": 0.2})
    run_with_previews({"uvcg": 0.5, "mine": 0.2}, editor="sdedit", prompt="gold")
    run = run_with_previews({"uvcg": 0.5}, editor="tokenflow", prompt="gold")
    printed = command("study", "make", run, "--out", tmp_path / "study")
    assert "Left out: 1 of 1 edit in TokenFlow" in printed
    items = json.loads((tmp_path / "study" / KEY).read_bytes())["items"].values()
    tables = Counter(item["condition"].split()[0] for item in items)
    assert tables == {"prompted": 3, "reconstruct": 3}


def test_what_a_study_leaves_out_is_named_and_sizes_stay_apart(run_with_previews, tmp_path):
    run_with_previews({"uvcg": 0.5})
    folder = run_with_previews({"uvcg": 0.5}, size=64)
    failures = [make_record("mine", status="failed"), make_record(epsilon=4, status="failed")]
    key = make(write_folder(folder, failures), tmp_path / "study")
    assert len({item["condition"] for item in key["items"].values()}) == 2
    mine, budget = sorted(key["left_out"])
    assert mine.startswith("mine on sd-vae in reconstruct")
    assert "ε 4" in budget
    answers = sheet(tmp_path / "a.json", key, "a", {"No": 5, "uvcg": 1})
    assert mine in tally(tmp_path / "study" / KEY, [answers])


def test_bad_input_is_refused(run, tmp_path):
    key, other = make(run, tmp_path), make(run, tmp_path / "other")
    ratings = {"No": 5, "sign-noise": 4, "uvcg": 1}
    with pytest.raises(InputError, match="another study"):
        tally(tmp_path / KEY, [sheet(tmp_path / "a.json", other, "a", ratings)])
    with pytest.raises(InputError, match="less than or equal to 5"):
        tally(tmp_path / KEY, [sheet(tmp_path / "a.json", key, "a", ratings | {"No": 6})])
    with pytest.raises(InputError, match="which goes first"):
        tally(sheet(tmp_path / "a.json", key, "a", ratings), [tmp_path / KEY])
    with pytest.raises(InputError, match="exists"):
        make(run, tmp_path)
    with pytest.raises(InputError, match="previews"):
        make(write_folder(tmp_path / "published", [make_record()]), tmp_path / "new")
