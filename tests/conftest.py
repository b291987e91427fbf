import gc
import os
import signal
from importlib.metadata import distribution
from pathlib import Path

import PIL
import pytest
import torch

from support.vae import build_tiny_vae
from uvcg.harness.run.isolation import PRELOADED

# A shell's background job ignores Ctrl-C, and would pass that on to the commands that tests stop.
signal.signal(signal.SIGINT, signal.default_int_handler)

# Set here, so that it also holds for fixtures that outlive a test.
os.environ["UVCG_DEVICE"] = "cpu"

# Methods run in child processes, as they do for users. All of a test process's children are forked
# from one server, which imports these once so that no child has to.
os.environ.pop("UVCG_ISOLATE", None)
PRELOADED.extend(
    [
        "uvcg.harness.api",
        "torchmetrics.image",
        *(f"PIL.{plugin}" for plugin in PIL._plugins),
        *(each.module for each in distribution("uvcg").entry_points),
    ]
)


def pytest_collection_finish():
    gc.freeze()  # Each run collects garbage, which would search all that the tests import.


def pytest_runtest_setup(item):
    requirements = {
        "gpu": (torch.cuda.is_available(), "needs a CUDA device"),
        "checkpoints": ("UVCG_TEST_CHECKPOINTS" in os.environ, "set UVCG_TEST_CHECKPOINTS=1"),
        "slurm": ("SLURM_CONF" in os.environ, "set SLURM_CONF to a running cluster's"),
    }
    for marker, (met, reason) in requirements.items():
        if item.get_closest_marker(marker) and not met:
            pytest.skip(reason)


@pytest.fixture(autouse=True)
def private_folders(tmp_path_factory, monkeypatch):
    """No test sees another's cache, or the user's."""
    monkeypatch.setenv("UVCG_CACHE", str(tmp_path_factory.mktemp("cache")))
    monkeypatch.setenv("UVCG_DATA", str(tmp_path_factory.mktemp("data")))


@pytest.fixture(autouse=True)
def gpu_if_marked(request, monkeypatch):
    if request.node.get_closest_marker("gpu"):
        monkeypatch.delenv("UVCG_DEVICE")


@pytest.fixture
def unisolated(monkeypatch):
    """Methods run in the test's own process, where patches reach them. No cost is stored."""
    monkeypatch.setenv("UVCG_ISOLATE", "0")


@pytest.fixture
def no_reports(monkeypatch):
    """Runs write only their records, since drawing the reports takes longer than a small run."""
    monkeypatch.setattr("uvcg.harness.api.write_reports", lambda *_: None)


@pytest.fixture(scope="session")
def test_data():
    """Real clips and metric reference pairs, which are not ours to ship."""
    if "UVCG_TEST_DATA" not in os.environ:
        pytest.skip("set UVCG_TEST_DATA to the folder of reference data")
    return Path(os.environ["UVCG_TEST_DATA"]).resolve()


@pytest.fixture(scope="session")
def tiny_vae(tmp_path_factory):
    """The name of a saved random-weight VAE, which loads through the same code as the real one."""
    folder = tmp_path_factory.mktemp("models") / "tiny-vae"
    build_tiny_vae().save_pretrained(folder)
    return str(folder)


@pytest.fixture
def workspace(tmp_path, monkeypatch, capsys):
    from support.workspace import Workspace

    return Workspace(tmp_path, monkeypatch, capsys)
