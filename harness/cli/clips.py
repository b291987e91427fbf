"""`uvcg protect` and `uvcg score`."""

import sys
from contextlib import redirect_stdout
from functools import partial
from typing import TYPE_CHECKING, Annotated

import typer

from uvcg.harness.cli import AsJson, Frames, Settings, Size, call_methods, print_json
from uvcg.harness.protect import DEFAULT_EDIT_SIZE, DEFAULT_PROTECTOR, DEFAULT_SECONDS
from uvcg.harness.util.errors import InputError
from uvcg.harness.util.wording import counted, plain

if TYPE_CHECKING:
    from uvcg.harness.protect.batch import Delivery

# Below this, an erasure is not called protection, and a lead over a pattern is not called one.
_NEGLIGIBLE, _NEGLIGIBLE_LEAD = 0.1, 0.02


def protect(
    sources: Annotated[
        list[str],
        typer.Argument(metavar="INPUT...", help="Videos, photos, or folders of frames or photos."),
    ],
    # Text and not a Path, which would drop the slash that marks a folder.
    output: Annotated[
        str,
        typer.Option(
            "--output",
            "-o",
            help="x.mp4 or x.jpg to share, x.mkv or x.png for lossless, or a folder/.",
        ),
    ],
    time: Annotated[
        float, typer.Option(metavar="SECONDS", help="The time that the whole command should take.")
    ] = DEFAULT_SECONDS,
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="Print the plan and its estimate, and stop.")
    ] = False,
    protector: Annotated[
        str | None,
        typer.Option(help=f"Run this one, instead of fitting {DEFAULT_PROTECTOR} to --time."),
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
    """Protect videos or photos, then measure how much protection the files hold."""
    from uvcg.harness.protect.batch import run_batch
    from uvcg.harness.protect.inputs import gather_inputs
    from uvcg.harness.protect.job import Request
    from uvcg.harness.suite.load import parse_settings
    from uvcg.harness.suite.schema import DEFAULT_EPSILON

    parameters = parse_settings(settings or ())
    request = Request(
        protector=protector,
        epsilon=parameters.pop("epsilon", DEFAULT_EPSILON),
        parameters=parameters,
        time=time,
        target=target,
        frames=frames,
        size=size,
        seed=seed,
        edit_size=edit_size,
        overwrite=overwrite,
    )
    inputs, report = gather_inputs(sources, output), sys.stderr if as_json else sys.stdout
    with redirect_stdout(sys.stderr):  # With isolation off, a method prints from this process.
        result = run_batch(inputs, request, dry_run, report if dry_run else None)
    for delivery in result.deliveries:
        print(*map(plain, _describe(delivery)), sep="\n", file=report)
    if models := [delivery.model for delivery in result.deliveries if delivery.remaining]:
        print(
            f"Measured on one whole frame through the encoder of {models[0]}, where 0 means that "
            "an editor still gets all of the picture, and 1 none of it. Not tested: real edits, "
            "editors on other encoders, cropping, and deliberate removal of the perturbation.",
            file=report,
        )
    if as_json:
        outputs = result.planned if dry_run else [_facts(each) for each in result.deliveries]
        print_json(
            ({"outputs": outputs} if inputs.is_batch or not outputs else outputs[0])
            | {"estimated_seconds": result.estimated_seconds, "passed_over": inputs.passed_over}
        )


def _facts(delivery: "Delivery") -> dict[str, object]:
    """A delivery's fields, with those of its cost beside them."""
    own = {key: value for key, value in vars(delivery).items() if key != "cost"}
    return own | delivery.cost.model_dump()


def _describe(delivery: "Delivery") -> list[str]:
    """Say what was written, and how strong it is."""
    output, protector, left = delivery.output, delivery.protector, delivery.remaining
    done = f"Wrote {output}: {counted(delivery.frames, 'frame')} with {protector}."
    if delivery.model is None:
        return [done, f"{protector} is a control, not a defence. Nothing was measured."]
    if left is None:
        return [f"{done} It was not measured."]
    in_file = _verdict(left.in_file, left.pattern_in_file)
    uploaded = _verdict(left.after_upload, left.pattern_after_upload)
    return [
        done,
        f"In {output.name}, {left.metric} is {in_file}",
        f"After a simulated upload ({left.upload}), it is {uploaded}",
    ]


def _verdict(erased: float, pattern: float) -> str:
    figures = f"{erased:.2f}, where a plain pattern gives {pattern:.2f}"
    if erased < _NEGLIGIBLE:
        return f"{figures}: little or no protection is left."
    if erased < pattern + _NEGLIGIBLE_LEAD:
        return f"{figures}: this protection is weak, and no better than a pattern."
    return f"{figures}."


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
    from uvcg.harness.protect import measure

    metrics = [*metric, *(more_metrics or ())]
    scoring = partial(measure.score, target=target, prompt=prompt, frames=frames, size=size)
    scores = call_methods(partial(scoring, reference, other, metrics, model=model))
    if as_json:
        print_json(scores)
        return
    for name, value in scores.items():
        print(f"{name:<20}{value:.4f}")
