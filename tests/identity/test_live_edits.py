"""Code that is edited while Python runs, as in a notebook, never gets another version's results."""

import importlib
import sys

import pytest

import uvcg
from support.plugins import Drift

pytestmark = pytest.mark.usefixtures("no_reports")

SETTINGS = {"only": ["one"], "editors": [], "protectors": [], "metrics": ["psnr"]}


def visibility(protector):
    results = uvcg.run("suite.toml", protectors=[protector], settings=SETTINGS, quiet=True)
    (record,) = results.records
    return record.scores["psnr-visibility"]


@pytest.fixture
def imported(workspace, monkeypatch):
    """Imports a module of the user's folder, as they would."""
    monkeypatch.syspath_prepend(workspace.path)
    yield importlib.import_module
    for name in "plugins", "my_gain", "my_gain.values":
        sys.modules.pop(name, None)


def quieten(workspace):
    workspace.edit_file("plugins.py", "self.strength * walk", "self.strength / 9 * walk")


def test_an_edit_after_the_import_does_not_file_old_results_under_the_new_code(workspace, imported):
    old = imported("plugins").Drift()
    quieten(workspace)
    assert visibility(old) + 10 < visibility("plugins.py:Drift")


def test_an_edit_that_is_patched_into_the_class_is_run(workspace, imported):
    module = imported("plugins")
    method = module.Drift()
    before = visibility(method)
    quieten(workspace)
    type(method).protect.__code__ = importlib.reload(module).Drift.protect.__code__
    assert visibility(method) > before + 10


@pytest.mark.parametrize("folder", [".", "editable"])
def test_an_edited_helper_is_imported_again(workspace, imported, monkeypatch, folder):
    workspace.edit_file("plugins.py", "self.strength * walk", "my_gain.GAIN * walk")
    workspace.edit_file("plugins.py", "walk = state", "import my_gain; walk = state")
    (package := workspace.path / folder / "my_gain").mkdir(parents=True)
    (package / "__init__.py").write_text("from .values import GAIN")
    (package / "values.py").write_text("GAIN = 1")
    monkeypatch.syspath_prepend(package.parent)
    imported("my_gain")
    before = visibility("plugins.py:Drift")
    (package / "values.py").write_text("GAIN = 0.1")
    assert visibility("plugins.py:Drift") > before + 10


def test_an_object_whose_files_are_unchanged_comes_from_the_cache(workspace):
    visibility(Drift())
    assert workspace.events()
    visibility(Drift())
    assert not workspace.events()
