"""Ranks the protectors of each setting, and then by their worst case over the settings."""

import math
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Any

from pandas import DataFrame, Series, concat

from uvcg.harness.report.frame import LOSSLESS, MEMORY, Aspect, Measure, long_frame
from uvcg.harness.report.statistics import paired_differences, summarise
from uvcg.harness.store.records import SECOND_SEED
from uvcg.harness.store.results import Results
from uvcg.harness.util.errors import InputError
from uvcg.harness.util.grouping import grouped
from uvcg.harness.util.wording import plain

RANKED_BY: list[object] = [("prompt", "drop")]
RANKED_BY += [(role, "effect") for role in ("scene", "erasure", "perceptual")]
"""A setting is ranked by the first of these (metric's role, aspect) of which it has scores."""
MIN_FIDELITY_DB = 19
"""A victim that reproduces clean clips worse than this fails by itself, and nothing is ranked."""
MIN_MARGIN = 0.01
"""The least change in prompt consistency that counts. Seeds hardly move an editor that starts from
an inversion. In the UVCG paper's Table 1, noise moves it by up to 0.0055 and UVCG by 0.018 or more.
"""
PATTERN, BEST_PATTERN = "pattern", "Best pattern"
RUNNER_UP = ""
"""The name of the reference that only the leading defence is tested against."""


@dataclass(frozen=True, eq=False)
class Leaderboard:
    """Everything that a report says of the scores. Its frames refer to `standings` by index."""

    results: Results
    against: str | None
    measures: dict[str, Measure]
    standings: DataFrame
    """By setting, and then strongest first."""
    by_clip: Series
    """By standing, measure and clip."""
    means: DataFrame
    """A column for each measure. Memory is the largest figure, since that is what must fit."""
    plain_means: DataFrame
    """Over every successful cell, as papers give them: also where the clean edit did not work."""
    differences: DataFrame
    """Each standing's gain over each reference in its setting."""


def require_entry(name: str, known: Collection[str], exactly: bool = False) -> None:
    """Refuse a name to compare against, such as "uvcg (steps=25)", if its protector is unknown."""
    if name not in known and (exactly or name.partition(" ")[0] not in known):
        offer = "; ".join(sorted(set(known))[:20])
        raise InputError(plain(f"no entry is named {name}; compare against one of: {offer}"))


@lru_cache(maxsize=1)  # A run's results are first written and then printed.
def build_leaderboard(results: Results, against: str | None) -> Leaderboard:
    """Rank the results. `against` names a further reference, such as "uvcg (steps=25)"."""
    figures, standings, measures = long_frame(results.records)
    plain_means = figures.groupby(["standing", "measure"])["value"].mean().unstack()
    settings = [
        _agree_on_trials(own, figures[figures["standing"].isin(own.index)], measures)
        for _, own in standings.groupby("setting", sort=False)
    ]
    standings, figures = (concat(parts) for parts in zip(*settings, strict=True))
    # Prompts and seeds are averaged within a clip first, so that a clip counts once.
    by_clip = _combine(figures.set_index(["standing", "measure", "clip"])["value"], levels=3)
    means = _combine(by_clip, levels=2).unstack().reindex(standings.index)
    measures = {name: measure for name, measure in measures.items() if name in means}
    scores = by_clip.unstack().reindex(standings["measure"].reset_index().itertuples(index=False))
    scores = scores.set_axis(standings.index)
    summary = summarise(scores)
    standings = standings.assign(
        clips=figures.groupby("standing")["clip"].nunique().reindex(standings.index, fill_value=0),
        score=summary["mean"],
        effect_low=summary["low"],
        effect_high=summary["high"],
        strength=(summary["mean"] * standings["sign"]).where(standings["comparable"]),
    )
    standings = _with_worst_cases(_with_ranks(_with_fidelity(standings, means, measures)))
    if against is not None:
        require_entry(against, set().union(*standings["aliases"][standings["shown"]]), exactly=True)
    ranked = standings[standings["shown"] & standings["comparable"] & standings["ranked_by"].ne("")]
    differences = _test(ranked, scores.mul(standings["sign"], axis=0), against)
    frames = standings, by_clip, means[[*measures]], plain_means, differences
    return Leaderboard(results, against, measures, *frames)


def preference(measure: Measure) -> int:
    """Return a measure's place in `RANKED_BY`. All others follow, by their scope."""
    if (measure.role, measure.aspect) in RANKED_BY:
        return RANKED_BY.index((measure.role, measure.aspect))
    return len(RANKED_BY) + ("pair", "latent", "clip", "edit").index(measure.scope)


def _agree_on_trials(
    own: DataFrame, figures: DataFrame, measures: Mapping[str, Measure]
) -> tuple[DataFrame, DataFrame]:
    """Choose what ranks one setting's standings, and keep the figures that their means cover."""
    counts = figures["measure"].value_counts().to_dict()
    # The approach to a target never ranks, because it favours the methods that have one.
    held = [m for m in measures.values() if m.name in counts and m.role != "aim"]
    usable = [m for m in held if m.aspect == "effect" or (m.role, m.aspect) in RANKED_BY]
    # Where an edit was to be judged, no measure of latents or texture may rank in its place.
    if judges_edit := any(own["judges_edit"]):
        roles = ("prompt", "scene") if any(own["is_prompted"]) else ("scene",)
        usable = [m for m in usable if m.role in roles]
    measure = min(usable, key=lambda m: (preference(m), -counts[m.name]), default=None)
    obstacle, edits = "", ""
    if measure is None:
        fair = "no score here measures protection without favouring a method"
        if judges_edit:
            fair = "no clean edit keeps enough of its scene. Try larger frames, or a lower strength"
        obstacle = fair if own["cells_ok"].any() else "no cell succeeded"
    elif measure.aspect == "drop":
        second_seed = own.index[own["protector"] == SECOND_SEED]
        figures, edits, obstacle = _keep_working_edits(figures, measure, second_seed)
    scored = figures[figures["measure"] == measure.name] if measure else figures
    common, members = common_ground(scored.groupby("standing")["trial"].agg(set).to_dict())
    finished = scored.groupby("standing")["clip"].nunique()
    source = measure.source if measure else None
    own = own.assign(
        measure=measure.name if measure else "",
        sign=measure.sign if measure else 1,
        comparable=own.index.isin(members),
        clips_attempted=len(set().union(*own["attempted"])),
        clips_finished=finished.reindex(own.index, fill_value=0),
        optimises_ranking=[source in metrics for metrics in own["optimises"]],
        obstacle=obstacle,
        judges_edit=judges_edit,
        edits=edits,
        place=own.index[0],
    )
    return own, figures[figures["trial"].isin(common) | ~figures["standing"].isin(members)]


def _keep_working_edits(
    figures: DataFrame, drop: Measure, second_seed: Collection[int]
) -> tuple[DataFrame, str, str]:
    """Keep the trials whose clean edit worked, and add to each cell whether it defeated that edit.

    An edit works if it fits the prompt better than the unedited clip does, by more than the margin:
    the root mean square of the difference between two seeds of the clean edit, or `MIN_MARGIN`. It
    is defeated if the protected clip's edit fails that test, and the drop exceeds the margin.

    Returns:
        The figures, a footnote, and the reason why nothing can be ranked, if there is one.
    """

    def by_trial(aspect: Aspect) -> Series:
        name = replace(drop, aspect=aspect).name
        return figures[figures["measure"] == name].groupby("trial")["value"].last()

    gains = drop.sign * (by_trial("clean") - by_trial("unedited")).dropna()
    drops = figures[figures["measure"] == drop.name]
    chance = drops["value"][drops["standing"].isin(second_seed)]
    margin = max(math.sqrt((chance**2).mean()) if len(chance) else 0, MIN_MARGIN)
    worked = gains.index[gains > margin]
    if gains.empty:
        return figures, "These records do not say which clean edits worked, so all count.", ""
    if worked.empty:
        return figures, "", "no edit worked even on the clean clip"
    losses = drop.sign * drops["value"]
    is_defeated = (losses > margin) & (drops["trial"].map(gains) - losses <= margin)
    defeats = drops.assign(measure=replace(drop, aspect="defeated").name, value=1.0 * is_defeated)
    figures = concat([figures, defeats])
    note = f"{len(worked):,} of {len(gains):,} clean edits worked, by a margin of {margin:.3f}."
    return figures[figures["trial"].isin(worked)], note, ""


def common_ground(coverage: Mapping[Any, set[Any]]) -> tuple[set[Any], list[Any]]:
    """Given the tests that each protector took, return those to compare on, and who took them all.

    A protector is left out rather than cost the others half of their tests or more. Yet one that
    ran more seeds or clips than the rest must not unseat them, so each protector's tests are tried
    as the starting point, and the one that allows most comparisons wins.
    """
    fullest_first = sorted(coverage, key=lambda key: (-len(coverage[key]), key))

    def starting_from(start: frozenset[Any]) -> tuple[set[Any], list[Any]]:
        shared, members = set(start), []
        for key in fullest_first:
            if len(shared & coverage[key]) > len(start) / 2:
                shared &= coverage[key]
                members.append(key)
        return shared, members

    found = map(starting_from, dict.fromkeys(frozenset(coverage[key]) for key in fullest_first))
    return max(found, key=lambda each: len(each[0]) * (len(each[1]) - 1), default=(set(), []))


def _combine(values: Series, levels: int) -> Series:
    """Average over all but the first levels of the index. Of memory, take the largest."""
    groups = values.groupby(level=list(range(levels)))
    means = groups.mean()
    peaks = [name for name in means.index.unique("measure") if MEMORY in name]
    return means.mask(means.index.isin(peaks, level="measure"), groups.max())


def _with_fidelity(standings: DataFrame, means: DataFrame, known: dict[str, Measure]) -> DataFrame:
    """Rank nothing under an unprompted victim that gives even the clean clips back poorly."""
    names = [name for name, m in known.items() if (m.role, m.aspect) == ("fidelity", "unedited")]
    own = means[names].max(axis=1).astype(float)
    # An editor is meant to change the clip, and the scene's measure has a threshold of its own.
    own = own.mask(standings["is_prompted"] | standings["judges_edit"])
    # No victim reproduces added noise, so the lossless setting decides for its whole family.
    lossless = own.where(standings["delivery"] == LOSSLESS).groupby(standings["family"])
    fidelity = lossless.transform("first")
    fidelity = fidelity.fillna(own.groupby(standings["setting"]).transform("first"))
    excuse = f"the victim reproduces even clean clips below {MIN_FIDELITY_DB} dB. Try larger frames"
    obstacle = standings["obstacle"].mask(fidelity < MIN_FIDELITY_DB, excuse)
    return standings.assign(obstacle=obstacle)


def _with_ranks(standings: DataFrame) -> DataFrame:
    """Sort and rank each setting. Its best pattern stands for all, under the row BEST_PATTERN."""
    standings = standings.sort_values(["place", "strength"], ascending=[True, False])
    is_pattern = standings["role"] == PATTERN
    scored = standings[is_pattern & standings["strength"].notna()]
    is_best = standings.index.isin(scored.drop_duplicates("setting").index)
    standings = standings.assign(
        row=standings["name"].mask(is_best, BEST_PATTERN),
        shown=is_best | ~(is_pattern & standings["setting"].isin(scored["setting"])),
        ranked_by=standings["measure"].where(standings["obstacle"] == "", ""),
    )
    return standings.assign(rank=_ranks(standings[standings["shown"]], "setting"))


def _ranks(standings: DataFrame, within: str) -> Series:
    ranked = standings[standings["ranked_by"].ne("") & standings["protector"].ne(SECOND_SEED)]
    return ranked.groupby(within)["strength"].rank(method="min", ascending=False)


def _with_worst_cases(standings: DataFrame) -> DataFrame:
    """Mark and rank each protector's weakest standing in each family.

    A family is the settings that differ only in their countermeasure. One of them `counts` if it
    is ranked by the same measure as the first, and half of the protectors ran it.
    """
    shown = standings[standings["shown"]]
    is_ranked = shown["ranked_by"] != ""
    counted = shown[is_ranked | ~is_ranked.groupby(shown["family"]).transform("any")]
    counted = counted[counted["measure"] == counted.groupby("family")["measure"].transform("first")]
    sizes = counted.groupby("setting")["row"].transform("size")
    counted = counted[2 * sizes >= sizes.groupby(counted["family"]).transform("max")]
    # A protector that lacks a score has no worst case, since that one may have been it.
    scores = counted.groupby(["family", "row"])["strength"].transform("count")
    complete = counted[scores == counted.groupby("family")["setting"].transform("nunique")]
    worst = complete.sort_values("strength", kind="stable").drop_duplicates(["family", "row"])
    return standings.assign(
        counts=standings.index.isin(counted.index),
        is_worst=standings.index.isin(worst.index),
        worst_rank=_ranks(worst, "family"),
    )


def _test(standings: DataFrame, strengths: DataFrame, against: str | None) -> DataFrame:
    """Test standings, given strongest first, against the references in their setting."""
    settings = grouped(standings.itertuples(), lambda standing: standing.setting)
    listed = [(key, *pair) for key, own in settings.items() for pair in _pairs(own, against)]
    pairs = DataFrame(listed, columns=["setting", "standing", "reference", "rival"])
    distinct = pairs.query("standing != rival").drop(columns="reference").drop_duplicates()
    index = distinct.set_index(["setting", "standing", "rival"]).index
    ours, theirs = (strengths.loc[distinct[side]].set_axis(index) for side in ("standing", "rival"))
    # Two infinite PSNRs tie, although their difference is undefined.
    gains = (ours - theirs).mask(ours == theirs, 0).dropna(how="all")
    tested = paired_differences(gains).reset_index().drop(columns="setting")
    return pairs.merge(tested, on=["standing", "rival"], how="left")


def _pairs(own: list[Any], against: str | None) -> Iterator[tuple[Any, ...]]:
    """Pair each standing with the reference, the noise, the pattern and the one named `against`.

    The leading defence is also paired with the runner-up, but with none further down: it leads
    because it scored highest, so it would stand out from those even if all were alike.
    """
    roles = "reference", "noise", PATTERN
    options = [standing for role in roles for standing in sorted(own) if standing.role == role]
    references = grouped(options, lambda s: PATTERN if s.role == PATTERN else s.protector)
    if against and (chosen := [s for s in sorted(own) if against in s.aliases]):
        references[against] = chosen
    for surrogate, members in grouped(own, lambda standing: standing.surrogate).items():
        for name, rivals in references.items():
            # Of several with one name, the least altered on the same surrogate is the reference.
            rival = min(rivals, key=lambda s: (s.surrogate != surrogate, s.changes))
            yield from ((standing.Index, name, rival.Index) for standing in members)
    if len(defences := [standing.Index for standing in own if not standing.is_control]) > 1:
        yield defences[0], RUNNER_UP, defences[1]
