"""The paper's user study (section 4.4): a blinded page for raters, and its Table 2."""

import hashlib
import random
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Annotated

import pydantic
from pandas import DataFrame

from uvcg.harness.report.formats import Table
from uvcg.harness.report.frame import name_cell, name_protector, setting_of, trial_of, without_twins
from uvcg.harness.report.page import data_url, render
from uvcg.harness.store.records import Record, Role
from uvcg.harness.store.results import Results, frame_count, read_model
from uvcg.harness.util.errors import InputError
from uvcg.harness.util.files import write_atomically
from uvcg.harness.util.grouping import grouped
from uvcg.harness.util.terms import Stored
from uvcg.harness.util.wording import counted

UNPROTECTED = "No protection"
CRITERIA = ("alignment", "naturalness", "consistency")
PAGE = Path("for-raters/index.html")
KEY = Path("key.json")

Rating = Annotated[int, pydantic.Field(ge=1, le=5, strict=True)]


class RatedEdit(Stored):
    """One result to rate."""

    method: str
    condition: str
    """The setting, which gets one table. Prompted editors are pooled, as in the paper."""
    cell: str


class StudyKey(Stored):
    """The file that says which result is whose. Raters never see it."""

    study: str
    items: dict[str, RatedEdit]
    left_out: tuple[str, ...] = ()
    """What the results hold and the study does not, and why."""


class Answer(Stored):
    """One rater's judgement of one result."""

    alignment: Rating
    naturalness: Rating
    consistency: Rating
    succeeded: bool


class Sheet(Stored):
    """The file that one rater returns."""

    study: str
    rater: str
    saved: int = 0
    """When it was downloaded, in milliseconds since 1970."""
    answers: dict[str, Answer]


def make_study(results: Results, out: Path, clips: int, seed: int | None = None) -> StudyKey:
    """Write the raters' page, and apart from it the key that says which result is whose.

    Args:
        clips: how many to draw for each ranking's setting, with one prompt each.
        seed: None draws a shuffle that nobody can repeat.
    """
    if (out / KEY).exists():
        raise InputError(f"{out / KEY} exists, and answers may depend on it; choose another --out")
    chance = random.Random(seed)
    left_out = [
        f"{name_protector(old)} on {name_cell(old)}: a newer record overrides it"
        for old, _ in results.overridden
    ]
    drawn: list[list[Record]] = []
    for trials in _complete_trials(results, left_out):
        by_clip = list(grouped(trials, lambda trial: trial[0].clip.name).values())
        drawn += map(chance.choice, chance.sample(by_clip, min(clips, len(by_clip))))
    if not drawn:
        cause = f" ({left_out[-1]})" if left_out else ""
        raise InputError(f"there is nothing to rate{cause}; give a folder from `uvcg run`")
    shown: list[tuple[str, Record, Role]] = [(UNPROTECTED, t[0], "clean_edit") for t in drawn]
    shown += [(name_protector(r), r, "protected_edit") for trial in drawn for r in trial]
    chance.shuffle(shown)

    items, cards = {}, []
    strips: list[tuple[str, int]] = []
    for method, record, role in shown:
        name, files = f"{chance.getrandbits(64):016x}", results.previews(record)
        items[name] = RatedEdit(method=method, condition=_condition(record), cell=name_cell(record))
        panes = [("Video", len(strips)), ("Result", len(strips) + 1)]
        cards.append({"id": name, "prompt": record.prompt and record.prompt.text, "panes": panes})
        # Embedded, because a preview's file name would lead back to its record.
        for file in files["original"], files[role]:
            strips.append((data_url(file.read_bytes(), file.name), frame_count(file)))
    # Two studies made with one seed must not take each other's answers.
    study = hashlib.sha256(repr((cards, strips)).encode()).hexdigest()[:16]
    key = StudyKey(study=study, items=items, left_out=tuple(left_out))
    write_atomically(out / PAGE, render("study.html", study=key.study, items=cards, strips=strips))
    write_atomically(out / KEY, key.model_dump_json(indent=1))
    return key


def _condition(record: Record) -> str:
    editing, *rest = setting_of(record)
    return ", ".join(["prompted edits" if record.prompt else editing, *rest])


def _complete_trials(results: Results, left_out: list[str]) -> Iterator[list[list[Record]]]:
    """Yield each setting's trials that every protector of its table can be rated on.

    Whatever that loses is added to `left_out`.
    """

    def is_ratable(record: Record) -> bool:
        return {"original", "clean_edit", "protected_edit"} <= results.previews(record).keys()

    # The clean edit already stands for the unprotected controls.
    records = [r for r in without_twins(results.records) if r.protector.role != "unprotected"]
    for condition, table in grouped(sorted(records, key=lambda r: r.id), _condition).items():
        if not (everyone := set(map(name_protector, filter(is_ratable, table)))):
            left_out.append(f"{condition}: no finished cell has previews of its edits")
            continue
        for absent in sorted(set(map(name_protector, table)) - everyone):
            left_out.append(f"{absent} in {condition}: it has no previews of finished edits")
        for setting, cells in grouped(table, setting_of).items():
            trials = [list(filter(is_ratable, t)) for t in grouped(cells, trial_of).values()]
            complete = [trial for trial in trials if set(map(name_protector, trial)) == everyone]
            if lost := len(trials) - len(complete):
                share = f"{lost:,} of {counted(len(trials), 'edit')}"
                left_out.append(f"{share} in {', '.join(setting)}: not every protector finished")
            yield complete


def tally_study(key_file: Path, answer_files: Sequence[Path]) -> list[Table]:
    """Make a table for each condition. Of a rater's two files, the fuller or later counts."""
    key = read_model(StudyKey, key_file, "a study's key.json, which goes first")
    sheets = {file: read_model(Sheet, file, "a rater's answers") for file in answer_files}
    files = sorted(sheets, key=lambda file: (len(sheets[file].answers), sheets[file].saved))
    counting = {sheets[file].rater: file for file in files}
    notes = [
        "Video quality is the mean of the three ratings, from 1 to 5. Arrows point to better "
        "protection. Without protection, the success rate is the raters' rate of false alarms."
    ]
    for file, sheet in sheets.items():
        if sheet.study != key.study or not sheet.answers.keys() <= key.items.keys():
            raise InputError(f"{file} answers another study; give the key that came with its page")
        if (kept := counting[sheet.rater]) != file:
            notes.append(f"{file.name} is not counted: {kept.name} is from the same rater.")
        elif missing := len(key.items) - len(sheet.answers):
            notes.append(f"{file.name} leaves {counted(missing, 'result')} unrated.")
    notes += [f"Left out of the study: {gap}." for gap in key.left_out]
    answers = DataFrame(
        {"rater": rater, **dict(key.items[name]), **dict(answer)}
        for rater, file in counting.items()
        for name, answer in sheets[file].answers.items()
    )
    if answers.empty:
        raise InputError("the files hold no ratings; ask the raters to finish the page")
    answers["quality"] = answers[list(CRITERIA)].mean(axis=1)
    headings = {"quality": "Video quality ↓", "succeeded": "Success rate ↑"}
    headings |= {criterion: f"{criterion.capitalize()} ↓" for criterion in CRITERIA}
    tables = []
    for condition, own in answers.groupby("condition"):
        methods = own.sort_values("method", key=lambda m: m.replace(UNPROTECTED, ""))
        rows = methods.groupby("method", sort=False)
        means = rows[list(headings)].mean().map("{:.2f}".format).rename(columns=headings)
        counts = rows["rater"].agg(lambda r: f"{len(r)} ({counted(r.nunique(), 'rater')})")
        columns = {"Method": means.index, **dict(means), "Ratings": counts}
        tables.append(Table.of(f"User study: {condition}", columns, notes))
    return tables
