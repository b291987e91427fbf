"""`uvcg protect` and `uvcg score`."""

import sys
from contextlib import redirect_stdout
from functools import partial
from typing import Annotated

import typer

from uvcg.harness.cli.options import AsJson, Frames, Settings, Size, print_json
from uvcg.harness.protect.defaults import DEFAULT_EDIT_SIZE, DEFAULT_PROTECTOR, DEFAULT_SECONDS
from uvcg.harness.util.errors import InputError
from uvcg.harness.util.wording import plain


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
        typer.Option(
            help=f"Run this one as asked, instead of fitting {DEFAULT_PROTECTOR} to --time."
        ),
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
    from uvcg.harness.protect.command import Command
    from uvcg.harness.protect.inputs import gather_inputs
    from uvcg.harness.protect.task import Request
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
    report, deliveries = sys.stderr if as_json else sys.stdout, []
    with redirect_stdout(sys.stderr):  # A method's own prints must not land in the JSON.
        command = Command(
            partial(gather_inputs, sources, output), request, report if dry_run else None
        )
        for delivery in () if dry_run else command.run():
            print(*map(plain, delivery.in_words()), sep="\n", file=report, flush=True)
            deliveries.append(delivery)
    if models := [delivery.model for delivery in deliveries if delivery.remaining]:
        print(
            f"Measured through the encoder of {models[0]}, where 0 means that an editor still gets "
            "all of the picture, and 1 none of it. Not tested: real edits, editors on other "
            "encoders, cropping, and deliberate removal of the perturbation.",
            file=report,
        )
    if as_json:
        inputs, items = command.inputs, command.estimates if dry_run else deliveries
        outputs = [item.facts() for item in items]
        print_json(
            ({"outputs": outputs} if inputs.is_batch or not outputs else outputs[0])
            | {"estimated_seconds": command.seconds, "passed_over": inputs.passed_over}
        )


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
    from uvcg.harness.protect.score import score_files

    with redirect_stdout(sys.stderr):
        scores = score_files(
            reference,
            other,
            [*metric, *(more_metrics or ())],
            target=target,
            prompt=prompt,
            frames=frames,
            size=size,
            model=model,
        )
    if as_json:
        print_json(scores)
        return
    for name, value in scores.items():
        print(f"{name:<20}{value:.4f}")
