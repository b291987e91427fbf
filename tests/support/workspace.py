import shutil
import sys
from pathlib import Path

import pytest

from support.clips import pan
from uvcg.harness.cli.main import main
from uvcg.harness.media.write import write_clip
from uvcg.harness.store.results import load_results

REPOSITORY = Path(__file__).parents[2]
UVCG = str(Path(sys.executable).with_name("uvcg"))

SUITE = """
name = "mine"
protectors = ["noise", "plugins.py:Drift"]
countermeasures = ["none"]
editors = ["plugins.py:Invert"]
second_seed = false
metrics = ["psnr", "ssim"]

[[clips]]
path = "one.mkv"
target = "two.mkv"
prompts = ["in bronze"]

[[clips]]
path = "two.mkv"
target = "one.mkv"
prompts = ["in snow"]
"""


class Workspace:
    """A user's folder with two clips, a file of methods and a suite that needs no model."""

    def __init__(self, path, monkeypatch, capsys):
        self.path, self._monkeypatch, self._capsys = path, monkeypatch, capsys
        write_clip(path / "one.mkv", pan("astronaut"))
        write_clip(path / "two.mkv", pan("coffee"))
        shutil.copy(Path(__file__).with_name("plugins.py"), path)
        (path / "suite.toml").write_text(SUITE)
        monkeypatch.chdir(path)
        monkeypatch.setenv("PLUGIN_LOG", str(path / "log"))

    def uvcg(self, *arguments):
        """Run the command in this process, and return its exit status."""
        self._monkeypatch.setattr(sys, "argv", ["uvcg", *map(str, arguments)])
        with pytest.raises(SystemExit) as exit_:
            main()
        self.stdout, self.stderr = self._capsys.readouterr()
        return exit_.value.code

    def run(self, *settings, out="out", options=()):
        changes = [word for setting in settings for word in ("--set", setting)]
        return self.uvcg("run", "suite.toml", "--out", out, *changes, *options)

    def edit_file(self, name, old, new):
        file = self.path / name
        assert old in file.read_text()
        file.write_text(file.read_text().replace(old, new))

    def records(self, out="out"):
        return load_results([self.path / out]).records

    def scores(self, out="out"):
        return {record.id: record.scores for record in self.records(out)}

    def events(self):
        """What the plugins have done since the last call."""
        log = self.path / "log"
        events = log.read_text().splitlines() if log.exists() else []
        log.unlink(missing_ok=True)
        return events
