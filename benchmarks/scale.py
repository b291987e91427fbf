"""Times planning, loading and reporting 1,000 and 10,000 cells, in CPU seconds.

Reporting goes from loaded records to every file of the report. Imports are left out.
"""

import random
import sys
import time
from pathlib import Path
from tempfile import TemporaryDirectory

import uvcg
from uvcg.harness.report.exports import write_reports
from uvcg.harness.run.stages import unfinished
from uvcg.harness.run.tasks import arrange
from uvcg.harness.store.records import Manifest
from uvcg.harness.store.results import ResultFolder
from uvcg.harness.suite.cells import plan_cells
from uvcg.harness.suite.load import load_suite
from uvcg.harness.suite.locations import bundled_footage

MOST_SECONDS = {"planning": 10, "loading": 10, "reporting": 2}
MOST_GROWTH = 15


def measure(clips: int) -> tuple[float, float, float]:
    """Return the seconds to plan, load and report 100 cells for each clip."""
    footage = [str(path) for path in bundled_footage()]
    settings = {
        "size": 32,
        "clips": [
            {"name": f"clip-{n}", "path": footage[1], "target": footage[1], "frames": 1 + n % 2}
            for n in range(clips)
        ],
        "protectors": ["noise", "sign-noise", {"name": "uvcg", "steps": {"sweep": [1, 2, 3]}}],
        "countermeasures": ["none", {"name": "h264", "crf": {"sweep": [18, 23, 28]}}],
        "seeds": [0, 1, 2, 3, 4],
        "metrics": ["psnr", "ssim"],
    }
    start = time.process_time()
    cells = plan_cells(load_suite("quick", settings=settings))
    inputs = {cell.id: cell.inputs for cell in cells}
    arrange(cells)
    planning = time.process_time() - start

    with TemporaryDirectory() as path:
        folder = ResultFolder(Path(path))
        folder.begin(Manifest(suite="scale", cells=list(inputs)), inputs)
        (folder.path / "records").mkdir()
        columns = ("psnr", "ssim", "psnr-visibility", "ssim-visibility")
        for cell in cells:  # Made-up scores on made-up clips: only the time matters here.
            record = unfinished(cell, RuntimeError())
            changes = {
                "status": "ok",
                "reason": None,
                "clip": record.clip.model_copy(update={"sha256": record.clip.name, "frames": 1}),
                "scores": {column: random.random() for column in columns},
            }
            text = record.model_copy(update=changes).model_dump_json()
            folder.record_path(cell.id).write_text(text, encoding="utf-8")
        start = time.process_time()
        results = uvcg.load_results([folder.path])
        loaded = time.process_time()
        write_reports(results, folder.path)
        return planning, loaded - start, time.process_time() - loaded


def main() -> int:
    measure(1)  # Imports, and the digests of weights, are paid once whatever the size.
    missed = False
    for name, small, large in zip(MOST_SECONDS, measure(10), measure(100), strict=True):
        growth = large / small
        print(f"{name}: {small:.2f} s for 1,000 cells, {large:.2f} s for 10,000 ({growth:.1f}×)")
        missed |= large > MOST_SECONDS[name] or growth > MOST_GROWTH
    return int(missed)


if __name__ == "__main__":
    sys.exit(main())
