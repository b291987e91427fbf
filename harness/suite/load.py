"""Reading a suite, applying the command line's changes, and checking it."""

import re
import tomllib
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from uvcg.harness.registry import names
from uvcg.harness.store.records import models_among
from uvcg.harness.suite.locations import builtin_suites
from uvcg.harness.suite.schema import METHOD_LISTS, Budget, ClipSpec, Suite
from uvcg.harness.suite.specs import MethodSpec, describe_parameters, swept
from uvcg.harness.util.errors import InputError, suggest
from uvcg.harness.util.files import digest
from uvcg.harness.util.parameters import explain
from uvcg.harness.util.terms import Prompt

MAX_CELLS = 100_000

_KEYS = ["extends", *(key for t in (Suite, ClipSpec, Prompt, Budget) for key in t.model_fields)]


def load_suite(
    source: str | Path,
    protectors: Iterable[object] = (),
    settings: Mapping[str, Any] | None = None,
) -> Suite:
    """Read a suite, add `protectors` to its own, and apply `settings`.

    A setting is a top-level key (`size`), a method's parameter (`uvcg.steps`), or a parameter of
    every method of a kind that has it (`editors.steps`).
    """
    settings = settings or {}
    written = _read(_locate(source, Path()), ())
    added = [MethodSpec.parse("protector", entry, Path.cwd()) for entry in protectors]
    top_level = {key: value for key, value in settings.items() if "." not in key}
    suite = overlay(written, top_level, Path.cwd(), "--set")
    if "frames" in top_level:
        suite = _capped(suite, written.frames)
    suite = suite.model_copy(update={"protectors": [*suite.protectors, *added]})
    for key, value in settings.items():
        if "." in key:
            suite = _set_parameter(suite, key, value)
    _check_whole(suite)
    suite._settings = list(settings)
    return suite


def parse_settings(assignments: Sequence[str]) -> dict[str, Any]:
    """`KEY=VALUE` pairs. A value is read as TOML, and is text where it is not TOML."""
    settings: dict[str, Any] = {}
    for assignment in assignments:
        key, equals, text = (part.strip() for part in assignment.partition("="))
        if not (key and equals):
            raise InputError(f"--set {assignment}: write KEY=VALUE, such as steps=50")
        try:
            settings[key] = tomllib.loads(f"value = {text}")["value"]
        except tomllib.TOMLDecodeError:
            settings[key] = text
    return settings


def _locate(source: str | Path, folder: Path) -> Path:
    if isinstance(source, str) and source in builtin_suites():
        return builtin_suites()[source]
    path = folder / Path(source).expanduser()
    if path.is_file():
        return path.resolve()
    if path.suffix:
        raise InputError(f"there is no suite file {path}: check the path")
    raise InputError(f"unknown suite '{source}': {suggest(str(source), builtin_suites())}")


def _read(path: Path, extending: tuple[Path, ...]) -> Suite:
    if path in extending:
        raise InputError(f"{path.name} extends itself: remove one `extends`")
    try:
        table = tomllib.loads(text := path.read_text(encoding="utf-8-sig"))
    except UnicodeDecodeError:
        raise InputError(f"{path.name} is not UTF-8 text: save it as UTF-8") from None
    except tomllib.TOMLDecodeError as error:
        # The line's repr shows what an editor hides, such as a pasted no-break space.
        place = re.search(r"at line (\d+), column \d+\)$", str(error))
        line = text.rstrip().split("\n")[: int(place[1]) if place else None][-1]
        raise InputError(f"{path.name} is not valid TOML: {error}: {line[:80]!r}") from None
    base = Suite()
    if "extends" in table:
        base = _read(_locate(str(table.pop("extends")), path.parent), (*extending, path))
    named = base.model_copy(update={"name": path.stem, "description": ""})
    return overlay(named, table, path.parent, path.name)


def overlay(base: Suite, table: Mapping[str, Any], folder: Path, origin: str) -> Suite:
    """A suite with the keys that a file in `folder` would change. Messages call that `origin`."""
    try:
        layer = Suite.model_validate(dict(table), context={"folder": folder})
    except ValidationError as error:
        for problem in error.errors():
            section, *_, key = problem["loc"][0], problem["loc"][-1]
            if problem["type"] == "extra_forbidden" and key in Suite.model_fields:
                raise InputError(
                    f"{origin}: '{key}' lies inside '{section}': move it above the first table"
                ) from None
        raise InputError(f"{origin}: {explain(error, _KEYS)}") from None
    return base.model_copy(update={key: getattr(layer, key) for key in layer.model_fields_set})


def _capped(suite: Suite, written_frames: int | None) -> Suite:
    """The suite with `frames` as a cap, so that no clip is longer than its file made it."""
    clips = []
    for clip in suite.clips:
        limits = filter(None, (clip.frames or written_frames, suite.frames))
        clips.append(clip.model_copy(update={"frames": min(limits, default=None)}))
    return suite.model_copy(update={"clips": clips})


def _set_parameter(suite: Suite, key: str, value: Any) -> Suite:
    owner, _, parameter = key.rpartition(".")

    def change(spec: MethodSpec) -> MethodSpec:
        if spec.chain:
            return replace(spec, chain=tuple(change(link) for link in spec.chain))
        owners.add(spec.label)
        if owner == spec.label or (owner == f"{spec.kind}s" and spec.accepts(parameter)):
            changed.append(spec)
            # A path is relative to where it was typed, and not to the suite's file.
            folders = {**spec.folders, parameter: Path.cwd()}
            return replace(spec.with_parameters({parameter: value}), folders=folders)
        return spec

    owners = set(METHOD_LISTS)
    changed: list[MethodSpec] = []
    update = {kind: [change(spec) for spec in getattr(suite, kind)] for kind in METHOD_LISTS}
    if not changed:
        remedy = "check the parameter's name" if owner in owners else suggest(owner, owners)
        raise InputError(f"--set {key} matches no method of this suite: {remedy}")
    return suite.model_copy(update=update)


def _check_whole(suite: Suite) -> None:
    for key in ("clips", "protectors", "countermeasures", "metrics"):
        if not getattr(suite, key):
            raise InputError(f"suite {suite.name} has no {key}: list at least one")
    labels = Counter(clip.label for clip in suite.clips)
    for label, count in labels.items():
        if count > 1:
            raise InputError(f"{count} clips are called '{label}': give each its own `name`")
    for label in suite.only or []:
        if label not in labels:
            raise InputError(f"`only` names no clip '{label}': {suggest(label, labels)}")


def count_edits(suite: Suite, clips: list[ClipSpec]) -> tuple[int, int]:
    """How many edits are made of one version of these clips, and how many follow a prompt."""
    # Whether an editor takes a prompt may depend on its model, so that one sweep is expanded.
    editors = [
        listed.with_parameters({"model": model} if model else {})
        for listed in suite.editors
        for model in swept("model", listed.parameters.get("model"))
    ]
    plain = prompted = 0
    for editor in editors:
        meeting_all = editor.count if suite.every_pair else int(editor is editors[0])
        pairs = editor.count + meeting_all * (_count(suite.countermeasures) - 1)
        if next(editor.expand()).create().takes_prompt():
            prompted += pairs * sum(len(clip.prompts) for clip in clips)
        else:
            plain += pairs * len(clips)
    return plain + prompted, prompted


def count_cells(suite: Suite) -> int:
    """The size of a suite's grid, found without listing its cells."""
    clips = suite.chosen_clips
    edits, prompted = count_edits(suite, clips)
    unedited = len(set(suite.transfer)) + (0 if suite.editors else _count(suite.countermeasures))
    protected = _count(suite.protectors) * (edits + unedited * len(clips))
    repeats = len(set(suite.epsilon)) * len(set(suite.seeds))
    return repeats * (protected + suite.second_seed * prompted)


def checked(suite: Suite) -> Suite:
    """The suite with sweeps expanded, each method listed once, and no input that nothing reads."""
    if (count := count_cells(suite)) > MAX_CELLS:
        raise InputError(
            f"suite {suite.name} has {count:,} cells, and the limit is {MAX_CELLS:,}: sweep fewer "
            "values, or split it into several suites and report on their folders together"
        )
    if _count(suite.metrics) > len(suite.metrics):
        raise InputError("a metric cannot be swept: keep one set of its parameters in each suite")
    suite = suite.model_copy(update={key: _distinct(getattr(suite, key)) for key in METHOD_LISTS})
    if len({spec.label for spec in suite.metrics}) < len(suite.metrics):
        raise InputError("a metric is listed with two sets of parameters: keep one in each suite")
    if not any(spec.create().scope == "latent" for spec in suite.metrics):
        suite = suite.model_copy(update={"transfer": []})
    aimed = [spec.label for spec in suite.protectors if spec.create().needs_target]
    prompted = [spec for spec in suite.editors if spec.create().takes_prompt()]
    for clip in suite.chosen_clips:
        if aimed and clip.target is None:
            raise InputError(f"{aimed[0]} needs a target video: set `target` on clip {clip.label}")
        if prompted and not clip.prompts:
            raise InputError(
                f"{prompted[0].label} needs a prompt: set `prompts` on clip {clip.label}"
            )
        _check_prompts(clip, suite.editors, prompted)
    if not any(spec.create().needs_mask for spec in suite.editors):
        clips = [clip.model_copy(update={"mask": None}) for clip in suite.clips]
        suite = suite.model_copy(update={"clips": clips})
    return suite


def _count(specs: list[MethodSpec]) -> int:
    return sum(spec.count for spec in specs)


def _distinct(specs: Iterable[MethodSpec]) -> list[MethodSpec]:
    """The specs with their sweeps expanded, and one for each row that a report would show."""
    kept: dict[str, MethodSpec] = {}
    for spec in (expanded for listed in specs for expanded in listed.expand()):
        parameters, overrides = describe_parameters(spec, method := spec.create())
        row = digest(spec.label, overrides, models_among(parameters))
        if (first := kept.setdefault(row, spec)) is not spec and first.create() != method:
            raise InputError(
                f"two different {spec.kind}s would both be reported as '{spec.label}': rename the "
                "class or the folder of one"
            )
    return list(kept.values())


def _check_prompts(clip: ClipSpec, editors: list[MethodSpec], prompted: list[MethodSpec]) -> None:
    known = [*names("editor"), *(spec.label for spec in editors)]
    for prompt in clip.prompts:
        for name, changes in prompt.settings.items():
            if name not in known:
                raise InputError(
                    f"clip {clip.label} has settings for '{name}': {suggest(name, known)}"
                )
            if "model" in changes:
                raise InputError(
                    f"a prompt of clip {clip.label} sets the model: set it on the editor"
                )
            for spec in prompted:
                if spec.label == name:
                    spec.with_parameters(changes).create()
