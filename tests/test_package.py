"""The product as it is installed, published and documented."""

import ast
import json
import os
import re
import shutil
import subprocess
import sys
import tarfile
import zipfile
from collections import defaultdict

import pytest

import uvcg
from support.workspace import REPOSITORY
from uvcg.harness import registry
from uvcg.harness.models.pocket import pocket_checkpoint
from uvcg.harness.suite.load import load_suite
from uvcg.harness.suite.methods import ResolvedMethod
from uvcg.harness.suite.stand_ins import entries_for, was_made_by
from uvcg.harness.util.files import file_digest
from uvcg.protectors.eraser import shipped_weights

FOLDERS = ("editors", "harness", "metrics", "protectors", "suites")


def test_a_wheel_from_the_sdist_holds_the_product_and_runs_outside_the_checkout(tmp_path):
    source = tmp_path / "source"
    litter = shutil.ignore_patterns(".*", "__pycache__", "*.egg-info", "build", "runs", "results")
    shutil.copytree(REPOSITORY, source, symlinks=True, ignore=litter)
    files = [path for path in source.rglob("*") if not path.is_dir()]
    assert not [path for path in source.rglob("*") if path.is_symlink()]
    names = {path.relative_to(source).as_posix() for path in files}
    # With neither --sdist nor --wheel, the wheel is built from the sdist.
    build = [sys.executable, "-m", "build", "--no-isolation", "-o", tmp_path, source]
    subprocess.run(build, check=True, capture_output=True)
    with tarfile.open(next(tmp_path.glob("*.tar.gz"))) as sdist:
        assert names <= {name.partition("/")[2] for name in sdist.getnames()}
    product = {name for name in names if name.startswith(FOLDERS)} - {"suites/test_suites.py"}
    with zipfile.ZipFile(next(tmp_path.glob("*.whl"))) as wheel:
        installed = {name[5:] for name in wheel.namelist() if name.startswith("uvcg/")}
        assert installed == product | {"__init__.py", "__init__.pyi", "py.typed", "names.toml"}
        wheel.extractall(tmp_path / "site")

    script = """
import uvcg
methods = {"protectors": ["noise"], "countermeasures": ["none"], "editors": [], "metrics": ["psnr"]}
results = uvcg.run("quick", settings=methods)
print(uvcg.__file__, *(record.status for record in results.records))
"""
    environment = os.environ | {"PYTHONPATH": str(tmp_path / "site")}
    output = subprocess.check_output([sys.executable, "-c", script], cwd=tmp_path, env=environment)
    assert output.decode().strip() == f"{tmp_path / 'site/uvcg/__init__.py'} ok ok"


def test_no_two_modules_or_classes_share_a_name():
    homes = defaultdict(list)
    for file in (file for folder in FOLDERS for file in (REPOSITORY / folder).rglob("*.py")):
        nodes = ast.walk(ast.parse(file.read_bytes()))
        for name in (file.name, *(node.name for node in nodes if isinstance(node, ast.ClassDef))):
            homes[name].append(file.relative_to(REPOSITORY).as_posix())
    del homes["__init__.py"]
    assert {name: files for name, files in homes.items() if len(files) > 1} == {}


def test_every_public_name_resolves_and_reading_results_needs_no_torch():
    assert all(hasattr(uvcg, name) for name in uvcg.__all__)
    assert f"version: {uvcg.__version__}\n" in (REPOSITORY / "CITATION.cff").read_text("utf-8")
    script = "import sys, uvcg; uvcg.load_results(sys.argv[1]); sys.exit('torch' in sys.modules)"
    subprocess.run([sys.executable, "-c", script, REPOSITORY / "tests/formats/1"], check=True)


@pytest.mark.parametrize(
    "sample", sorted((REPOSITORY / "tests/formats").iterdir()), ids=lambda p: p.name
)
def test_results_of_every_released_format_open_whole(sample, workspace):
    (record,) = uvcg.load_results([sample]).records
    stored = json.loads(next(sample.glob("records/*.json")).read_bytes())
    assert (record.clip.name, record.status) == ("cockatoo", "ok")
    assert record.protector.name == stored["protector"]["name"]
    assert record.scores == {column: float(score) for column, score in stored["scores"].items()}
    assert workspace.uvcg("report", sample, "--out", "report") == 0


def test_published_results_come_from_real_weights():
    published = REPOSITORY / "results"
    paths = [
        *published.glob("benchmarks/*/*.json"),
        *(p.parent for p in published.glob("*/records")),
    ]
    records = [record for path in paths for record in uvcg.load_results([path]).records]
    methods = [m for r in records for m in (r.protector, r.editor, *r.metrics.values()) if m]
    sources = {model.source for method in methods for model in method.models}
    assert "stabilityai/sd-vae-ft-mse" in sources
    local = {m.revision for method in methods for m in method.models if m.source == "local"}
    pockets = {pocket_checkpoint(name).describe().revision for name in ("pocket-sd", "pocket-sdxl")}
    assert local == {*(file_digest(shipped_weights(robust)) for robust in (False, True)), *pockets}


def test_published_tables_are_those_of_the_records():
    subprocess.run([sys.executable, REPOSITORY / "benchmarks/publish.py", "--check"], check=True)


@pytest.mark.weights
def test_each_published_baseline_still_stands_in_for_its_protector():
    listed = [spec for listed in load_suite("davis-cpu").protectors for spec in listed.expand()]
    entries = entries_for("davis-cpu", None, fresh=False)
    names = registry.names("protector")
    baselines = {path: entry for path, entry in entries.items() if entry.protector.name in names}
    assert baselines
    for path, entry in baselines.items():
        namesakes = [spec for spec in listed if spec.name == entry.protector.name]
        assert any(was_made_by(entry, ResolvedMethod.resolve(s)) for s in namesakes), path.name


def test_the_documented_example_is_the_file():
    code = (REPOSITORY / "examples" / "steady.py").read_text().partition("\n\n")[2]
    assert code in (REPOSITORY / "docs" / "extending.md").read_text(encoding="utf-8")


def test_the_example_with_its_own_loss_keeps_the_contract(tiny_vae):
    example = REPOSITORY / "examples" / "pid.py"
    uvcg.check_method(
        registry.create("protector", f"{example}:PID", {"model": tiny_vae, "steps": 2})
    )


def test_the_temporal_example_keeps_the_contract_and_flickers_less(tiny_vae, workspace, no_reports):
    name, parameters = f"{REPOSITORY}/examples/steady.py:Steady", {"model": tiny_vae, "steps": 4}
    uvcg.check_method(registry.create("protector", name, parameters))
    protectors = [{"name": name, "smoothness": {"sweep": [0, 9]}, **parameters}]
    settings = {"protectors": protectors, "only": ["one"], "editors": [], "metrics": ["flicker"]}
    records = uvcg.run("suite.toml", settings=settings).records
    flicker = {
        r.protector.parameters["smoothness"]: r.scores["flicker-visibility"] for r in records
    }
    assert flicker[9] < flicker[0]


@pytest.mark.weights
def test_uvcg_disturbs_the_reconstruction_more_than_either_noise(tmp_path):
    protectors = ["noise", "sign-noise", {"name": "uvcg", "steps": 25}]
    settings = {"protectors": protectors, "countermeasures": ["none"], "metrics": ["lpips-vgg"]}
    settings |= {"editors": ["reconstruct"], "size": 64}
    settings |= {"only": ["plant"], "frames": 1}
    rows = uvcg.table(uvcg.run("quick", tmp_path, settings=settings))
    effect = {row["protector"]: row["lpips-vgg"] for row in rows}
    assert effect["uvcg"] > 1.25 * max(effect["noise"], effect["sign-noise"])


def test_every_link_in_the_documentation_leads_somewhere():
    patterns = "*.md", "docs/*.md", "results/**/README.md"
    for page in (page for pattern in patterns for page in REPOSITORY.glob(pattern)):
        for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?(.*?)\)", page.read_text("utf-8")):
            target = page.parent / path if path else page
            assert target.exists(), (page.name, path)
            if anchor:
                headings = re.findall(r"^#+ (.*)", target.read_text("utf-8"), re.MULTILINE)
                anchors = [re.sub(r"[^\w -]", "", h).lower().replace(" ", "-") for h in headings]
                assert anchor in anchors, (page.name, path, anchor)
