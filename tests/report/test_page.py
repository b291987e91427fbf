import re
from pathlib import Path
from urllib.parse import urlparse
from urllib.request import url2pathname

import pytest

import uvcg
from support.records import make_cost, make_record, method, write_folder
from support.reports import command
from support.workspace import REPOSITORY
from uvcg.harness.report import page as index
from uvcg.harness.report.exports import write_reports
from uvcg.harness.report.formats import Table

MARKUP = "</script><img src=x onerror=alert(1)>"
COLOURS = """() => [...document.querySelectorAll("canvas")].map(
    (canvas) => [...canvas.getContext("2d").getImageData(0, 0, 1, 1).data].slice(0, 2))"""


@pytest.fixture
def opened(page, run_with_previews, tmp_path):
    def open_report(effects, **fields):
        command("report", run_with_previews(effects, **fields), "--out", tmp_path / "out")
        page.goto((tmp_path / "out" / "index.html").as_uri())
        page.locator(".player").scroll_into_view_if_needed()
        page.wait_for_function("[...document.querySelectorAll('canvas')].every(c => c.width > 1)")
        return page

    return open_report


def test_the_five_roles_play_in_step(opened):
    page = opened({"uvcg": 0.5, "noise": 0.1})
    page.wait_for_function(f"({COLOURS})()[0][0] > 0")
    assert len({red for red, _ in page.evaluate(COLOURS)}) == 1
    page.get_by_label("Frame").fill("3")
    assert page.evaluate(COLOURS) == [[30, 0]] * 3 + [[30, 50], [30, 0]]
    page.locator("select[name=protector]").select_option("Random noise")
    page.wait_for_function(f"({COLOURS})().join() === '30,0,30,0,30,0,30,10,30,0'")
    assert page.locator(".panes figcaption").nth(3).inner_text() == "Protected edit"
    for button, red in [("Step forward", 40), ("Step back", 30), ("Step back", 20)]:
        page.get_by_label(button).click()
        assert page.evaluate(COLOURS)[0][0] == red


def test_a_failed_cell_is_said_to_have_failed_and_the_prompt_stays(opened, run_with_previews):
    folder = run_with_previews({"uvcg": 0.5}, editor="sdedit", prompt="gold")
    failure = make_record("mine", editor="sdedit", prompt="gold", status="failed", reason="full")
    write_folder(folder, [failure])
    page = opened({"uvcg": 0.5, "mine": 0.1}, editor="sdedit", prompt="ice")
    setting = page.locator("select[name=setting]")
    setting.select_option(setting.get_by_text("gold").inner_text())
    page.locator("select[name=protector]").select_option("mine on sd-vae")
    assert "gold" in setting.input_value()
    assert page.locator(".message").inner_text() == "Cell failed: full"
    assert page.locator("canvas").count() == 0


def test_after_back_the_menu_names_what_the_panes_show(opened):
    page = opened({"uvcg": 0.5, "noise": 0.1})
    menu = page.locator("select[name=protector]")
    # Without this attribute, Chromium restores the menu, as other browsers may with it.
    path = Path(url2pathname(urlparse(page.url).path))
    path.write_text(path.read_text("utf-8").replace(' autocomplete="off"', ""), "utf-8")
    page.reload()
    menu.select_option("Random noise")
    page.goto(path.with_name("leaderboard.json").as_uri())
    page.go_back()
    page.locator(".player").scroll_into_view_if_needed()
    page.wait_for_function("[...document.querySelectorAll('canvas')].every(c => c.width > 1)")
    green = {"UVCG on sd-vae": 50, "Random noise": 10}[menu.input_value()]
    assert page.evaluate(COLOURS)[3][1] == green


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    """A public page whose headline is as wide as one gets: the purifier changes the order."""
    upload = method("upload").model_copy(update={"role": "upload"})
    protectors = [
        (
            method("uvcg-instant", steps=16, robust=True),
            0.5,
            0.1,
            make_cost(88, self_reported=True),
        ),
        ("photoguard-encoder", 0.31, 0.3, make_cost(1013, shared_device=True)),
        ("imported", 0.2, 0.25, None),
        ("uvcg", 0.4, 0.35, make_cost(9.5)),
        ("pattern", 0.3, 0.2, make_cost(0.03)),
        ("second-seed", 0.0, 0.0, None),
    ]
    records = [
        make_record(name, str(clip), effect + (clip - 2.5) * len(str(name)) / 5000, **place)
        for name, usual, purified, cost in protectors
        for countermeasure, effect in [("none", usual), (upload, usual), ("purifier", purified)]
        for place in [{"countermeasure": countermeasure, "cost": cost}]
        for clip in range(6)
    ]
    quoted = Table("Table 1", ["Immunization", "Seconds"], [["PRIME", "1,700"], ["UVCG", "900"]])
    write_reports(
        uvcg.Results(records),
        out := tmp_path_factory.mktemp("site"),
        suite="davis-cpu",
        picture=(REPOSITORY / "docs/images/example.png").read_bytes(),
        invitations={"table-1": [quoted]},
        repository="https://example.org/uvcg",
    )
    return out


@pytest.mark.parametrize(("width", "height"), [(1280, 800), (390, 720)])
def test_the_first_screen_explains_shows_and_ranks(site, page, width, height):
    page.set_viewport_size({"width": width, "height": height})
    page.goto((site / "index.html").as_uri())
    assert all(word in page.locator("header").inner_text() for word in ("video", "AI", "upload"))
    for part in "#example img", "#headline tbody tr:nth-child(3) td:last-child":
        box = page.locator(part).bounding_box()
        assert box["x"] + box["width"] <= width
        assert box["y"] + box["height"] <= height
    assert "Worst case\xa0↑" in page.locator("#headline thead").inner_text()
    assert page.locator("#headline .scroll").evaluate("box => box.scrollWidth <= box.clientWidth")


def test_a_public_page_says_how_to_submit_and_no_link_is_dead(site, page):
    page.goto((site / "index.html").as_uri())
    assert "uvcg submit runs/davis-cpu" in page.locator("#submit").inner_text()
    assert "1,700" in page.locator("#table-1").inner_text()
    links = {link.get_attribute("href") for link in page.locator("a").all()}
    assert {"leaderboard.csv", "leaderboard.json", "https://example.org/uvcg"} <= links
    for link in links:
        assert link.startswith("https:") or (site / link).exists() or page.locator(link).count()


SORTED = """() => [...document.querySelectorAll("th")].map((header) => [0, 1].map(() => {
    header.click();
    const rows = [...header.closest("table").tBodies[0].rows];
    const texts = rows.map((row) => row.cells[header.cellIndex].textContent);
    return [header.textContent, header.ariaSort, texts];
})).flat()"""


def test_every_column_sorts_both_ways_with_blanks_last(site, page):
    def value(text):
        if number := re.match(r"\(?([-+]?[\d,.]+)", text):
            return float(number[1].replace(",", ""))
        return {"no": 0, "unproven": 1, "yes": 2}.get(text, text.lower())

    page.goto((site / "index.html").as_uri())
    columns = page.evaluate(SORTED)
    for heading, way, texts in columns:
        known = [text for text in texts if text not in ("–", "unknown")]
        assert texts[: len(known)] == known, heading
        assert known == sorted(known, key=value, reverse=way == "descending"), heading
    assert [way for _, way, _ in columns].count("descending") == len(columns) / 2
    verdicts = {text for heading, _, texts in columns if "pattern" in heading for text in texts}
    assert verdicts >= {"yes", "no", "–"}


def test_names_stay_text_and_fit_a_phone(opened):
    page = opened({MARKUP: 0.5}, clips=[MARKUP], editor="sdedit", prompt=MARKUP * 4)
    assert page.locator("img[src=x]").count() == 0
    assert page.locator(".clip h3").inner_text() == MARKUP
    assert MARKUP in page.locator("table").first.inner_text()
    assert MARKUP in page.locator("select[name=setting]").input_value()
    page.set_viewport_size({"width": 360, "height": 800})
    assert page.evaluate("document.documentElement.scrollWidth") == 360
    clean, protected = (page.locator("canvas").nth(n).bounding_box() for n in (2, 3))
    assert clean["y"] == protected["y"]
    page.set_viewport_size({"width": 720, "height": 390})
    assert page.locator(".player").bounding_box()["height"] < 390


def test_previews_too_many_to_embed_lie_beside_the_page_which_says_when_they_are_missing(
    opened, browser, monkeypatch, tmp_path
):
    monkeypatch.setattr(index, "EMBEDDED_BYTES", 0)
    assert "data:image/png" not in opened({"uvcg": 0.5}).content()
    assert len(list((tmp_path / "out" / "previews").iterdir())) == 2
    with browser.new_page(offline=True) as page:
        page.goto((tmp_path / "out" / "index.html").rename(tmp_path / "copy.html").as_uri())
        page.locator(".player").scroll_into_view_if_needed()
        page.get_by_text("Previews are missing").wait_for()
