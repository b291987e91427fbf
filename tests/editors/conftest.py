import pytest

from support.clips import pan
from support.pipelines import save_tiny_pipeline
from uvcg.harness.util.frames import to_frames


@pytest.fixture(autouse=True)
def on_the_cpu(monkeypatch):
    """The tolerances here are float32's. Tests of a GPU ask for it by name."""
    monkeypatch.setenv("UVCG_DEVICE", "cpu")
    monkeypatch.setenv("UVCG_DTYPE", "float32")


@pytest.fixture(scope="session")
def models(tmp_path_factory):
    folder = tmp_path_factory.mktemp("pipelines")
    saved = {
        shape: save_tiny_pipeline(folder / shape, shape) for shape in ("sd1", "sd2", "pix2pix")
    }
    saved["velocity"] = save_tiny_pipeline(folder / "v", "sd2", prediction_type="v_prediction")
    return saved


@pytest.fixture(params=["sd1", "sd2"])
def model(request, models):
    """Both U-Nets, for the tests that compare an editor with diffusers' own code."""
    return models[request.param]


@pytest.fixture
def frames():
    return to_frames(pan(frames=3, height=40, width=48))
