"""The speed of `uvcg-instant` against Algorithm 1 in plain float32, side by side on this machine.

Algorithm 1's time is projected from its step, of which it takes 200 a frame. That step needs
several gigabytes at 512×512. The frames are the bundled cockatoo's.
"""

import sys

from speedup import plain_step, seconds_for

from uvcg.harness import registry
from uvcg.harness.run.protection import ProtectorRun, protected_windows, warm_up
from uvcg.harness.store.environment import hardware
from uvcg.harness.suite.footage import gather_footage
from uvcg.harness.suite.load import load_suite

FRAMES, ALGORITHM_STEPS = 8, 200
TARGETS = [(96, 2, 100), (512, 0, 10_000)]
"""The frames' side, the number of steps, and the least speed-up."""


def seconds_a_frame(side: int, steps: int) -> float:
    """The time that the harness records for `uvcg-instant`, for each frame of a short clip."""
    suite = load_suite("quick", settings={"only": ["cockatoo"], "size": side, "frames": FRAMES})
    clip = next(gather_footage(suite)).pixels()
    protector = registry.create("protector", "uvcg-instant", {"steps": steps})
    warm_up(run := ProtectorRun(protector, "cockatoo", len(clip), lambda: clip, None, 15, 0))
    *_, (_, cost) = protected_windows(run, None)
    return cost.protect_seconds / len(clip)


def main() -> int:
    """Print each speed-up, and fail if one misses its target."""
    print(hardware())
    missed = False
    for side, steps, least in TARGETS:
        ours = seconds_a_frame(side, steps)
        step = seconds_for(plain_step(side), repeats=8 if side < 512 else 1)
        speedup = ALGORITHM_STEPS * step / ours
        print(
            f"{side}×{side}, {steps} steps: {ours:.3f} s a frame, against {step:.3f} s for a "
            f"plain step. {speedup:,.0f}× less time (projected).",
            f"The target is {least:,}×.",
            flush=True,
        )
        missed |= speedup < least
    return int(missed)


if __name__ == "__main__":
    sys.exit(main())
