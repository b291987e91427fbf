"""Plot strength against cost for `uvcg`, warm and cold, and `uvcg-fast`."""

from collections import defaultdict
from pathlib import Path

from matplotlib.figure import Figure

import uvcg

SETTINGS = {
    "name": "tradeoff",
    "only": ["cockatoo"],
    "size": 48,
    "countermeasures": ["none"],
    "frames": 3,
    "protectors": [
        {"name": "uvcg", "steps": {"sweep": [12, 50, 200]}, "warm_start": {"sweep": [True, False]}},
        {"name": "uvcg-fast", "steps": {"sweep": [6, 11, 22, 44]}},
    ],
    "editors": [],
    "metrics": ["psnr", "latent-pull"],
}


def main() -> None:
    curves = defaultdict(list)
    for record in uvcg.run("quick", settings=SETTINGS).records:
        assert record.cost is not None, record.reason
        assert record.cost.gradient_evaluations is not None
        name = record.protector.name
        if name == "uvcg":
            name += ", warm" if record.protector.parameters["warm_start"] else ", cold"
        per_frame = record.cost.gradient_evaluations / record.clip.frames
        curves[name].append((per_frame, record.scores["latent-pull"]))

    figure = Figure(figsize=(6, 3.6), layout="constrained")
    axes = figure.subplots()
    for name, points in sorted(curves.items()):
        axes.plot(*zip(*sorted(points), strict=True), marker="o", label=name)
        print(name, [(evaluations, round(pull, 3)) for evaluations, pull in sorted(points)])
    axes.set(xscale="log", xlabel="gradient evaluations per frame", ylabel="latent-pull")
    axes.set_xticks(ticks := [5, 10, 20, 50, 100, 200], map(str, ticks))
    axes.grid(alpha=0.3)
    axes.legend()
    figure.savefig(Path(__file__).parents[1] / "docs" / "images" / "tradeoff.png", dpi=120)


if __name__ == "__main__":
    main()
