"""The files that `uvcg report` writes, and what it prints."""

import csv
import json
import math
import shutil
import subprocess
from xml.etree import ElementTree

import pytest
from markdown_it import MarkdownIt
from PIL import Image

import uvcg
from support.records import make_cost, make_record, method, write_folder
from support.reports import command

AWKWARD = r"=$\x{$ <b>|[/red]&%"
MARKDOWN = ["![1](x)", "[a][b]", "*a* _b_ `c` ~~d~~", "<http://a.b>", "&amp;", "# a", "12. a"]


@pytest.fixture(scope="module")
def written(tmp_path_factory):
    long = method("photoguard-encoder", weights="a/long/path/to/some/weights.safetensors")
    records = [
        make_record(AWKWARD, effect=1 / 3, cost=make_cost(shared_device=True, self_reported=True)),
        make_record(long, effect=0.111),
        make_record("none", scores={"lpips-vgg": 0, "psnr": math.inf, "psnr-visibility": math.inf}),
        make_record("uvcg", status="skipped", reason="\x1b[2J[bold]two\nlines"),
    ]
    folder = write_folder(tmp_path_factory.mktemp("run"), records)
    (folder / "printed.txt").write_text(command("report", folder, width=60), "utf-8")
    return folder


def test_csv_has_full_precision_and_no_formulas(written):
    with (written / "leaderboard.csv").open(encoding="utf-8") as file:
        first, _, unprotected, skipped = csv.DictReader(file)
    assert list(first) == list(uvcg.table(uvcg.load_results([written]))[0])
    assert (first["protector"], float(first["lpips-vgg"])) == (f"'{AWKWARD}", 1 / 3)
    assert (first["rank"], first["size"], unprotected["psnr-visibility"]) == ("1", "96", "inf")
    assert (skipped["lpips-vgg"], skipped["cells_skipped"]) == ("", "1")


def test_json_is_strict(written):
    content = json.loads((written / "leaderboard.json").read_bytes(), parse_constant=pytest.fail)
    assert content["entries"][0]["protector"] == AWKWARD
    assert content["entries"][2]["psnr"] == "Infinity"
    assert content["unfinished"][0]["status"] == "skipped"


def test_markdown_renders_text_as_itself_in_a_run_that_only_failed(tmp_path):
    (tmp_path / "plot-time.svg").touch()
    names = [AWKWARD, *MARKDOWN]
    records = [make_record(name, status="failed", reason="no memory") for name in names]
    assert "no memory" in command("report", write_folder(tmp_path, records))
    parser = MarkdownIt("commonmark").enable(["table", "strikethrough"])
    html = parser.render((tmp_path / "leaderboard.md").read_text("utf-8"))
    page = ElementTree.fromstring(f"<body>{html}</body>")
    assert {*names, "failed: no memory"} <= {node.text for node in page.iter("td")}
    assert not [node for node in page.iter("td") if len(node)]
    assert not list(tmp_path.glob("*.svg"))


def test_latex_holds_the_headline_as_inert_text(written):
    source = (written / "leaderboard.tex").read_text("utf-8")
    assert r"1 & =\$\textbackslash{}x\{\$ \textless{}b\textgreater{}" in source
    assert r"\label{tab:uvcg-headline}" in source
    assert source.isascii()
    caption = source.split(r"\caption{")[1].split(r"}\label")[0]
    assert caption.count(". ") == 1


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="needs LaTeX with booktabs")
def test_latex_and_a_plot_compile_and_fit_a_paper_of_two_columns(written, tmp_path):
    records = [
        make_record(name, str(clip), clip / 10, countermeasure=method("h264", crf=crf), cost=None)
        for name in ("photoguard-encoder", "uvcg")
        for clip in range(6)
        for crf in range(8)
    ]
    command("report", write_folder(tmp_path, records))
    wide = (tmp_path / "leaderboard.tex").read_text("utf-8")
    assert r"PhotoGuard-Encoder & 0.250 $\pm$ 0.196 & 0.250" in wide
    (tmp_path / "paper.tex").write_text(
        r"\documentclass[twocolumn]{article}\usepackage{booktabs,graphicx}\begin{document}"
        rf"{(written / 'leaderboard.tex').read_text('utf-8')}{wide}\begin{{figure*}}"
        r"\includegraphics[width=\linewidth]{plot-visibility}\end{figure*}\end{document}"
    )
    words = ["pdflatex", "-draftmode", "-interaction=nonstopmode", "paper.tex"]
    result = subprocess.run(words, cwd=tmp_path, capture_output=True)
    assert result.returncode == 0, result.stdout
    assert b"Overfull" not in result.stdout


@pytest.mark.parametrize("name", ["index.html", "plot-time.pdf", "leaderboard.json"])
def test_a_report_leaves_a_users_own_file_alone(written, tmp_path, name):
    (tmp_path / "manifest.json").write_text('{"name": "my site"}')
    (tmp_path / name).write_text("mine")
    with pytest.raises(uvcg.InputError, match=f"has its own {name}"):
        command("report", written, "--out", tmp_path)
    assert (tmp_path / name).read_text() == "mine"


def test_a_report_replaces_another_with_the_same_bytes(written, tmp_path):
    shutil.copy(written / "leaderboard.json", tmp_path)
    (tmp_path / "index.html").write_text("stale")
    command("report", written, "--out", tmp_path)
    assert (tmp_path / "index.html").read_bytes() == (written / "index.html").read_bytes()


def test_plots_have_titles_and_labels_and_keep_names_as_text(written):
    for kind, label in ("visibility", "Visibility (LPIPS-VGG)"), ("time", "Seconds to protect"):
        text = "\n".join(ElementTree.parse(written / f"plot-{kind}.svg").getroot().itertext())
        for part in AWKWARD, label, "LPIPS-VGG: reconstruct on sd-vae", "Lossless":
            assert part in text
        assert b"/Type3" not in (written / f"plot-{kind}.pdf").read_bytes()
    assert "shared device" in " ".join(text.split())


def test_a_narrow_terminal_cuts_no_figure_short_and_obeys_no_markup(written):
    text = (written / "printed.txt").read_text("utf-8")
    assert max(map(len, text.splitlines())) <= 60
    for whole in "PhotoGuard-Encoder", "0.333", "0.100", "10.0 s‡", "<b>|[/red]&%":
        assert whole in text
    assert "[bold]two" in text
    assert "\x1b" not in text


def test_the_frame_grid_shows_each_editors_edits_and_survives_a_damaged_preview(run_with_previews):
    run_with_previews({"uvcg": 0.5, "noise": 0.1}, editor="sdedit")
    folder = run_with_previews({"uvcg": 0.7, "noise": 0.2}, editor="tokenflow")
    results = uvcg.load_results([folder])
    noise = next(record for record in results.records if record.scores["lpips-vgg"] == 0.1)
    results.previews(noise)["protected_edit"].write_bytes(b"not an image")
    command("report", folder)
    with Image.open(folder / "frames.png") as grid:
        colours = {colour for _, colour in grid.convert("RGB").getcolors(10**6)}
    assert {(40, 50, 0), (40, 70, 0), (40, 20, 0), (40, 0, 0)} <= colours
    assert (40, 10, 0) not in colours


def test_report_needs_somewhere_to_write(written, workspace):
    with pytest.raises(uvcg.InputError, match="--out"):
        command("report", written, written)
    assert workspace.uvcg("report", written, "--out", written / "manifest.json") == 2
    assert "manifest.json" in workspace.stderr
