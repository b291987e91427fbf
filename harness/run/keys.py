"""The cache's keys: a stage's inputs, and as much of the machine as decides its output."""

from uvcg.harness.store.environment import hardware
from uvcg.harness.util.files import digest


def protection_key(inputs: str) -> str:
    """It leaves out the device's name, so that a cluster of mixed GPUs protects a clip once."""
    machine = hardware()
    return digest("protect", inputs, machine.device, machine.dtype)


def stage_key(*inputs: object) -> str:
    """It names the device, so that the two edits of a cell never differ by their hardware."""
    machine = hardware()
    return digest(inputs, machine.name, machine.device, machine.dtype)
