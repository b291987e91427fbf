"""Streaming a clip through a protector: seeded, timed, held to its budget, and resumable."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import islice

import numpy as np
import torch
from torch import Tensor

from uvcg.harness.contracts import Protector, State, Window
from uvcg.harness.models.device import device
from uvcg.harness.run.cost import Meter
from uvcg.harness.run.journal import Journal
from uvcg.harness.run.keys import protection_key
from uvcg.harness.run.seeding import seeded
from uvcg.harness.store.records import Cost
from uvcg.harness.suite.methods import ResolvedMethod, role_of
from uvcg.harness.util.errors import ContractError, refusing_exit
from uvcg.harness.util.files import digest
from uvcg.harness.util.frames import Pixels, to_frames, to_pixels
from uvcg.harness.util.progress import GRADIENT_EVALUATIONS, tally
from uvcg.harness.util.terms import CONTROL_ROLES
from uvcg.harness.util.wording import describe_shape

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

    def key(
        self, choice: ResolvedMethod[Protector], clip_digest: str, target_digest: str | None
    ) -> str:
        """The key of its result, given digests of whatever decides the frames and the target."""
        outside = self.protector.external_inputs(self.clip_name)
        clip = self.clip_name, clip_digest, target_digest
        return protection_key(digest(choice.identity, outside, clip, self.epsilon, self.seed))

    def target_of(self, frame: int) -> Pixels:
        """The target's frame that this frame of the clip is aimed at."""
        assert self.target is not None
        return self.target[self.protector.target_index(frame, len(self.target), self.seed)]

    def window(self, pixels: Pixels, start: int, generator: torch.Generator) -> Window:
        """These frames, which begin at `start`, as the protector receives them."""
        targets = None
        if self.protector.needs_target and self.target is not None:
            count, height, width, _ = pixels.shape
            aimed = [self.target_of(start + frame)[:height, :width] for frame in range(count)]
            targets = to_frames(np.stack(aimed)).to(device())
        frames = to_frames(pixels).to(device())
        return Window(frames, targets, self.epsilon, generator, start, self.clip_name, self.length)


@refusing_exit()
def warm_up(run: ProtectorRun) -> None:
    """Load the protector's models and let it warm up, so that neither gets timed.

    A CPU has no kernels to prepare for each shape, so a corner of a frame is enough there.
    """
    protector = run.protector
    protector.load()
    side = _WARM_UP_SIDE if device().type == "cpu" else None
    corner = next(iter(run.frames()))[None, :side, :side]
    try:
        with seeded("warm-up") as generator:
            type(protector).warm_up(protector, run.window(corner, 0, generator))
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
) -> Iterator[tuple[Pixels, Cost]]:
    """Each window's protected frames, with the cost so far. The clip is read once, in step.

    The windows that `journal` holds come first, and new ones are added to it.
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
    """Asked of its class, since a plugin may have a parameter of the same name."""
    if (length := type(protector).window_length(protector, start)) < 1:
        raise ContractError(f"a window must hold one frame or more, not {length}")
    return length


def _is_state(state: object) -> bool:
    return isinstance(state, dict) and all(isinstance(v, Tensor) for v in state.values())


def _as_stored(state: State, where: torch.device) -> State:
    """The state as a resumed run would read it back, since memory layout affects rounding."""
    return {name: state[name].detach().to(where).contiguous() for name in sorted(state)}
