"""The parts of a cell, as reports group them and call them."""

import hashlib
import re
from collections import defaultdict
from collections.abc import Callable, Collection, Hashable, Iterable
from typing import NamedTuple, TypeVar

from uvcg.harness.store.records import (
    Hardware,
    MethodInfo,
    Record,
    distinguishing,
    prompt_of,
    spell,
)
from uvcg.harness.util.errors import InputError
from uvcg.harness.util.wording import plain

Item = TypeVar("Item")
Key = TypeVar("Key", bound=Hashable)

LONGEST_SETTINGS = 56
"""In characters. Longer ones, such as a whole command line, are abridged in names."""


class Variant(NamedTuple):
    """A method with the settings and the model that a suite gave it."""

    name: str
    settings: str = ""
    model: str = ""

    @property
    def brief_settings(self) -> str:
        """The settings, or their opening and a digest that keeps two variants apart."""
        if len(self.settings) <= LONGEST_SETTINGS:
            return self.settings
        words = re.sub(r'[\["]', "", self.settings.replace('","', " "))
        return f"{words[:32]}… #{hashlib.sha256(self.settings.encode()).hexdigest()[:4]}"

    def __str__(self) -> str:
        return f"{self.name} ({self.brief_settings})" if self.settings else self.name

    @property
    def in_full(self) -> str:
        """With its model, such as "uvcg (steps=25) on sd-vae"."""
        return f"{self} on {self.model}" if self.model else str(self)


class Setting(NamedTuple):
    """All that must be equal for protectors to be ranked against each other."""

    editor: Variant | None
    countermeasure: Variant | None
    """None stands for any, in a table across countermeasures."""
    epsilon: int | None
    """None stands for any, in a table across budgets."""
    size: int | None
    """None for clips that kept their own shape. Scores depend on resolution."""
    lossless: bool = False
    judge: str = ""
    """The encoder that scored the latents. Only a whole set of records can name it."""

    def any_countermeasure(self) -> "Setting":
        """Equal for settings that differ only in their countermeasure."""
        return self._replace(countermeasure=None, lossless=False)

    def any_epsilon(self) -> "Setting":
        """Equal for settings that differ only in ε."""
        return self._replace(epsilon=None)

    def any_victim(self) -> "Setting":
        """Equal for settings that differ only in their victim."""
        return self._replace(editor=self.editor and self.editor._replace(model=""), judge="")

    @property
    def victim(self) -> str:
        """The editor's model, if it has one. Without an editor, the judge is the victim."""
        return self.editor.model if self.editor else self.judge


class Trial(NamedTuple):
    """One test that every protector in a setting takes."""

    pixels: str
    """The clip's hash: a name says nothing about cutting or resizing."""
    prompt: tuple[str, str]
    seed: int
    clip: str = ""
    """What counts once in a mean, since two cuts of one video are not independent."""


def grouped(items: Iterable[Item], key: Callable[[Item], Key]) -> dict[Key, list[Item]]:
    """Items by their key, in the order of first appearance."""
    groups = defaultdict(list)
    for item in items:
        groups[key(item)].append(item)
    return dict(groups)


def _variant(method: MethodInfo, model: str | None = None) -> Variant:
    settings = distinguishing(method, model)
    return Variant(method.name, spell(settings) if settings else "", model or "")


def protector_of(record: Record) -> Variant:
    """The record's protector, with its surrogate."""
    return _variant(record.protector, record.surrogate)


def setting_of(record: Record) -> Setting:
    """The record's setting. It names the judge only where that is a `transfer` model."""
    return Setting(
        editor=_variant(record.editor, record.victim) if record.editor else None,
        countermeasure=_variant(record.countermeasure),
        epsilon=record.epsilon,
        size=record.clip.width if record.clip.width == record.clip.height else None,
        lossless=record.countermeasure.role == "lossless",
        judge="" if record.editor else record.victim or "",
    )


def trial_of(record: Record, clip: str = "") -> Trial:
    """The record's trial, counted under the name `clip`."""
    return Trial(record.clip.sha256, prompt_of(record), record.seed, clip)


def weights_of(method: MethodInfo | None) -> tuple[tuple[str, str], ...]:
    """The source and revision of each of a method's models."""
    return tuple((model.source, model.revision) for model in method.models) if method else ()


def variant_of(metric: MethodInfo) -> str:
    """Equal where a metric's scores mean the same. Format 1 knew only first versions."""
    parts = [spell(metric.parameters)] if metric.parameters else []
    parts += [f"{source}@{revision}" for source, revision in weights_of(metric)]
    if metric.version not in (None, 1):
        parts.append(f"version {metric.version}")
    return ", ".join(parts)


def require_entry(name: str, protectors: Collection[str]) -> None:
    """Refuse an entry's name, such as "uvcg (steps=25)", unless it starts with a protector's."""
    if name not in protectors and name.partition(" ")[0] not in protectors:
        raise unknown_entry(name, protectors)


def unknown_entry(name: str, known: Iterable[str]) -> InputError:
    """The error for an entry that cannot be compared against."""
    offer = "; ".join(sorted(set(known))[:20])
    return InputError(plain(f"no entry is named {name}; compare against one of: {offer}"))


def name_hardware(hardware: Hardware) -> str:
    """All that decides whether two timings can be compared."""
    return f"{hardware.name} ({hardware.device}, {hardware.dtype}, threads: {hardware.threads})"


def name_setting(setting: Setting) -> str:
    """Such as "reconstruct on sd-vae, lossless, ε 15, 96×96"."""
    parts = [setting.editor.in_full if setting.editor else "protection alone"]
    if setting.countermeasure:
        parts.append("lossless" if setting.lossless else f"after {setting.countermeasure}")
    if setting.epsilon is not None:
        parts.append(f"ε {setting.epsilon}")
    if setting.size:
        parts.append(f"{setting.size}×{setting.size}")
    if setting.judge not in ("", setting.editor and setting.editor.model):
        parts.append(f"latents of {setting.judge}")
    return ", ".join(parts)


def name_cell(record: Record) -> str:
    """Where in the grid a record lies, apart from its protector."""
    prompt = [f"“{record.prompt.text}”"] if record.prompt else []
    setting = name_setting(setting_of(record))
    return ", ".join([record.clip.name, *prompt, setting, f"seed {record.seed}"])
