"""The sentences around a ranking, which say what was measured and how far to trust it."""

from collections.abc import Iterable, Iterator

from uvcg.harness.report.analysis.contest import PATTERN, Contest
from uvcg.harness.report.analysis.entries import count_clips
from uvcg.harness.report.analysis.measures import SECONDS, Measure
from uvcg.harness.report.analysis.names import grouped, weights_of
from uvcg.harness.report.analysis.ranking import Ranking
from uvcg.harness.report.analysis.statistics import MIN_CLIPS, Difference
from uvcg.harness.report.render.fields import Names, explain_marks, wins
from uvcg.harness.report.tables import figure
from uvcg.harness.store.records import SECOND_SEED
from uvcg.harness.util.wording import counted


def describe_workload(ranking: Ranking) -> str:
    """The clips, steps and surrogate of a ranking, and how well its victim works by itself."""
    clips = [record.clip for record in ranking.records]
    frames = _span(clip.frames for clip in clips)
    size = f"{_span(clip.width for clip in clips)}×{_span(clip.height for clip in clips)}"
    unit = "frame" if frames == "1" else "frames"
    parts = [f"{counted(ranking.clips, 'clip')} of {frames} {unit} at {size}"]
    if prompts := {record.prompt.text for record in ranking.records if record.prompt}:
        parts.append(counted(len(prompts), "prompt"))
    if len(seeds := {record.seed for record in ranking.records}) > 1:
        parts.append(counted(len(seeds), "seed"))
    parts.append(f"ε {ranking.setting.epsilon}/255")
    return " ".join([f"{', '.join(parts)}.", *_on_methods(ranking), *_on_victim(ranking)])


def _span(values: Iterable[int]) -> str:
    low, *others = sorted(set(values))
    return f"{low}–{others[-1]}" if others else str(low)


def _on_methods(ranking: Ranking) -> Iterator[str]:
    methods = [m for record in ranking.records for m in (record.protector, record.editor) if m]
    counts = {(m.name, n) for m in methods if isinstance(n := m.parameters.get("steps"), int)}
    if by_method := grouped(sorted(counts), lambda count: count[0]):
        spans = (f"{name} {_span(n for _, n in group)}" for name, group in by_method.items())
        yield f"Steps: {', '.join(spans)}."
    users = [entry for entry in ranking.entries if entry.protector.model]
    if len({entry.protector.model for entry in users}) == 1:
        shares = {entry.shares_encoder for entry in users} - {None}
        verb = "shares" if shares == {True} else "does not share"
        relation = f", which {verb} the victim's encoder" if len(shares) == 1 else ""
        yield f"Surrogate: {users[0].protector.model}{relation}."
    setting = ranking.setting
    for variant in setting.editor, setting.countermeasure, *(e.protector for e in ranking.shown):
        if variant and variant.brief_settings != variant.settings:
            yield f"{variant} has {variant.settings}."


def _on_victim(ranking: Ranking) -> Iterator[str]:
    if ranking.prompted or not ranking.setting.editor:
        return
    scores = list(filter(None, map(ranking.reproduction, ("fidelity", "perceptual"))))
    listed = " and ".join(f"{measure.source} {figure(value)}" for measure, value in scores)
    yield "The editor takes no prompt, and " + (
        f"reproduces the clean clips with {listed}."
        if scores
        else "these records do not say how well it reproduces the clean clips."
    )


def explain_measure(ranking: Ranking) -> str:
    """What the scores are, with a warning where the proper measure is missing."""
    if not (measure := ranking.measure):
        return ""
    if measure.aspect == "drop":
        scope = "the edits that worked on the clean clip" if ranking.edits else "all edits"
        warning = "" if ranking.edits else " These records do not say which clean edits worked."
        return f"Scores are the drop in {measure.source}{measure.tag}, over {scope}.{warning}"
    if measure.role == "erasure":
        missing = " No prompt was scored." if ranking.prompted else ""
        return (
            f"Scores are {measure.name}, the share of a clip's content that an editor would no "
            f"longer receive. It is a proxy for the failure of prompted edits.{missing}"
        )
    return (
        f"Scores are {measure.name}, because these records have no measure of erased content. "
        "It counts any visible texture as protection."
    )


def conclude(ranking: Ranking, contest: Contest, names: Names, scope: str = "") -> str:
    """Who leads `contest`, and whether its leads over the runner-up and the pattern are real."""
    if ranking.obstacle:
        return f"Nothing is ranked, because {ranking.obstacle}."
    if not contest.defences:
        return "No defence has a complete set of scores, so none leads."
    leader, *others = contest.defences
    claims = []
    if others:
        lead = contest.differences.get((leader, others[0]))
        claims.append(_claim(lead, f"the runner-up {names(others[0])}"))
    if contest.has_pattern:
        claims.append(_claim(contest.against(leader, PATTERN), "the best pattern"))
    else:
        claims.append("there is no pattern control to hold it against")
    caveat = ", which optimises this score," if leader.optimises(ranking.measure) else ""
    standing = f"leads the defences{scope}" if others else "is the only defence ranked"
    tested = any(difference.clips >= MIN_CLIPS for difference in contest.differences.values())
    correction = f"; p is corrected for {counted(contest.comparisons, 'comparison')}" * tested
    return f"{names(leader)}{caveat} {standing}: {', and '.join(claims)}{correction}."


def _claim(difference: Difference | None, rival: str) -> str:
    if difference is None:
        return f"it has no clip in common with {rival}"
    if difference.wins == difference.losses == 0:
        return f"it ties with {rival}"
    if difference.conclusion != "stronger" and not difference.mean > 0:
        return f"it does not beat {rival}"
    evidence = (
        f"p = {difference.p_value:.2g}" if difference.clips >= MIN_CLIPS else wins(difference)
    )
    verdict = "is real" if difference.conclusion == "stronger" else "may be chance"
    return f"its lead over {rival} {verdict} ({evidence})"


def ranking_notes(ranking: Ranking, measures: list[Measure], names: Names) -> list[str]:
    """The notes under a ranking's table, which shows `measures`."""
    return [
        *filter(None, [explain_measure(ranking)]),
        *_on_edits(ranking),
        *_on_contest(ranking, names),
        *_on_coverage(ranking, names),
        *(f"Cost{m.tag} is of one clip, on {m.origin}." for m in measures if m.source == SECONDS),
        *explain_marks(ranking.shown, ranking.measure),
        *origin_notes(measures),
        *_on_versions(ranking, names),
    ]


def origin_notes(measures: Iterable[Measure]) -> list[str]:
    """What the tags in column names stand for."""
    tagged = {f"{m.source}{m.tag}": m.origin for m in measures if m.tag and m.aspect != "cost"}
    return [f"{name} is {origin or 'the default variant'}." for name, origin in tagged.items()]


def _on_edits(ranking: Ranking) -> Iterator[str]:
    if edits := ranking.edits:
        margin = (
            f"by more than {figure(edits.margin)}, which is how far two seeds differ"
            if edits.margin is not None
            else f"by any amount, since there is no {SECOND_SEED} control to measure chance"
        )
        yield (
            f"{len(edits.worked):,} of {counted(edits.tried, 'clean edit')} worked: they fit the "
            f"prompt better than the unedited clip, {margin}. An edit is defeated when protection "
            "takes that away."
        )
    if any(entry.is_second_seed for entry in ranking.entries):
        yield f"{SECOND_SEED} protects nothing: it shows what chance alone does."


def _on_contest(ranking: Ranking, names: Names) -> Iterator[str]:
    contest = ranking.contest
    if contest.has_pattern:
        if (patterns := sum(e.role == PATTERN and e.comparable for e in ranking.entries)) > 1:
            yield f"The pattern shown is the best of {patterns}."
        if beaten := [e for e in contest.defences if contest.beats_pattern(e) == "no"]:
            yield f"These do not beat the pattern control: {names.listed(beaten)}."
    if (clips := count_clips(ranking.common)) >= MIN_CLIPS:
        yield "Brackets hold 95% intervals over clips."
    elif contest.ranks:
        yield (
            f"Too few clips ({clips}) for intervals or for telling methods apart: that takes "
            f"{MIN_CLIPS}. The order holds for this footage only."
        )


def _on_coverage(ranking: Ranking, names: Names) -> Iterator[str]:
    attempted = {trial for e in ranking.entries if e.comparable for trial in e.attempted}
    if (attempted & ranking.edits.worked if ranking.edits else attempted) - ranking.common:
        yield (
            f"Means cover only what every ranked entry finished: {len(ranking.common)} of each "
            f"one's cells, on {count_clips(ranking.common)} of {counted(ranking.clips, 'clip')}."
        )
    if short := ranking.short_of_clips:
        yield f"These lack clips: {names.listed(short)}."
    if apart := [entry for entry in ranking.entries if not entry.comparable]:
        yield f"Not ranked, for too few scores in common with the rest: {names.listed(apart)}."


def _on_versions(ranking: Ranking, names: Names) -> Iterator[str]:
    for entry in ranking.shown:
        protectors = [record.protector for record in entry.records if record.status == "ok"]
        if len({(protector.code, weights_of(protector)) for protector in protectors}) > 1:
            yield f"{names(entry)} mixes records from different code or weights."
    if len({weights_of(record.editor) for record in ranking.records if record.status == "ok"}) > 1:
        yield "These records come from different revisions of the editor's weights."
