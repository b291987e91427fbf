import csv
import json
import math
import re
import shutil
import subprocess
from io import StringIO
from xml.etree import ElementTree

import pytest
from markdown_it import MarkdownIt
from PIL import Image
from rich.console import Console

from support.records import GPU, make_cost, make_record, method, write_folder, write_saved_run
from support.reports import document
from uvcg.harness.cli.reporting import report
from uvcg.harness.report.analysis.leaderboard import rows
from uvcg.harness.report.render import latex, markdown
from uvcg.harness.report.render.terminal import print_leaderboard
from uvcg.harness.report.write import write_reports
from uvcg.harness.store.results import Results, load_results
from uvcg.harness.util.errors import InputError

AWKWARD = r"=$\x{$ <b>|[/red]&%"


def printed(results, width):
    console = Console(file=StringIO(), width=width)
    print_leaderboard(results, console)
    return console.file.getvalue()


@pytest.fixture(scope="module")
def written(tmp_path_factory):
    records = [
        make_record(AWKWARD, effect=1 / 3),
        make_record("none", scores={"lpips-vgg": 0, "psnr": math.inf, "psnr-visibility": math.inf}),
        make_record("uvcg", status="skipped", reason="\x1b[2J[bold]two\nlines"),
    ]
    folder = write_folder(tmp_path_factory.mktemp("run"), records)
    write_reports(load_results([folder]), folder)
    return folder


def test_csv_has_full_precision_and_no_formulas(written):
    with (written / "leaderboard.csv").open(encoding="utf-8") as file:
        first, unprotected, skipped = csv.DictReader(file)
    assert list(first) == list(rows(load_results([written]))[0])
    assert (first["protector"], float(first["lpips-vgg"])) == (f"'{AWKWARD}", 1 / 3)
    assert unprotected["psnr-visibility"] == "inf"
    assert (skipped["lpips-vgg"], skipped["cells_skipped"]) == ("", "1")


def test_json_is_strict(written):
    content = json.loads((written / "leaderboard.json").read_bytes(), parse_constant=pytest.fail)
    assert content["entries"][0]["protector"] == AWKWARD
    assert content["entries"][1]["psnr"] == "Infinity"
    assert content["unfinished"][0]["status"] == "skipped"


@pytest.mark.parametrize(
    "text",
    [
        AWKWARD,
        "![1](x)",
        "[a][b]",
        "*a* _b_ `c` ~~d~~",
        "<http://a.b>",
        "&amp;",
        "# a",
        "- a",
        "12. a",
    ],
)
def test_markdown_renders_text_as_itself(text):
    parser = MarkdownIt("commonmark").enable(["table", "strikethrough"])
    for source in markdown.escape(text), f"| {markdown.escape(text)} |\n| - |":
        page = ElementTree.fromstring(parser.render(source))
        assert {node.tag for node in page.iter()} <= {"p", "table", "thead", "tr", "th"}
        assert "".join(page.itertext()).strip() == text


def test_latex_is_booktabs_with_inert_text(written):
    source = (written / "leaderboard.tex").read_text("utf-8")
    assert latex.escape(r"\input{a_b} 5% #1") == r"\textbackslash{}input\{a\_b\} 5\% \#1"
    assert latex.escape(AWKWARD) in source
    assert all(
        part in source for part in (r"\toprule", r"lpips-vgg $\uparrow$", r"PSNR $\uparrow$")
    )
    assert source.isascii()
    bare = re.sub(r"\\[{}]", "", source)
    assert bare.count("{") == bare.count("}")


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="needs LaTeX with booktabs")
def test_latex_compiles_and_fits_the_page(tmp_path):
    records = [
        make_record(AWKWARD, cost=make_cost(shared_device=True, self_reported=True)),
        make_record(method("mine", weights="a/long/path/to/some/trained/weights.safetensors")),
        make_record("broken", status="failed", reason="[x] − → ∞ ≤ ± ε ~^_#" * 9),
    ]
    (tmp_path / "paper.tex").write_text(
        r"\documentclass{article}\usepackage[margin=0.8in]{geometry}\usepackage{booktabs}"
        rf"\begin{{document}}{latex.latex_document(document(records))}\end{{document}}",
        "utf-8",
    )
    command = ["pdflatex", "-draftmode", "-interaction=nonstopmode", "paper.tex"]
    result = subprocess.run(command, cwd=tmp_path, capture_output=True)
    assert result.returncode == 0, result.stdout
    assert b"Overfull" not in result.stdout


def floats(records, folder):
    write_reports(Results(records), folder)
    return (folder / "leaderboard.tex").read_text("utf-8").split(r"\begin{table*}")[1:]


def test_each_part_of_a_split_latex_table_keeps_the_caveats_and_has_its_own_label(tmp_path):
    records = [make_record("a" * 40, cost=make_cost(hardware=GPU)), make_record()]
    records += [make_record(method("mine", steps=steps)) for steps in range(20)]
    found = floats(records, tmp_path)
    parts = [part for part in found if "Ranking" in part]
    assert len(parts) == 4
    assert all("Too few clips" in part for part in parts)
    labels = [re.search(r"\\label\{([-:\w]+)\}", part)[1] for part in found]
    assert labels[0] == "tab:uvcg-headline"
    assert len(set(labels)) == len(found)


def test_latex_never_queues_more_floats_than_it_can_hold(tmp_path):
    source = floats([make_record(epsilon=epsilon) for epsilon in range(1, 54)], tmp_path)
    assert len(source) > 52
    assert max(run.count(r"\end{table*}") for run in "".join(source).split(r"\clearpage")) < 52


@pytest.mark.parametrize("name", ["index.html", "leaderboard.tex", "leaderboard.json"])
def test_a_report_overwrites_only_another_report(written, tmp_path, name):
    (tmp_path / "manifest.json").write_text('{"name": "my site"}')
    (tmp_path / name).write_text("mine")
    with pytest.raises(InputError, match=f"has its own {name}"):
        report([written], out=tmp_path)
    assert (tmp_path / name).read_text() == "mine"
    (tmp_path / name).unlink()
    for _ in range(2):
        report([written], out=tmp_path)
    assert (tmp_path / name).read_bytes() == (written / name).read_bytes()


def test_plots_keep_names_as_text(written):
    for kind in "visibility", "time":
        assert AWKWARD in ElementTree.parse(written / f"plot-{kind}-1.svg").getroot().itertext()


def test_the_terminal_shows_markup_and_obeys_no_escapes(written):
    text = printed(load_results([written]), 100)
    assert AWKWARD in text
    assert "[bold]two lines" in text
    assert "\x1b" not in text


@pytest.mark.parametrize("width", [80, 100])
def test_the_terminal_cuts_no_figure_short(width):
    names = ["noise", "sign-noise", method("photoguard-encoder", steps=25), "uvcg"]
    records = [
        make_record(name, str(c), 0.111 * i) for i, name in enumerate(names) for c in range(6)
    ]
    text = printed(Results(records), width)
    assert max(map(len, text.splitlines())) <= width
    for whole in "photoguard-encoder", "0.333", "28.00", "0.100", "10.0":
        assert whole in text


def test_a_run_that_only_failed_is_still_reported(tmp_path):
    (tmp_path / "plot-time-1.svg").touch()
    write_reports(Results([make_record(status="failed", reason="no memory")]), tmp_path)
    for name in "index.html", "leaderboard.md", "leaderboard.tex", "leaderboard.json":
        assert "no memory" in (tmp_path / name).read_text("utf-8")
    assert not list(tmp_path.glob("*.svg"))


def test_a_huge_sweep_keeps_every_entry():
    records = [make_record(method("uvcg", steps=steps)) for steps in range(501)]
    assert len(rows(Results(records))) == 501
    assert "485 more rows" in printed(Results(records), 100)


def test_the_terminal_prints_one_screen_with_the_best_pattern_on_it():
    names = [*(method("uvcg", steps=steps) for steps in range(20)), "pattern"]
    records = [
        make_record(name, effect=1 / n, epsilon=epsilon, countermeasure=method("h264", crf=crf))
        for n, name in enumerate(names, 1)
        for epsilon in (4, 8)
        for crf in range(5)
    ]
    records += [make_record(f"m{n}", status="failed", reason="why " * 500) for n in range(9)]
    text = printed(Results(records), 80)
    assert len(text.splitlines()) <= 40
    assert "\n21 best pattern" in re.sub(" +", " ", text)
    assert "9 failed" in text
    assert "failed and skipped cells" in " ".join(text.split())


def test_the_frame_grid_shows_the_edits_and_survives_a_damaged_preview(run_with_previews):
    folder = run_with_previews({"uvcg": 0.5, "noise": 0.1}, cost=None)
    results = load_results([folder])
    noise = next(record for record in results.records if record.protector.name == "noise")
    results.previews(noise)["protected_edit"].write_bytes(b"not an image")
    write_reports(results, folder)
    with Image.open(folder / "frames.png") as grid:
        colours = {colour for _, colour in grid.convert("RGB").getcolors(10**6)}
    assert {(0, 50, 0), (70, 50, 0), (70, 0, 0)} <= colours
    assert (70, 10, 0) not in colours


def test_history_is_plotted_against_the_budget(tmp_path, capsys):
    for number in 1, 2:
        record = make_record(editor=None, scores={}, created=f"2025-01-0{number}T00:00:00Z")
        write_saved_run(tmp_path / "Linux" / f"000{number}_run.json", [record])
    report([tmp_path])
    assert "0002_run" in capsys.readouterr().out
    for kind, line in ("time", "budget: 2,100 s"), ("memory", "budget: 17 GB"):
        labels = set(
            ElementTree.parse(tmp_path / f"plot-history-{kind}-1.svg").getroot().itertext()
        )
        assert {line, "0001_run", "0002_run"} <= labels


def test_report_needs_somewhere_to_write(written):
    with pytest.raises(InputError, match="--out"):
        report([written, written])
    with pytest.raises(InputError, match="cannot write"):
        report([written], out=written / "manifest.json")
