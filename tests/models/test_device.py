import pytest
import torch

from uvcg import InputError
from uvcg.harness.models import device
from uvcg.harness.models.device import describe_device, require_usable_gpu


@pytest.fixture(autouse=True)
def no_gpu(monkeypatch, tmp_path):
    for name in ("UVCG_DEVICE", "CUDA_VISIBLE_DEVICES", "SLURM_JOB_ID", "SLURM_JOB_GPUS"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    monkeypatch.setattr(torch.version, "cuda", "13.0")
    monkeypatch.setattr(device, "_ROOT", tmp_path)


@pytest.mark.parametrize(
    ("card", "variables", "stops"),
    [
        (False, {}, False),
        ("dev/nvidia0", {}, True),
        ("usr/lib/wsl/lib/nvidia-smi", {}, True),
        ("dev/nvidia0", {"UVCG_DEVICE": "cpu"}, False),
        ("dev/nvidia0", {"CUDA_VISIBLE_DEVICES": ""}, False),
        ("dev/nvidia0", {"SLURM_JOB_ID": "1"}, False),
        (False, {"SLURM_JOB_ID": "1", "SLURM_JOB_GPUS": "0"}, True),
    ],
)
def test_only_a_gpu_meant_for_this_process_stops_it(monkeypatch, tmp_path, card, variables, stops):
    if card:
        (tmp_path / card).mkdir(parents=True)
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    if stops:
        with pytest.raises(InputError, match=r"update the driver.*UVCG_DEVICE=cpu"):
            require_usable_gpu()
    else:
        require_usable_gpu()


def test_a_build_without_cuda_is_named(monkeypatch):
    monkeypatch.setattr(torch.version, "cuda", None)
    with pytest.raises(InputError, match="built without CUDA"):
        require_usable_gpu(expected=True)


@pytest.mark.parametrize(
    ("capability", "usable"), [((7, 0), False), ((8, 9), True), ((11, 0), False), ((13, 0), True)]
)
def test_a_card_needs_kernels_in_this_build(monkeypatch, capability, usable):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "get_arch_list", lambda: ["sm_75", "sm_86", "compute_120"])
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda: capability)
    monkeypatch.setattr(torch.cuda, "get_device_name", lambda: "card")
    if usable:
        require_usable_gpu()
    else:
        with pytest.raises(InputError, match="no kernels for the card"):
            require_usable_gpu()


def test_the_description_names_device_and_precision(monkeypatch):
    monkeypatch.setenv("UVCG_DEVICE", "cpu")
    monkeypatch.setenv("UVCG_DTYPE", "bfloat16")
    monkeypatch.setattr(torch, "get_num_threads", lambda: 2)
    assert describe_device() == "CPU (2 threads), bfloat16"


def test_cuda_is_strictly_repeatable_only_inside_the_block(monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setenv("CUBLAS_WORKSPACE_CONFIG", ":16:8")
    with device.repeatable(strictly=False):
        with device.repeatable():
            assert not torch.is_deterministic_algorithms_warn_only_enabled()
        assert torch.is_deterministic_algorithms_warn_only_enabled()
    assert not torch.are_deterministic_algorithms_enabled()
