import shutil

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from support.workspace import SUITE
from uvcg.harness import registry
from uvcg.harness.suite.cells import plan_cells
from uvcg.harness.suite.dry_run import outline
from uvcg.harness.suite.load import checked, load_suite, parse_settings
from uvcg.harness.suite.locations import builtin_suites
from uvcg.harness.util.errors import InputError

seeded = settings(
    max_examples=60,
    derandomize=True,
    deadline=None,
    suppress_health_check=[HealthCheck.function_scoped_fixture],
)


def load(*assignments):
    return load_suite("suite.toml", settings=parse_settings(assignments))


@pytest.mark.parametrize("name", builtin_suites())
def test_built_in_suites_are_valid(name):
    suite = load_suite(name)
    checked(suite)
    assert (suite.name, bool(suite.description)) == (name, True)


def test_sweeps_and_chains_multiply_out_as_the_dry_run_says(workspace):
    suite = load(
        "epsilon={sweep=[4, 8]}",
        "seeds=[0, 1]",
        "second_seed=true",
        'countermeasures=["none", {chain=["resize", {name="h264", crf={sweep=[20, 30]}}]}]',
    )
    cells = plan_cells(suite)
    assert len(cells) == 2 * (2 + 1) * 2 * 2 * 3
    assert outline(suite).plan["cells"].startswith(f"{len(cells)},")
    assert {str(cell.countermeasure) for cell in cells} == {
        "none",
        "resize+h264(h264.crf=20)",
        "resize+h264(h264.crf=30)",
    }


def test_paths_are_relative_to_the_file_that_gives_them(workspace, monkeypatch):
    (workspace.path / "elsewhere").mkdir()
    (workspace.path / "elsewhere" / "short.toml").write_text(
        'extends = "../suite.toml"\nframes = 2'
    )
    monkeypatch.chdir("/")
    cells = plan_cells(load_suite(workspace.path / "elsewhere" / "short.toml"))
    assert {(cell.suite, cell.protection.footage.info.frames) for cell in cells} == {("short", 2)}


def test_a_file_saved_on_windows_is_the_same_suite(workspace):
    clean = load()
    (workspace.path / "suite.toml").write_text(SUITE, encoding="utf-8-sig", newline="\r\n")
    assert load() == clean


@pytest.mark.parametrize("line", ["size =\xa064", "name = “mine”", "```toml"])
def test_a_line_that_pasting_spoiled_is_shown(workspace, line):
    (workspace.path / "suite.toml").write_text(f"# Mine\n{line}\n{SUITE}", encoding="utf-8")
    with pytest.raises(InputError, match="not valid TOML") as refusal:
        load()
    assert str(refusal.value).endswith(repr(line))


def test_a_key_typed_after_a_table_is_explained(workspace):
    (workspace.path / "suite.toml").write_text(SUITE + "size = 64")
    with pytest.raises(InputError, match="'size' lies inside 'clips': move it above"):
        load()


def test_settings_reach_one_method_or_a_whole_kind():
    suite = load_suite("quick", settings={"protectors.steps": 2, "uvcg.steps": 3})
    steps = {spec.name: spec.parameters.get("steps") for spec in suite.protectors}
    assert (steps["noise"], steps["prime-style"], steps["uvcg"]) == (None, 2, 3)


def test_the_ablations_shuffle_moves_most_frames():
    suite = load_suite("ablation")
    method = registry.create("protector", "uvcg", {"target_order": "shuffled"})
    (seed,) = suite.seeds
    moved = [method.target_index(i, suite.frames, seed) != i for i in range(suite.frames)]
    assert sum(moved) >= 0.75 * suite.frames


def test_toml_can_set_tuples_and_enums(workspace):
    fields = "betas: tuple[float, float] = (0, 0)\n    sign: signal.Signals = signal.SIGINT"
    workspace.edit_file("plugins.py", "pause: float = 0", fields)
    method = load("Drift.betas=[0.8, 0.9]", "Drift.sign=9").protectors[1].create()
    assert (method.betas, method.sign.name) == ((0.8, 0.9), "SIGKILL")
    with pytest.raises(InputError, match="betas"):
        checked(load('Drift.betas=["0.8", 0.9]'))


def test_two_classes_of_one_name_are_refused_though_their_defaults_differ(workspace):
    shutil.copy("plugins.py", "other.py")
    workspace.edit_file("other.py", "strength: float = 1", "strength: float = 2")
    with pytest.raises(InputError, match="both be reported as 'Drift'"):
        checked(load('protectors=["plugins.py:Drift", "other.py:Drift"]'))


def test_auto_targets_come_from_the_other_clips(workspace):
    workspace.edit_file("suite.toml", 'target = "two.mkv"', 'target = "auto"')
    assert plan_cells(load('only=["one"]'))[0].protection.footage.info.target == "two"


values = st.recursive(
    st.booleans()
    | st.integers(-5, 300)
    | st.floats()
    | st.sampled_from(["", "noise", "auto", "x"]),
    lambda inner: (
        st.lists(inner, max_size=2)
        | st.dictionaries(
            st.sampled_from(["name", "sweep", "chain", "path", "steps"]), inner, max_size=2
        )
    ),
    max_leaves=4,
)
keys = ["size", "epsilon", "seeds", "protectors", "countermeasures", "clips", "only", "uvcg.steps"]


@seeded
@given(st.sampled_from(keys), values)
def test_any_setting_takes_effect_or_is_refused_in_one_line(key, value):
    try:
        checked(suite := load_suite("quick", settings={key: value}))
    except InputError as error:
        (message,) = str(error).splitlines()
        assert key.rpartition(".")[2].removesuffix("s") in message
        return
    if key == "uvcg.steps":
        kept = [spec.parameters["steps"] for spec in suite.protectors if spec.name == "uvcg"]
        assert kept == [value]
    elif key in ("size", "seeds", "only"):
        assert getattr(suite, key) == value
    elif key == "epsilon":
        assert suite.epsilon == (value["sweep"] if isinstance(value, dict) else [value])
    else:
        assert len(getattr(suite, key)) == len(value)
