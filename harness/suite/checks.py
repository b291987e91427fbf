"""What can be known to be wrong with a suite with neither its data nor its weights at hand."""

from collections.abc import Iterable

from uvcg.harness.contracts import Method
from uvcg.harness.registry import names
from uvcg.harness.store.identity import models_among
from uvcg.harness.suite.methods import MethodSpec
from uvcg.harness.suite.parameters import describe_parameters
from uvcg.harness.suite.schema import METHOD_LISTS, ClipSpec, Suite
from uvcg.harness.util.errors import InputError, suggest
from uvcg.harness.util.files import digest

MAX_CELLS = 100_000


def count_cells(suite: Suite) -> int:
    """The size of a suite's grid, found without expanding any sweep."""
    clips, edits, prompted = suite.chosen_clips, 0, 0
    for editor in suite.editors:
        if next(editor.expand()).create().prompted:
            prompted += editor.count * sum(len(clip.prompts) for clip in clips)
        else:
            edits += editor.count * len(clips)
    edits = edits + prompted if suite.editors else len(clips)
    protectors, countermeasures = _count(suite.protectors), _count(suite.countermeasures)
    edited = countermeasures * (protectors * edits + suite.second_seed * prompted)
    transferred = protectors * len(clips) * len(set(suite.transfer))
    return len(set(suite.epsilon)) * len(set(suite.seeds)) * (edited + transferred)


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
    prompted = [spec for spec in suite.editors if spec.create().prompted]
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
    kept: dict[str, MethodSpec] = {}
    holders: dict[str, Method] = {}
    for spec in (expanded for listed in specs for expanded in listed.expand()):
        method = spec.create()
        parameters, overrides = describe_parameters(spec, method)
        place = digest(spec.label, parameters)
        # Reports leave out defaults, which two classes of one name need not share.
        shown = digest(spec.label, overrides, models_among(parameters))
        if any(holders.setdefault(key, method) != method for key in (place, shown)):
            raise InputError(
                f"two different {spec.kind}s would both be reported as '{spec.label}': rename the "
                "class or the folder of one"
            )
        kept.setdefault(place, spec)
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
