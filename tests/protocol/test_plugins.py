"""Listing methods, and what a user is told of a plugin that cannot be loaded."""

import inspect
import json
import os
import subprocess
import sys

import pytest

from support.workspace import UVCG
from uvcg.harness.registry import find

PLUGIN = '''\
import uvcg

class Mine(uvcg.Protector):
    """{summary}"""
    {line}
    def protect(self, window, state):
        return window.frames, state
'''


@pytest.mark.parametrize(
    ("line", "word"),
    [
        ("version: int = 3", "'version'"),
        ('role: str = "pattern"', "'role'"),
        ("window_length: int = 3", "'window_length'"),
        ('encoders: list[str] = ["vgg"]', "'encoders'"),
        ('role = "attacker"', "'attacker'"),
        ('libraries = "scipy"', "libraries"),
    ],
)
@pytest.mark.filterwarnings("error:Field name")
def test_a_misused_declaration_is_refused_in_one_line(workspace, line, word):
    (workspace.path / "mine.py").write_text(PLUGIN.format(summary="", line=line))
    assert workspace.run(options=["--protector", "mine.py:Mine"]) == 2
    (refusal,) = workspace.stderr.splitlines()
    assert word in refusal


def test_a_plugin_that_kills_python_on_import_is_named(tmp_path):
    (tmp_path / "broken.py").write_text("import os\nos.kill(os.getpid(), 9)")
    command = [UVCG, "list", "broken.py:Mine"]
    result = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert result.returncode
    (reason,) = result.stderr.splitlines()
    assert "broken.py" in reason


def test_the_listing_needs_torch_only_for_an_installed_plugin(tmp_path):
    (metadata := tmp_path / "mine-1.dist-info").mkdir()
    (metadata / "METADATA").write_text("Name: mine\nVersion: 1")
    (metadata / "entry_points.txt").write_text("[uvcg.protector]\nmine = mine:Mine")
    script = "import sys; from uvcg.harness.cli.main import app; "
    script += "app(sys.argv[1:], standalone_mode=False); sys.exit('torch' in sys.modules)"

    def listed():
        command = [sys.executable, "-c", script, "list", "--json"]
        environment = os.environ | {"PYTHONPATH": str(tmp_path)}
        result = subprocess.run(command, env=environment, stdout=subprocess.PIPE)
        return json.loads(result.stdout), bool(result.returncode)

    (tmp_path / "mine.py").write_text(PLUGIN.format(summary="Old.", line="steps: int = 3; print()"))
    catalogue, _ = listed()
    assert catalogue["protectors"]["mine"] == "Old."
    assert (
        catalogue["protectors"]["uvcg"]
        == inspect.getdoc(find("protector", "uvcg")).partition("\n")[0]
    )

    (tmp_path / "mine.py").write_text("import absent")
    catalogue, has_torch = listed()
    assert ("absent" in catalogue["protectors"]["mine"], has_torch) == (True, False)
