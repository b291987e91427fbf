"""A suite's protection: read from the cache, timed into it, or supplied from outside."""

from functools import partial
from itertools import chain
from typing import Protocol, runtime_checkable

import numpy as np

from uvcg.harness.run.isolation import call_isolated, can_isolate, can_send
from uvcg.harness.run.journal import Journal
from uvcg.harness.run.keys import protection_key
from uvcg.harness.run.protection import (
    OnProgress,
    ProtectorRun,
    check_budget,
    protected_windows,
    warm_up,
)
from uvcg.harness.store import cache
from uvcg.harness.store.records import Cost
from uvcg.harness.suite.cells import Protection
from uvcg.harness.util.errors import ContractError
from uvcg.harness.util.frames import Pixels

_MEMORY_FIELDS = {"peak_memory_bytes", "peak_allocated_bytes", "baseline_memory_bytes"}


@runtime_checkable
class Supplier(Protocol):
    """A protector whose results already exist. A suite neither runs, times nor caches it."""

    def supplied_protection(self, protection: Protection) -> tuple[Pixels, Cost | None]:
        """The protected frames, which are still held to ε, and what they cost their maker."""


def needs_timing(protection: Protection, fresh: bool) -> bool:
    """Whether the protector has to run."""
    if isinstance(protection.protector.method, Supplier):
        return False
    return fresh or not cache.contains(protection_key(protection.inputs))


def protected(protection: Protection, shared_device: bool = False) -> tuple[Pixels, Cost | None]:
    """The protected clip, and what it cost when it was computed."""
    if isinstance(method := protection.protector.method, Supplier):
        pixels, cost = method.supplied_protection(protection)
        check_budget(protection.footage.pixels(), pixels, protection.epsilon)
        return pixels, cost
    key = protection_key(protection.inputs)
    if not (item := cache.read(key)):
        # It was pruned or damaged, or its Slurm job was lost. Editors may be loaded here by now.
        timing = partial(time_protection, protection, shared_device=shared_device)
        call_isolated(timing) if can_isolate() and can_send(timing) else timing()
        if not (item := cache.read(key)):
            raise ContractError("the protected clip vanished from the cache: repeat the command")
    return item.pixels, Cost.model_validate(item.note) if item.note else None


def time_protection(
    protection: Protection,
    on_progress: OnProgress = lambda _: None,
    shared_device: bool = False,
    fresh_rounds: int = 0,
) -> list[Cost]:
    """Compute a protection into the cache. Call it in a process that has done nothing else.

    Args:
        fresh_rounds: Above 0, drop what the cache holds and time the protection so many times.
            The cache then gets the fastest round's time and the first round's memory.

    Returns:
        The cost of each round that ran, if the protector is `measurable`.
    """
    key, footage = protection_key(protection.inputs), protection.footage
    journal, info, method = Journal(key), footage.info, protection.protector.method
    with cache.lock(key):
        if fresh_rounds:
            cache.remove(key)
        elif cache.read(key):
            return []
        target, epsilon, seed = footage.target(), protection.epsilon, protection.seed
        run = ProtectorRun(method, info.name, info.frames, footage.pixels, target, epsilon, seed)
        warm_up(run)
        costs: list[Cost] = []
        rounds = max(1, fresh_rounds)

        def report(share: float) -> None:
            on_progress((len(costs) + share) / rounds)

        for _ in range(rounds):
            if fresh_rounds:
                journal.discard()
            *_, cost = (cost for _, cost in protected_windows(run, journal, report, shared_device))
            costs.append(cost)
        fastest = min(costs, key=lambda cost: cost.protect_seconds)
        note = fastest.model_dump() | costs[0].model_dump(include=_MEMORY_FIELDS)
        pixels = np.empty_like(footage.pixels())
        for index, frame in enumerate(chain.from_iterable(journal.windows())):
            pixels[index] = frame
        cache.write(key, cache.Item.of(pixels, note if method.measurable else None))
        journal.discard()
    return costs if method.measurable else []
