"""What a further recompression of DAVIS does to the lossless ranking of `davis-cpu`.

It saves the frames again as JPEG, and scores each row on that copy under the suite's first editor.
Defences come from their entries, and controls are made anew, as a user's own row would be.
"""

import argparse
import os
from pathlib import Path
from tempfile import TemporaryDirectory

from pandas import DataFrame, Series
from PIL import Image

import uvcg
from uvcg.harness.suite.load import load_suite
from uvcg.harness.suite.locations import sequences_folder

RESULTS = Path(__file__).parents[1] / "results"


def mean_scores(records: list[uvcg.Record]) -> Series:
    """Each protector's mean `scene-lost`."""
    scores = Series([r.scores["scene-lost"] for r in records], [r.protector.label for r in records])
    return scores.groupby(level=0).mean()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quality", type=int, default=90)
    parser.add_argument("--results", type=Path, default=RESULTS / "davis-cpu")
    given, suite, original = parser.parse_args(), load_suite("davis-cpu"), sequences_folder()
    editor = {"name": suite.editors[0].name, **suite.editors[0].parameters}
    published = [
        record
        for record in uvcg.load_results(given.results).records
        if record.editor and (record.editor.recipe, record.countermeasure.name) == (editor, "none")
    ]
    settings = {
        "only": sorted({record.clip.name for record in published}),
        "protectors": [r.protector.recipe for r in published if r.protector.recipe],
        "editors": [editor],
        "countermeasures": ["none"],
        "metrics": ["scene-lost"],
    }
    with TemporaryDirectory() as scratch:
        os.environ["UVCG_DATA"] = scratch
        for clip in suite.clips:
            (copy := sequences_folder() / clip.label).mkdir(parents=True)
            for frame in sorted((original / clip.label).iterdir())[: suite.frames]:
                Image.open(frame).save(copy / frame.name, quality=given.quality)
        entries = RESULTS / "entries" / "davis-cpu"
        again = uvcg.run("davis-cpu", Path(scratch, "run"), settings=settings, entries=entries)

    table = DataFrame({"published": mean_scores(published), "again": mean_scores(again.records)})
    table["change"] = table["again"] - table["published"]
    print(table.sort_values("published", ascending=False).round(3).to_string())
    agreement = table["published"].corr(table["again"], method="spearman")
    print(f"Spearman {agreement:.3f}, largest change {table['change'].abs().max():.3f}")


if __name__ == "__main__":
    main()
