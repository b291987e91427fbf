"""`uvcg protect` and `uvcg score`."""

import math
import sys
from collections.abc import Iterator
from contextlib import redirect_stdout
from functools import partial
from typing import TYPE_CHECKING, Annotated, Any

import typer

from uvcg.harness.cli import AsJson, Frames, Settings, Size, call_methods, print_json
from uvcg.harness.protect import DEFAULT_EDIT_SIZE, DEFAULT_SECONDS
from uvcg.harness.util.errors import InputError
from uvcg.harness.util.wording import counted, plain

if TYPE_CHECKING:
    from uvcg.harness.protect.batch import Delivery
    from uvcg.harness.protect.measure import Findings

# Each phrase holds from its figure upwards.
_VISIBILITY = {0: "is hard to see", 3: "shows if you look closely", 6: "is easy to see"}
_LOSS = {-math.inf: "little", 0.2: "some", 0.5: "most"}


def protect(
    sources: Annotated[
        list[str],
        typer.Argument(metavar="INPUT...", help="Videos, photos, or folders of them."),
    ],
    # Text and not a Path, which would drop the slash that marks a folder.
    output: Annotated[
        str | None,
        typer.Option("--output", "-o", help="x.mp4 or x.jpg; lossless x.mkv or x.png; or folder/."),
    ] = None,
    strength: Annotated[
        str | None, typer.Option(help="low, medium (the default) or high, which shows most.")
    ] = None,
    preview: Annotated[
        bool, typer.Option("--preview", help="Only make a picture of what it would do.")
    ] = False,
    time: Annotated[
        float, typer.Option(metavar="SECONDS", help="The time that the whole command should take.")
    ] = DEFAULT_SECONDS,
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="Print the plan and its estimate, and stop.")
    ] = False,
    protector: Annotated[
        str | None, typer.Option(help="Run this one, however long it takes.")
    ] = None,
    target: Annotated[
        str | None, typer.Option(help="The target video, if the protector needs one.")
    ] = None,
    frames: Frames = None,
    size: Size = None,
    edit_size: Annotated[
        int, typer.Option(help="The shorter side that editors shrink a larger clip to.")
    ] = DEFAULT_EDIT_SIZE,
    seed: int = 0,
    settings: Settings = None,
    overwrite: Annotated[
        bool, typer.Option("--overwrite", help="Replace an existing output.")
    ] = False,
    as_json: AsJson = False,
) -> None:
    """Protect videos or photos, then show what an editor makes of them."""
    from uvcg.harness.protect.batch import Mode, run_batch
    from uvcg.harness.protect.inputs import gather_inputs, many_inputs
    from uvcg.harness.protect.job import Request
    from uvcg.harness.suite.load import parse_settings

    if not (output or preview):
        raise InputError("no output is named: give -o, such as -o safe.mp4 or -o safe/")
    parameters = parse_settings(settings or ())
    request = Request(
        protector=protector,
        strength=strength,
        epsilon=parameters.pop("epsilon", None),
        parameters=parameters,
        time=time,
        target=target,
        frames=frames,
        size=size,
        seed=seed,
        edit_size=edit_size,
        with_patterns=as_json,
        overwrite=overwrite,
    )
    inputs = gather_inputs(sources, output) if output else many_inputs(sources, "unwritten/")
    report = sys.stderr if as_json else sys.stdout
    with redirect_stdout(sys.stderr):  # With isolation off, a method prints from this process.
        mode: Mode = "preview" if preview else "dry-run" if dry_run else "write"
        result = run_batch(inputs, request, mode, report if dry_run else None)

    # The files that were measured come last, where they are seen.
    deliveries = sorted(result.deliveries, key=lambda delivery: delivery.visibility is not None)
    lines = [line for delivery in deliveries for line in _describe(delivery)]
    lines += _findings(result.previewed) if result.previewed else []
    if result.previewed or any(delivery.model is not None for delivery in deliveries):
        remedies = {
            "--strength high, which shows more": request.preset and strength != "high",
            "a much longer --time": result.is_short_of_time,
        }
        if advice := ", or ".join(remedy for remedy, helps in remedies.items() if helps):
            lines += [f"For more protection, try {advice}."]
        lines += ["The protection can be removed on purpose, and other editors may lose less."]
    for line in lines:
        print(plain(line), file=report)
    for reason in result.failed.values():
        print(plain(f"Not protected: {reason}"), file=sys.stderr)
    if as_json:
        outputs = [*map(_facts, result.deliveries), *result.planned]
        facts = {"outputs": outputs} if inputs.is_batch or not outputs else outputs[0]
        common = {"passed_over": inputs.passed_over, "failed": list(result.failed)}
        print_json(dict(facts) | common | {"estimated_seconds": result.estimated_seconds})
    if result.failed:
        raise typer.Exit(1)


def _facts(delivery: "Delivery") -> dict[str, object]:
    """A delivery's fields, with those of its cost beside them."""
    own = {key: value for key, value in vars(delivery).items() if key != "cost"}
    return own | delivery.cost.model_dump()


def _describe(delivery: "Delivery") -> Iterator[str]:
    frames, growth = counted(delivery.frames, "frame"), delivery.growth
    yield f"Wrote {delivery.output}: {frames}, in {growth:.1f} times the space of the original."
    if delivery.model is None:
        yield f"  {delivery.protector} is a control, not a defence. Nothing was measured."
    elif left := delivery.remaining:
        yield (
            f"  A small editor loses {_phrase(_LOSS, left.in_file)} of the scene from this file, "
            f"and {_phrase(_LOSS, left.after_upload)} of it after an upload."
        )
    elif delivery.visibility is not None:
        yield "  The picture is too plain or too small to tell what an editor loses."
    yield from _findings(delivery)


def _findings(findings: "Findings") -> Iterator[str]:
    if findings.visibility is not None:
        yield f"  The protection {_phrase(_VISIBILITY, findings.visibility)}."
    if findings.preview:
        yield f"  See for yourself (it shows the original, so do not post it): {findings.preview}"


def _phrase(phrases: dict[Any, str], figure: float) -> str:
    return phrases[max(least for least in phrases if least <= figure)]


def score(
    reference: str,
    other: str,
    more_metrics: Annotated[list[str] | None, typer.Argument(hidden=True, metavar="")] = None,
    metric: Annotated[
        list[str] | None, typer.Option(metavar="NAME...", help="One or more.")
    ] = None,
    target: Annotated[str | None, typer.Option(help="The target video, for latent-pull.")] = None,
    prompt: Annotated[str | None, typer.Option(help="For prompt-consistency.")] = None,
    model: Annotated[str, typer.Option(help="The victim, for latent metrics.")] = "sd-vae",
    frames: Frames = None,
    size: Size = None,
    as_json: AsJson = False,
) -> None:
    """Score one clip against another, frame by frame."""
    if not metric:
        raise InputError("no metric is named: give --metric, such as --metric psnr ssim")
    from uvcg.harness.protect.scores import score as score_clips

    metrics = [*metric, *(more_metrics or ())]
    scoring = partial(score_clips, target=target, prompt=prompt, frames=frames, size=size)
    scores = call_methods(partial(scoring, reference, other, metrics, model=model))
    if as_json:
        print_json(scores)
        return
    for name, value in scores.items():
        print(f"{name:<20}{value:.4f}")
