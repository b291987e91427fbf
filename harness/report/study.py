"""The paper's user study (section 4.4): a blinded page for raters, and its Table 2."""

import hashlib
import random
from collections.abc import Iterator, Sequence
from pathlib import Path
from statistics import fmean
from typing import Annotated

import pydantic

from uvcg.harness.report.formats import BLANK, Table
from uvcg.harness.report.frame import name_cell, name_protector, setting_of, trial_of
from uvcg.harness.report.page import data_url, render
from uvcg.harness.store.records import Record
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
    settings = list(_complete_trials(results, left_out))
    drawn = [trial for trials in settings for trial in _draw(trials, clips, chance)]
    if not drawn:
        cause = f" ({left_out[-1]})" if left_out else ""
        raise InputError(f"there is nothing to rate{cause}; give a folder from `uvcg run`")
    shown = [result for trial in drawn for result in _edits(trial, results)]
    chance.shuffle(shown)

    items, cards = {}, []
    strips: list[tuple[str, int]] = []
    for method, record, edit in shown:
        name, original = f"{chance.getrandbits(64):016x}", results.previews(record)["original"]
        items[name] = RatedEdit(method=method, condition=_condition(record), cell=name_cell(record))
        panes = [("Video", len(strips)), ("Result", len(strips) + 1)]
        cards.append({"id": name, "prompt": record.prompt and record.prompt.text, "panes": panes})
        # Embedded, because a preview's file name would lead back to its record.
        strips += [(data_url(f.name, f.read_bytes()), frame_count(f)) for f in (original, edit)]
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
    records = [record for record in results.records if record.protector.role != "unprotected"]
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


def _draw(trials: list[list[Record]], clips: int, chance: random.Random) -> list[list[Record]]:
    by_clip = list(grouped(trials, lambda trial: trial[0].clip.name).values())
    return list(map(chance.choice, chance.sample(by_clip, min(clips, len(by_clip)))))


def _edits(trial: list[Record], results: Results) -> Iterator[tuple[str, Record, Path]]:
    yield UNPROTECTED, trial[0], results.previews(trial[0])["clean_edit"]
    for record in trial:
        yield name_protector(record), record, results.previews(record)["protected_edit"]


def tally_study(key_file: Path, answer_files: Sequence[Path]) -> list[Table]:
    """Make a table for each condition. Of a rater's two files, the fuller or later counts."""
    key = read_model(StudyKey, key_file, "a study's key.json, which goes first")
    sheets = {file: _read_sheet(file, key) for file in answer_files}
    files = sorted(sheets, key=lambda file: (len(sheets[file].answers), sheets[file].saved))
    counting = {sheets[file].rater: file for file in files}
    notes = [
        "Video quality is the mean of the three ratings, from 1 to 5. Arrows point to better "
        "protection. Without protection, the success rate is the raters' rate of false alarms."
    ]
    for file, sheet in sheets.items():
        if (kept := counting[sheet.rater]) != file:
            notes.append(f"{file.name} is not counted: {kept.name} is from the same rater.")
        elif missing := len(key.items) - len(sheet.answers):
            notes.append(f"{file.name} leaves {counted(missing, 'result')} unrated.")
    notes += [f"Left out of the study: {gap}." for gap in key.left_out]
    answers: dict[str, dict[str, list[tuple[str, Answer]]]] = {}
    for name, item in key.items.items():
        given = answers.setdefault(item.condition, {}).setdefault(item.method, [])
        for rater, file in counting.items():
            if answer := sheets[file].answers.get(name):
                given.append((rater, answer))
    if not any(sheet.answers for sheet in sheets.values()):
        raise InputError("the files hold no ratings; ask the raters to finish the page")
    criteria = [f"{criterion.capitalize()} ↓" for criterion in CRITERIA]
    columns = ["Method", "Video quality ↓", "Success rate ↑", *criteria, "Ratings"]
    return [
        Table(
            f"User study: {condition}",
            columns,
            [_row(m, methods[m]) for m in sorted(methods, key=lambda m: (m != UNPROTECTED, m))],
            notes,
        )
        for condition, methods in sorted(answers.items())
    ]


def _read_sheet(file: Path, key: StudyKey) -> Sheet:
    sheet = read_model(Sheet, file, "a rater's answers")
    if sheet.study != key.study or not sheet.answers.keys() <= key.items.keys():
        raise InputError(f"{file} answers another study; give the key that was made with its page")
    return sheet


def _row(method: str, answers: list[tuple[str, Answer]]) -> list[str]:
    if not answers:
        return [method, *[BLANK] * (2 + len(CRITERIA)), "0"]
    ratings = [fmean([getattr(answer, name) for _, answer in answers]) for name in CRITERIA]
    success = fmean([answer.succeeded for _, answer in answers])
    raters = counted(len({rater for rater, _ in answers}), "rater")
    figures = [f"{value:.2f}" for value in (fmean(ratings), success, *ratings)]
    return [method, *figures, f"{len(answers)} ({raters})"]
