"""Turns records into one long data frame of figures, and names the parts of a cell."""

import hashlib
import re
import tomllib
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from importlib.resources import files
from typing import Any, Literal, get_args

from pandas import DataFrame

from uvcg.harness.store import records as stored
from uvcg.harness.store.records import MethodInfo, MetricInfo, Record, distinguishing, spell
from uvcg.harness.util.grouping import grouped
from uvcg.harness.util.terms import CONTROL_ROLES, Direction

Aspect = Literal["effect", "drop", "defeated", "clean", "unedited", "visibility", "cost"]
"""What a figure is of. `Record.scores` explains most, and `ranking` works out "defeated"."""
Origin = tuple[str, str]
"""A metric and its variant, or a kind of cost and the hardware."""

SECONDS, EVALUATIONS, MEMORY = "protect_seconds", "gradient_evaluations", "peak_memory_bytes"
COSTS = (SECONDS, "gpu_seconds", EVALUATIONS, MEMORY)
EDIT_COSTS = EDIT_SECONDS, EDIT_MEMORY = "edit_seconds", f"edit_{MEMORY}"
LOSSLESS = "lossless"
LONGEST_SETTINGS = 56
"""In characters. Longer settings, such as a whole command line, are abridged in names."""
PROPER_NAMES = tomllib.loads(files("uvcg").joinpath("names.toml").read_text("utf-8"))


@dataclass(frozen=True)
class Measure:
    """A column of like figures: one aspect of one variant of a metric, or a cost on one machine."""

    source: str
    """The metric's name, or the field of `Cost`."""
    aspect: Aspect
    better: Direction | None
    origin: str = ""
    """The metric's variant, or the hardware."""
    tag: str = ""
    """Such as "@2", where the results hold this figure from several origins."""
    scope: str = ""
    role: str | None = None

    @property
    def key(self) -> str:
        """The figure's name in `Record.scores`, or in `Cost`."""
        return self.source if self.aspect in ("effect", "cost") else f"{self.source}-{self.aspect}"

    @property
    def name(self) -> str:
        """The figure's name in the frame, the tables and the CSV."""
        return self.key + self.tag

    @property
    def sign(self) -> int:
        """The factor that makes more mean better."""
        return -1 if self.better == "lower" else 1


def name_method(method: MethodInfo, model: str | None = None, kind: str = "") -> str:
    """Name a method with its changed settings, as in "uvcg (steps=25)".

    Given its `kind`, a built-in method gets its proper name, which no other can pass for.
    """
    settings, proper = spell(distinguishing(method, model)), PROPER_NAMES.get(kind, {})
    if len(settings) > LONGEST_SETTINGS:
        words = re.sub(r'[\["]', "", settings.replace('","', " "))
        settings = f"{words[:32]}… #{hashlib.sha256(settings.encode()).hexdigest()[:6]}"
    name = proper.get(method.name, method.name + " (plugin)" * (method.name in proper.values()))
    return f"{name} ({settings})" if settings else name


def name_protector(record: Record, kind: str = "") -> str:
    """Name a record's protector with its surrogate, as in "uvcg (steps=25) on sd-vae"."""
    name = name_method(record.protector, record.surrogate, kind)
    return f"{name} on {record.surrogate}" if record.surrogate else name


def _name_editing(record: Record, judge: str = "") -> str:
    if not record.editor:
        judge = judge or record.victim or ""
        return f"no edit, latents of {judge}" if judge else "no edit"
    name = name_method(record.editor, record.victim, "editor")
    name += f" on {record.victim}" if record.victim else ""
    return f"{name}, latents of {judge}" if judge not in ("", record.victim) else name


def setting_of(record: Record, judge: str = "") -> tuple[str, str, str]:
    """Name all that must be equal for protectors to be ranked together, in three parts.

    An example is ("SDEdit on sd-1.5", "after h264", "ε 15, 96×96"). `judge` is the name of the
    encoder that scored the latents.
    """
    is_lossless = record.countermeasure.role == LOSSLESS
    delivery = LOSSLESS if is_lossless else f"after {name_method(record.countermeasure)}"
    size = f", {record.clip.width}×{record.clip.width}" * (record.clip.width == record.clip.height)
    return _name_editing(record, judge), delivery, f"ε {record.epsilon}{size}"


def trial_of(record: Record) -> tuple[str, tuple[str, str], int]:
    """Return the test that every protector of a setting takes: the pixels, prompt and seed."""
    return record.clip.sha256, stored.prompt_of(record), record.seed


def name_cell(record: Record) -> str:
    """Name a record's clip, prompt, setting and seed."""
    prompt = [f"“{record.prompt.text}”"] if record.prompt else []
    return ", ".join([record.clip.name, *prompt, *setting_of(record), f"seed {record.seed}"])


def name_hardware(cost: stored.Cost | stored.EditCost) -> str:
    """Name all that decides whether two timings can be compared."""
    hardware = cost.hardware
    return f"{hardware.name} ({hardware.device}, {hardware.dtype}, threads: {hardware.threads})"


def without_twins(records: Sequence[Record]) -> Iterator[Record]:
    """Yield the records, with those that share a protection merged under both models' names.

    Such twins are one method on models with one encoder, and score the same wherever both ran.
    """

    def recipe(record: Record) -> tuple[object, ...]:
        encoders = (encoder.fingerprint or encoder.name for encoder in record.surrogates)
        return record.protector.name, str(record.protector.overrides), *encoders

    for group in grouped(records, recipe).values():
        if len(models := sorted({record.surrogate or "" for record in group})) > 1:
            cells = grouped(group, lambda r: (setting_of(r), trial_of(r))).values()
            scores = [[r.scores for r in cell if r.status == "ok"] for cell in cells]
            matches = {found[0] == other for found in scores for other in found[1:]}
            if matches == {True} and group[0].surrogates:
                kept = (max(cell, key=lambda record: record.status == "ok") for cell in cells)
                group = [r.model_copy(update={"surrogate": " = ".join(models)}) for r in kept]
        yield from group


def long_frame(records: Sequence[Record]) -> tuple[DataFrame, DataFrame, dict[str, Measure]]:
    """Return the frame of figures, the frame of standings, and the measures by name.

    A standing is one protector in one setting, and becomes a row of the CSV. The figures have a
    row for each known figure of each successful cell, with these columns:
        standing: the index of its standing.
        trial: a number for the pixels, prompt and seed.
        clip: the name that counts once in a mean, since two cuts of a video are not independent.
        measure, value: the figure.
    """
    # The same pixels under two names are one clip.
    clips = dict(sorted({(record.clip.sha256, record.clip.name) for record in records}))
    standings = sorted(_standings(list(without_twins(records)), clips), key=_order)
    trials: dict[object, int] = {}
    readings, metrics = [], {}
    for index, standing in enumerate(standings):
        for record in (record for record in standing["records"] if record.status == "ok"):
            cell = (
                index,
                trials.setdefault(trial_of(record), len(trials)),
                clips[record.clip.sha256],
            )
            for origin, values in _readings(record):
                readings.append((cell, origin, values))
                metrics[origin] = record.metrics.get(origin[0])
    measures = _measures(metrics)
    names = {origin: [(m.key, m.name) for m in group] for origin, group in measures.items()}
    rows = [
        (*cell, name, values[key])
        for cell, origin, values in readings
        for key, name in names[origin]
        if key in values
    ]
    figures = DataFrame(rows, columns=["standing", "trial", "clip", "measure", "value"])
    listed = [measure for group in measures.values() for measure in group]
    listed.sort(key=lambda m: (get_args(Aspect).index(m.aspect), m.source in EDIT_COSTS))
    known = figures.astype({"standing": int, "value": float}).dropna()
    return known, DataFrame(standings), {measure.name: measure for measure in listed}


def _readings(record: Record) -> Iterator[tuple[Origin, Mapping[str, Any]]]:
    """Yield each origin of a record's figures, with a mapping that holds those figures."""
    for name, metric in record.metrics.items():
        # A variant is all that decides what a metric's scores mean.
        version = f"version {metric.version}" if (metric.version or 1) > 1 else ""
        variant = filter(None, [spell(metric.parameters), metric.weights, version])
        yield (name, ", ".join(variant)), record.scores
    if record.cost:
        yield (SECONDS, name_hardware(record.cost)), vars(record.cost)
    if (edit := record.edit_cost) and (clean := record.clean_edit_cost):
        # Only the clean edit ran in a process that had loaded no metric's model.
        spent = {EDIT_SECONDS: edit.edit_seconds, EDIT_MEMORY: clean.peak_memory_bytes}
        yield (EDIT_SECONDS, name_hardware(edit)), spent


def _standings(records: Sequence[Record], clips: dict[str, str]) -> Iterator[dict[str, Any]]:
    # Names are slow to spell, so one record speaks for all that ran the same methods.
    batches = grouped(records, _methods_of).values()
    judges = _name_judges({first.judge for first, *_ in batches if first.judge})
    # A cell that scored no latents, such as a failed one, joins the others of its editor.
    usual = {_name_editing(first): judges[first.judge] for first, *_ in batches if first.judge}

    def key(batch: list[Record]) -> tuple[str, tuple[str, str, str], str]:
        judge = judges.get(batch[0].judge) or usual.get(_name_editing(batch[0]), "")
        return name_protector(batch[0]), setting_of(batch[0], judge), judge

    for (name, (editing, delivery, scale), judge), alike in grouped(batches, key).items():
        own = [record for batch in alike for record in batch]
        first, editor = own[0], own[0].editor
        done = [record for record in own if record.status == "ok"]
        statuses = Counter(record.status for record in own)
        shares = {record.shares_encoder for record in own} - {None}
        roles = {metric.role for record in own for metric in record.metrics.values()}
        yield {
            "protector": first.protector.name,
            "countermeasure": first.countermeasure.name,
            "editor": editor.name if editor else "",
            "surrogate": first.surrogate or "",
            "victim": first.victim or "",
            "parameters": spell(distinguishing(first.protector, first.surrogate)),
            "countermeasure_parameters": spell(first.countermeasure.parameters),
            "editor_parameters": spell(distinguishing(editor, first.victim)) if editor else "",
            "epsilon": first.epsilon,
            "size": first.clip.width if first.clip.width == first.clip.height else 0,
            **{f"cells_{status}": statuses[status] for status in ("ok", "failed", "skipped")},
            "shares_encoder": shares.pop() if len(shares) == 1 else None,
            "shared_device": any(r.cost and r.cost.shared_device for r in own),
            "self_reported": any(record.is_borrowed for record in own),
            "role": first.protector.role or "defence",
            "judge": judge,
            # The CSV has the columns above. The rest serve the ranking and the tables.
            "name": name,
            "aliases": {name, first.protector.name, name_method(first.protector, first.surrogate)},
            "changes": len(first.protector.overrides),
            "optimises": first.protector.optimises,
            "editing": editing,
            "delivery": delivery,
            "scale": scale,
            "setting": f"{editing}, {delivery}, {scale}",
            "family": f"{editing}, {scale}",
            "is_control": first.protector.role in CONTROL_ROLES,
            "is_transfer": first.is_transfer,
            "is_upload": first.countermeasure.role == "upload",
            "shared_edits": any(r.edit_cost and r.edit_cost.shared_device for r in own),
            "is_prompted": bool(first.prompt),
            "judges_edit": bool(editor) and "scene" in roles,
            "is_mixed": len({(r.protector.code, r.protector.weights) for r in done}) > 1,
            "editor_weights": {record.editor.weights for record in done if record.editor},
            "frames": {record.clip.frames for record in own},
            "attempted": {clips[record.clip.sha256] for record in own},
            "records": sorted(own, key=trial_of),
        }


def _methods_of(record: Record) -> tuple[object, ...]:
    methods = filter(None, [record.protector, record.countermeasure, record.editor])
    models = record.surrogate, record.victim, record.judge
    scale = record.epsilon, record.clip.width, record.clip.height
    return models, scale, *[(m.name, str(m.parameters), *m.overrides) for m in methods]


def _name_judges(judges: set[stored.EncoderInfo]) -> dict[Any, str]:
    """Give each encoder one name, though models may share an encoder and encoders a name."""
    encoders = grouped(judges, lambda judge: judge.fingerprint or f"unknown {judge.name}")
    names = {digest: min(judge.name for judge in group) for digest, group in encoders.items()}
    uses = Counter(names.values())
    return {
        judge: f"{name} ({digest[:7]})" if uses[name] > 1 else name
        for digest, name in names.items()
        for judge in encoders[digest]
    }


def _order(row: dict[str, Any]) -> tuple[object, ...]:
    """Sort edits before latents alone, lossless frames first, and crf=5 before crf=23."""
    delivery = re.sub(r"\d+", lambda digits: digits[0].zfill(9), row["delivery"])
    editing = row["size"], not row["editor"], row["is_transfer"], row["editing"]
    protector = row["protector"], row["parameters"], row["surrogate"]
    return editing, delivery != LOSSLESS, delivery, -row["epsilon"], protector


def _measures(metrics: Mapping[Origin, MetricInfo | None]) -> dict[Origin, list[Measure]]:
    """Return the measures of each origin, given its metric, or None for a cost."""
    measures = {}
    for source, origins in grouped(metrics, lambda origin: origin[0]).items():
        for number, (_, origin) in enumerate(sorted(origins), 1):
            tag = f"@{number}" if len(origins) > 1 else ""
            if metric := metrics[source, origin]:
                weaker = "lower" if metric.stronger == "higher" else "higher"
                ways: Any = {"effect": metric.stronger, "drop": weaker, "defeated": "higher"}
                ways |= {"clean": None, "unedited": None, "visibility": weaker}
                about = origin, tag, metric.scope, metric.role
                own = [Measure(source, aspect, better, *about) for aspect, better in ways.items()]
            else:
                costs = COSTS if source == SECONDS else EDIT_COSTS
                own = [Measure(cost, "cost", "lower", origin, tag) for cost in costs]
                # A count of gradients is the same on any hardware.
                own = [replace(m, origin="", tag="") if m.source == EVALUATIONS else m for m in own]
            measures[source, origin] = own
    return measures
