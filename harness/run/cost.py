"""Measuring the time, memory and gradient evaluations that a method spends."""

import os
import re
import secrets
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil
import torch

from uvcg.harness.models.device import device, return_free_memory, synchronise
from uvcg.harness.store.environment import hardware
from uvcg.harness.store.records import Cost
from uvcg.harness.util.progress import GRADIENT_EVALUATIONS, counting

_SECONDS_BETWEEN_SAMPLES = 0.01
# Reading other processes' memory is slow, so the sampler rests this many times as long as it works.
_SAMPLER_REST = 10


class Meter:
    """Adds up the cost of the blocks that it measures, and of nothing in between."""

    def __init__(self, earlier: Cost | None = None, shared_device: bool = False) -> None:
        """`earlier` is a cost to add to, such as that of an interrupted run's finished windows."""
        self._shared_device = shared_device
        self.cost = earlier
        return_free_memory()  # Or what earlier work freed would count towards the peak.

    @contextmanager
    def measuring(self, on_evaluations: Callable[[int], None] = lambda _: None) -> Iterator[None]:
        """Add the block's cost. `on_evaluations` gets its gradient evaluations so far."""
        ticks: list[tuple[float, int]] = []

        def tick(evaluations: int) -> None:
            if evaluations:
                ticks.append((time.perf_counter(), evaluations))
                on_evaluations(counts[GRADIENT_EVALUATIONS])

        synchronise()
        with _watch_memory() as memory, counting(tick) as counts:
            start, began = time.perf_counter(), _device_clock()
            yield
            ended = _device_clock()
            synchronise()
            seconds = time.perf_counter() - start

        paced = sum(evaluations for _, evaluations in ticks[1:])
        cost = Cost(
            protect_seconds=seconds,
            gpu_seconds=began.elapsed_time(ended) / 1000 if began and ended else None,
            gradient_evaluations=counts.pop(GRADIENT_EVALUATIONS, None),
            step_seconds=(ticks[-1][0] - ticks[0][0]) / paced if paced else None,
            peak_memory_bytes=memory["peak"],
            peak_allocated_bytes=memory.get("allocated"),
            baseline_memory_bytes=memory["baseline"],
            counts=dict(counts),
            hardware=hardware(),
            shared_device=self._shared_device,
            measurement=secrets.token_hex(8),
        )
        self.cost = _combine(self.cost, cost) if self.cost else cost


def _device_clock() -> torch.cuda.Event | None:
    """A mark in a CUDA device's queue, which the device stamps with its own time."""
    if device().type != "cuda":
        return None
    event = torch.cuda.Event(enable_timing=True)
    event.record()
    return event


def _combine(first: Cost, then: Cost) -> Cost:
    both = first, then
    counted = [cost.gradient_evaluations for cost in both if cost.gradient_evaluations is not None]
    paces = [(c.step_seconds, c.gradient_evaluations or 0) for c in both if c.step_seconds]
    on_gpu = [cost.gpu_seconds for cost in both if cost.gpu_seconds is not None]
    return Cost(
        protect_seconds=first.protect_seconds + then.protect_seconds,
        gpu_seconds=sum(on_gpu) if on_gpu else None,
        gradient_evaluations=sum(counted) if counted else None,
        step_seconds=sum(p * n for p, n in paces) / sum(n for _, n in paces) if paces else None,
        peak_memory_bytes=max(first.peak_memory_bytes, then.peak_memory_bytes),
        peak_allocated_bytes=max(first.peak_allocated_bytes or 0, then.peak_allocated_bytes or 0)
        or None,
        baseline_memory_bytes=first.baseline_memory_bytes,
        counts={
            name: sum(cost.counts.get(name, 0) for cost in both)
            for name in first.counts | then.counts
        },
        hardware=then.hardware,
        # A run that was resumed on other hardware has a time that belongs to neither.
        shared_device=first.shared_device or then.shared_device or first.hardware != then.hardware,
        measurement=then.measurement,
    )


@contextmanager
def _watch_memory() -> Iterator[dict[str, int]]:
    """Give the block's "baseline" and "peak" bytes, and on CUDA the most that were "allocated"."""
    if device().type == "cuda":
        torch.cuda.reset_peak_memory_stats()
        memory = {"baseline": torch.cuda.memory_reserved()}
        yield memory
        memory["peak"] = torch.cuda.max_memory_reserved()
        memory["allocated"] = torch.cuda.max_memory_allocated()
        return
    has_kernel_peak = False
    with suppress(OSError):
        Path("/proc/self/clear_refs").write_text("5")  # Restarts Linux's own peak.
        has_kernel_peak = True
    read = torch.mps.driver_allocated_memory if device().type == "mps" else _resident_bytes
    with _sampled_memory(read) as memory:
        yield memory
    if has_kernel_peak:  # It misses none of this process's own peaks, however brief.
        kilobytes = re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[0]
        memory["peak"] = max(memory["peak"], 1024 * int(kilobytes))


@contextmanager
def _sampled_memory(read: Callable[[], int]) -> Iterator[dict[str, int]]:
    memory = dict.fromkeys(("baseline", "peak"), read())
    finished = threading.Event()

    def sample() -> None:
        work = 0.0
        while not finished.wait(max(_SECONDS_BETWEEN_SAMPLES, _SAMPLER_REST * work)):
            start = time.thread_time()
            memory["peak"] = max(memory["peak"], read())
            work = time.thread_time() - start

    sampler = threading.Thread(target=sample, daemon=True)
    sampler.start()
    try:
        yield memory
    finally:
        finished.set()
        sampler.join()


def _resident_bytes() -> int:
    """The memory of this process and of the programs that it has started."""
    process = psutil.Process()
    total: int = process.memory_info().rss
    for program in process.children(recursive=True) if _may_have_children() else []:
        with suppress(psutil.NoSuchProcess, psutil.AccessDenied):
            # Only its own pages, since a forked worker shares the rest with this process.
            total += program.memory_full_info().uss
    return total


def _may_have_children() -> bool:
    """A quick test that spares most protectors a search through all of the machine's processes."""
    if hasattr(os, "waitid"):
        try:
            os.waitid(os.P_ALL, 0, os.WEXITED | os.WNOHANG | os.WNOWAIT)
        except ChildProcessError:
            return False
    return True
