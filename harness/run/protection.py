"""Protecting a clip: seeded, timed, held to ε, resumable and cached."""

import random
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain, islice
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from uvcg.harness.contracts import Protector, State, Window
from uvcg.harness.models.device import device, repeatable
from uvcg.harness.run.cost import Meter
from uvcg.harness.run.isolation import is_isolated
from uvcg.harness.store import cache
from uvcg.harness.store.environment import hardware
from uvcg.harness.store.records import Cost
from uvcg.harness.suite.cells import Protection
from uvcg.harness.suite.methods import role_of
from uvcg.harness.util.errors import ContractError, refusing_exit
from uvcg.harness.util.files import digest
from uvcg.harness.util.frames import Pixels, to_frames, to_pixels
from uvcg.harness.util.progress import GRADIENT_EVALUATIONS, tally
from uvcg.harness.util.terms import CONTROL_ROLES
from uvcg.harness.util.wording import describe_shape


@contextmanager
def seeded(*seed: object) -> Iterator[torch.Generator]:
    """Seed every global generator that a method might draw from, and restore them afterwards."""
    number = int(digest(*seed)[:8], 16)
    python_state, numpy_state = random.getstate(), np.random.get_state()
    gpus = [torch.cuda.current_device()] if device().type == "cuda" else []
    # cuDNN would otherwise run "float32" convolutions with ten bits of mantissa.
    exact = torch.backends.cudnn.flags(enabled=True, deterministic=True, allow_tf32=False)
    try:
        with torch.random.fork_rng(devices=gpus), exact, repeatable(strictly=False):
            random.seed(number)
            np.random.seed(number)
            torch.manual_seed(number)
            yield torch.Generator().manual_seed(number + 1)
    finally:
        random.setstate(python_state)
        np.random.set_state(numpy_state)


def protection_key(inputs: str) -> str:
    """A protection's cache key. It leaves out the device's name, so mixed GPUs share the result."""
    machine = hardware()
    return digest("protect", inputs, machine.device, machine.dtype) + cache.PROTECTION


class Journal:
    """A protection's finished windows, kept on disk so that it can be resumed.

    They are stored under `key`: in `folder`, or by default in the stage cache.
    """

    def __init__(self, key: str, folder: Path | None = None) -> None:
        self._key, self._folder = key, folder
        self._windows = 0

    def resume(self) -> tuple[int, State, Cost | None]:
        """The frames done, the state after them and their cost; the start if any is damaged."""
        last = self._read("state")
        if last is None or not all(map(self._read, range(last.note["windows"]))):
            self._windows = 0
            return 0, {}, None
        self._windows = last.note["windows"]
        return last.note["frames"], dict(last.tensors), Cost.model_validate(last.note["cost"])

    def add(self, pixels: Pixels, frames_done: int, state: State, cost: Cost) -> None:
        """Store one more window, with the totals and the state that follow it."""
        self._write(self._windows, cache.CacheItem.of(pixels))
        self._windows += 1
        note = {"windows": self._windows, "frames": frames_done, "cost": cost.model_dump()}
        self._write("state", cache.CacheItem(state, note))

    def frames_done(self) -> int:
        """How many frames the journal lists. The frames themselves are not checked."""
        last = self._read("state")
        return int(last.note["frames"]) if last else 0

    def windows(self) -> Iterator[Pixels]:
        """The protected frames, a window at a time."""
        for number in range(self._windows):
            if not (item := self._read(number)):
                raise ContractError("finished frames vanished from the cache: repeat the command")
            yield item.pixels

    def discard(self) -> None:
        """Delete all that is stored under the key."""
        last = self._read("state")
        # A process may have died between storing a window and counting it.
        for part in ("state", *range((last.note["windows"] if last else 0) + 1)):
            cache.remove(f"{self._key}-{part}", self._folder)

    def _read(self, part: int | str) -> cache.CacheItem | None:
        return cache.read(f"{self._key}-{part}", self._folder)

    def _write(self, part: int | str, item: cache.CacheItem) -> None:
        cache.write(f"{self._key}-{part}", item, self._folder)


OnProgress = Callable[[float], None]
"""Gets the share of the clip that is protected so far, from 0 to 1."""

_WARM_UP_SIDE = 64


@dataclass(frozen=True)
class ProtectorRun:
    """A protector and all that it is given for one clip."""

    protector: Protector
    clip_name: str
    length: int
    frames: Callable[[], Iterable[Pixels]]
    """Gives the clip's frames one at a time, from the start, each time it is called."""
    target: Sequence[Pixels] | Pixels | None
    epsilon: int
    seed: int

    def window(self, pixels: Pixels, start: int, generator: torch.Generator) -> Window:
        """These frames, which begin at `start`, as the protector receives them."""
        targets = None
        if self.protector.needs_target and self.target is not None:
            count, height, width, _ = pixels.shape
            indices = (
                self.protector.target_index(frame, len(self.target), self.seed)
                for frame in range(start, start + count)
            )
            aimed = [self.target[index][:height, :width] for index in indices]
            targets = to_frames(np.stack(aimed)).to(device())
        frames = to_frames(pixels).to(device())
        return Window(frames, targets, self.epsilon, generator, start, self.clip_name, self.length)


@refusing_exit()
def warm_up(run: ProtectorRun) -> None:
    """Load the protector's models and let it warm up, so that neither gets timed.

    A GPU prepares kernels for each shape, so it gets a whole window. A CPU gets a frame's corner.
    """
    protector = run.protector
    protector.load()
    count, side = (1, _WARM_UP_SIDE) if device().type == "cpu" else (window_length(protector), None)
    pixels = np.stack(list(islice(run.frames(), count)))[:, :side, :side]
    try:
        with seeded("warm-up") as generator:
            protector.warm_up(run.window(pixels, 0, generator))
    except Exception:
        # The default hands one small frame to code that may need a whole window or a fixed size,
        # and a real fault will show in the real run. A protector's own warm-up has no such excuse.
        if type(protector).warm_up is not Protector.warm_up:
            raise


def protected_windows(
    run: ProtectorRun,
    journal: Journal | None,
    on_progress: OnProgress = lambda _: None,
    shared_device: bool = False,
    check_inputs: Callable[[], None] = lambda: None,
) -> Iterator[tuple[Pixels, Cost]]:
    """Yield each window's protected frames, with the cost so far. The clip is read only once.

    The windows that `journal` holds come first, and new ones are added to it. `check_inputs` is
    called before each is added, and raises if the protector's files have changed.
    """
    protector, frames = run.protector, iter(run.frames())
    done, state, earlier = journal.resume() if journal else (0, {}, None)
    if journal and earlier:
        for pixels in journal.windows():
            deque(islice(frames, len(pixels)), maxlen=0)
            yield pixels, earlier
    meter, planned = Meter(earlier, shared_device), protector.planned_evaluations(run.length)

    def on_evaluations(count: int, evaluations: int) -> None:
        if planned:
            on_progress((done + min(count, run.length * evaluations / planned)) / run.length)

    while batch := list(islice(frames, window_length(protector, done))):
        pixels = np.stack(batch)
        with refusing_exit(), seeded(run.seed, done) as generator:
            window = run.window(pixels, done, generator)
            state = _as_stored(state, device())
            with meter.measuring(partial(on_evaluations, len(pixels))):
                result = protector.protect(window, state)
                if role_of(protector) in CONTROL_ROLES:
                    tally(GRADIENT_EVALUATIONS, 0)
        if not (isinstance(result, tuple) and len(result) == 2 and _is_state(result[1])):
            raise ContractError("protect() must return (frames, state), with a dict of tensors")
        protected, state = to_pixels(result[0]), result[1]
        del window, result  # They would count towards the next window's peak.
        check_budget(pixels, protected, run.epsilon, done)
        check_inputs()
        done += len(pixels)
        assert meter.cost is not None
        if journal:
            journal.add(protected, done, state, meter.cost)
        on_progress(done / run.length)
        yield protected, meter.cost


def check_budget(original: Pixels, protected: Pixels, epsilon: int, start: int = 0) -> None:
    """Raise `ContractError` unless the frames, numbered from `start`, moved by at most ε levels."""
    if protected.shape != original.shape:
        before, after = describe_shape(original.shape), describe_shape(protected.shape)
        raise ContractError(f"{before} came back as {after}")
    by_frame = [
        int((np.maximum(*pair) - np.minimum(*pair)).max())
        for pair in zip(original, protected, strict=True)
    ]
    if (worst := max(by_frame)) > epsilon:
        raise ContractError(
            f"over budget by {worst - epsilon}: frame {start + by_frame.index(worst)} moved by "
            f"{worst} levels, and epsilon is {epsilon}"
        )


def window_length(protector: Protector, start: int = 0) -> int:
    """The frames of the protector's window that begins at `start`, checked."""
    if (length := protector.window_length(start)) < 1:
        raise ContractError(f"a window must hold one frame or more, not {length}")
    return length


def _is_state(state: object) -> bool:
    return isinstance(state, dict) and all(isinstance(v, Tensor) for v in state.values())


def _as_stored(state: State, where: torch.device) -> State:
    """The state as a resumed run would read it back, since memory layout affects rounding."""
    return {name: state[name].detach().to(where).contiguous() for name in sorted(state)}


_MEMORY_FIELDS = {"peak_memory_bytes", "peak_allocated_bytes", "baseline_memory_bytes"}


def needs_running(protection: Protection, fresh: bool, is_timed: bool) -> bool:
    """Whether the protector has to run. `is_timed` says that this run would store its cost."""
    if protection.published:
        return False
    item = None if fresh else cache.read(protection_key(protection.inputs))
    return item is None or (is_timed and protection.protector.method.measurable and not item.note)


def protected(protection: Protection) -> tuple[Pixels, Cost | None]:
    """The protected clip, and what it cost when it was computed."""
    if published := protection.published:
        return published.added_to(protection.footage.pixels()), published.cost
    if not (item := cache.read(protection_key(protection.inputs))):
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
        The cost of each round that ran. No cost is returned or stored if the protector is not
        `measurable`, or without isolation, where it would count other work and breakpoints.
    """
    key, footage = protection_key(protection.inputs), protection.footage
    info, method = footage.info, protection.protector.method
    is_timed = method.measurable and is_isolated()
    # A timed run must not take up the windows of an untimed one, and with them their cost.
    journal = Journal(key if is_timed else f"{key}-untimed")

    def check_inputs() -> None:
        protection.protector.require_unchanged()
        if replace(protection).inputs != protection.inputs:
            raise ContractError(f"the inputs of {protection} changed during the run")

    with cache.lock(key):
        if fresh_rounds:
            cache.remove(key)
        elif not needs_running(protection, False, is_timed):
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
            windows = protected_windows(run, journal, report, shared_device, check_inputs)
            *_, cost = (cost for _, cost in windows)
            costs.append(cost)
        fastest = min(costs, key=lambda cost: cost.protect_seconds)
        note = fastest.model_dump() | costs[0].model_dump(include=_MEMORY_FIELDS)
        pixels = np.empty_like(footage.pixels())
        for index, frame in enumerate(chain.from_iterable(journal.windows())):
            pixels[index] = frame
        cache.write(key, cache.CacheItem.of(pixels, note if is_timed else None))
        journal.discard()
    return costs if is_timed else []
