"""From a record back to its cell, so that the cell can be run again."""

from dataclasses import replace
from pathlib import Path

from uvcg.harness.registry import Kind
from uvcg.harness.store.records import SECOND_SEED, MethodInfo, Record
from uvcg.harness.suite.cells import Cell, plan_cells
from uvcg.harness.suite.load import overlay
from uvcg.harness.suite.methods import MethodSpec, describe_parameters
from uvcg.harness.suite.schema import Suite
from uvcg.harness.util.errors import InputError


def rebuild_cell(record: Record, folder: Path) -> Cell:
    """The cell that made a record, on today's code and weights, and without its suite's budget.

    Like a suite file, a record can name plugins and programs, which are then run.

    Args:
        folder: The folder of its suite file, where its clips, plugins and other files are found.
            A plugin that is not there is looked for in the working directory.

    Raises:
        InputError: if a clip or a file is missing, or is not the one that the record describes.
    """
    clip, prompt, editor, folder = record.clip, record.prompt, record.editor, folder.absolute()
    if record.settings is None or clip.source is None:
        raise InputError("a record of format 1 does not say where its clip is: rerun its suite")
    prompts = []
    if prompt and editor:
        own = {name: changes for name, changes in prompt.settings.items() if name == editor.name}
        prompts.append(prompt.model_copy(update={"settings": own}))
    others = {"target": clip.target_source, "mask": clip.mask_source}
    table = {
        **record.settings.model_dump(),
        "name": record.suite,
        "epsilon": record.epsilon,
        "seeds": [record.seed],
        "second_seed": record.protector.name == SECOND_SEED,
        "protectors": [_spec("protector", record.protector, folder)],
        "countermeasures": [_spec("countermeasure", record.countermeasure, folder)],
        "editors": [_spec("editor", editor, folder)] if editor else [],
        "metrics": [_spec("metric", metric, folder) for metric in record.metrics.values()],
        "clips": [
            {"path": clip.source, "name": clip.name, "caption": clip.caption, "prompts": prompts}
            | {key: source for key, source in others.items() if source}
        ],
    }
    if record.is_transfer:
        table["transfer"] = [record.victim]
    # A protector's recipe says more exactly where its own model lies than the judge's name does.
    elif record.judge and record.judge not in record.surrogates[:1]:
        table["victim"] = record.judge.name
    *_, cell = plan_cells(overlay(Suite(), table, folder, "the record"))
    _check_inputs(record, cell)
    return replace(cell, prompt=prompt)


def _spec(kind: Kind, info: MethodInfo, folder: Path) -> MethodSpec:
    """A method's recipe, with the recorded value of any parameter whose default has changed."""
    if info.recipe is None:
        raise InputError(f"the record does not say how to build {info.name}: rerun its suite")
    spec = MethodSpec.parse(kind, info.recipe, folder)
    # A plugin that the command line added lies relative to the working directory instead.
    if (file := spec.name.rpartition(":")[0]) and not (folder / file).exists():
        spec = replace(spec, folder=Path.cwd() if Path(file).exists() else folder)
    parameters, _ = describe_parameters(spec, spec.create())
    changed = {key: old for key, old in info.parameters.items() if parameters.get(key) != old}
    return spec if spec.chain else spec.with_parameters({**changed, **spec.parameters})


def _check_inputs(record: Record, cell: Cell) -> None:
    old, new = record.clip, cell.protection.footage.info
    digests = [
        (old.source, old.sha256, new.sha256),
        (old.target_source, old.target_sha256, new.target_sha256),
        (old.mask_source, old.mask_sha256, new.mask_sha256),
    ]
    rebuilt = replace(cell, tailored_editor=cell.editor).choices
    for info, choice in zip(record.methods, rebuilt, strict=True):
        # A large folder's digest rests on times, which a copy does not keep.
        files = [name for name in info.files if not name.endswith("/")]
        digests += [(name, info.files[name], choice.info.files.get(name)) for name in files]
    for name, was, now in digests:
        if was != now:
            raise InputError(f"{name} is not what the record was made from: supply the original")
