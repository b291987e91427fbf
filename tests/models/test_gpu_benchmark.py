import os
import subprocess
import sys
from pathlib import Path

BENCHMARKS = Path(__file__).parents[2] / "benchmarks"
# Hides what the protectors import beyond PyTorch, diffusers and their own requirements.
BARE = """
import runpy, sys
from importlib.machinery import PathFinder

find = PathFinder.find_spec
hidden = {"av", "platformdirs", "pydantic", "rich", "scipy", "skimage", "transformers", "typer"}
PathFinder.find_spec = lambda name, *rest: None if name in hidden else find(name, *rest)
runpy.run_module("gpu", run_name="__main__")
"""


def test_it_runs_with_only_pytorch_and_diffusers(tiny_vae):
    options = ["--model", tiny_vae, "--size", "8", "--frames", "1"]
    run = subprocess.run(
        [sys.executable, "-c", BARE, *options],
        cwd=BENCHMARKS,
        env=os.environ | {"UVCG_DEVICE": "cpu", "UVCG_DTYPE": "float32"},
        capture_output=True,
        text=True,
        check=False,
    )
    assert run.returncode == 0, run.stderr
    assert "failed" not in run.stdout  # An arrangement that fails only marks its row.
