import pytest

from support.records import make_record, write_folder
from support.reports import command
from uvcg.harness.report import page as index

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
    page.locator("select[name=protector]").select_option("noise")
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


def test_tables_sort_by_value_with_blanks_last(opened):
    page = opened({"uvcg": 0.5, "noise": 0.2, "second-seed": 0.3, "mine": 0.1})
    ranking = page.locator("#rankings table").first

    def order():
        return [text.split()[0] for text in ranking.locator("td:nth-child(2)").all_inner_texts()]

    assert order() == ["uvcg", "second-seed", "noise", "mine"]
    ranking.get_by_text("#").click()
    assert order() == ["uvcg", "noise", "mine", "second-seed"]
    ranking.get_by_text("#").click()
    assert order() == ["mine", "noise", "uvcg", "second-seed"]
    ranking.get_by_text("Against uvcg").click()
    assert order() == ["mine", "noise", "second-seed", "uvcg"]


def test_names_stay_text_and_fit_a_phone(opened):
    page = opened({MARKUP: 0.5}, clips=[MARKUP], editor="sdedit", prompt=MARKUP * 4)
    assert page.locator("img[src=x]").count() == 0
    assert page.locator(".clip h3").inner_text() == MARKUP
    assert MARKUP in page.locator("table").first.inner_text()
    assert MARKUP in page.locator("select[name=setting]").input_value()
    page.set_viewport_size({"width": 360, "height": 800})
    assert page.evaluate("document.documentElement.scrollWidth") == 360
    page.locator("#headline .scroll").evaluate("box => box.scrollLeft = 1000")
    assert page.locator("#headline td.name").bounding_box()["x"] >= 0
    clean, protected = (page.locator("canvas").nth(n).bounding_box() for n in (2, 3))
    assert clean["y"] == protected["y"]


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
