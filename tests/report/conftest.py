import shutil

import numpy as np
import pytest

from support.records import make_record, write_folder
from uvcg.harness.store.results import save_preview

ROLES = ("original", "protected", "perturbation", "clean_edit", "protected_edit")


@pytest.fixture
def run_with_previews(tmp_path):
    """A folder whose previews are flat colours: red is 10 × frame, and green is the effect in %."""

    def build(effects, clips=("camel",), **fields):
        folder = tmp_path / "run"

        def strip(green):
            pixels = np.zeros((8, 16, 16, 3), np.uint8)
            pixels[..., 0] = 10 * np.arange(8)[:, None, None]
            pixels[..., 1] = green
            return save_preview(folder, pixels)

        records = []
        for protector, effect in effects.items():
            previews = dict.fromkeys(ROLES, strip(0))
            previews["protected_edit"] = strip(round(100 * effect))
            # With no cost or visibility, no time goes into plots.
            own = {"previews": previews, "scores": {"lpips-vgg": effect}, "cost": None} | fields
            records += [make_record(protector, clip, **own) for clip in clips]
        return write_folder(folder, records)

    return build


@pytest.fixture(scope="module")
def browser():
    playwright = pytest.importorskip("playwright.sync_api")
    names = ("chromium", "chromium-browser", "google-chrome")
    if not (chromium := next(filter(None, map(shutil.which, names)), None)):
        pytest.skip("needs Chromium on the PATH")
    quiet = ["--disable-gpu", "--disable-quic", "--no-first-run", "--disable-sync"]
    quiet += ["--disable-background-networking", "--disable-component-update"]
    with playwright.sync_playwright() as driver:
        yield driver.chromium.launch(executable_path=chromium, args=quiet)


@pytest.fixture
def page(browser):
    """An offline tab. The test fails if its page raises an error or asks for the network."""
    tab = browser.new_page(offline=True, viewport={"width": 1280, "height": 2400})
    faults = []
    tab.on("pageerror", lambda error: faults.append(error))
    tab.on("requestfailed", lambda request: faults.append(request.url))
    yield tab
    tab.close()
    assert not faults
