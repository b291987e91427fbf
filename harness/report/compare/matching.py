"""Finds each cell of an old run in a new one, even after its protector's parameters changed."""

from collections import defaultdict, deque
from collections.abc import Hashable, Sequence

from uvcg.harness.report.analysis.names import Variant, protector_of, setting_of
from uvcg.harness.store.records import Record, prompt_of

Pair = tuple[Record, Record | None]


def match_cells(old: Sequence[Record], new: Sequence[Record]) -> tuple[list[Pair], list[Record]]:
    """Each old record with its successor or None, and the new records that succeed nothing.

    Exact matches are made first. What is left is matched more loosely within its suite, so that a
    changed workload reads as "not compared" rather than as a cell gone missing.
    """
    successors = _match_protectors(old, new)
    waiting, unclaimed = list(old), list(new)
    pairs: list[Pair] = []
    for place in _exact_place, _named_place, _loose_place:
        offered: dict[Hashable, deque[Record]] = defaultdict(deque)
        for record in unclaimed:
            offered[protector_of(record), place(record)].append(record)
        unmatched = []
        for record in waiting:
            protector = protector_of(record)
            if candidates := offered.get((successors.get(protector, protector), place(record))):
                pairs.append((record, candidates.popleft()))
            else:
                unmatched.append(record)
        waiting, unclaimed = unmatched, [record for rest in offered.values() for record in rest]
    return pairs + [(record, None) for record in waiting], unclaimed


def _exact_place(record: Record) -> Hashable:
    clip = record.clip
    return clip.sha256, clip.target_sha256, _conditions(record), prompt_of(record), record.seed


def _named_place(record: Record) -> Hashable:
    prompt = record.prompt and record.prompt.text
    return record.suite, record.clip.name, _conditions(record), prompt, record.seed


def _conditions(record: Record) -> Hashable:
    setting = setting_of(record)
    return setting.editor, setting.judge, setting.countermeasure, setting.epsilon


def _loose_place(record: Record) -> Hashable:
    editor = record.editor.name if record.editor else record.victim
    return record.suite, record.clip.name, record.countermeasure.name, editor


def _match_protectors(old: Sequence[Record], new: Sequence[Record]) -> dict[Variant, Variant]:
    """For a protector that is gone, the newcomer of the same name that is nearest to it."""
    before = {protector_of(record): record for record in old}
    after = {protector_of(record): record for record in new}
    newcomers = after.keys() - before.keys()
    candidates = sorted(
        (_distance(before[gone], after[fresh]), gone, fresh)
        for gone in before.keys() - after.keys()
        for fresh in newcomers
        if gone.name == fresh.name
    )
    successors: dict[Variant, Variant] = {}
    for _, gone, fresh in candidates:
        if gone not in successors and fresh in newcomers:
            successors[gone] = fresh
            newcomers.remove(fresh)
    return successors


def _distance(old: Record, new: Record) -> tuple[bool, int]:
    """Being in another suite counts for more than any number of changed parameters."""
    before, after = old.protector.parameters, new.protector.parameters
    return old.suite != new.suite, sum(value != after.get(key) for key, value in before.items())
