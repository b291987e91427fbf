"""A protection's finished windows, kept on disk so that it can be taken up again."""

from collections.abc import Iterator
from pathlib import Path

from uvcg.harness.contracts import State
from uvcg.harness.store import cache
from uvcg.harness.store.records import Cost
from uvcg.harness.util.errors import ContractError
from uvcg.harness.util.frames import Pixels


class Journal:
    """The windows stored under one key: in `folder`, or by default among the cache's stages."""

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
        self._write(self._windows, cache.Item.of(pixels))
        self._windows += 1
        note = {"windows": self._windows, "frames": frames_done, "cost": cost.model_dump()}
        self._write("state", cache.Item(state, note))

    def frames_done(self) -> int:
        """How many frames it claims to hold, without reading them."""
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

    def _read(self, part: int | str) -> cache.Item | None:
        return cache.read(f"{self._key}-{part}", self._folder)

    def _write(self, part: int | str, item: cache.Item) -> None:
        cache.write(f"{self._key}-{part}", item, self._folder)
