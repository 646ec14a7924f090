"""False alarms on trained weights, and the smallest fault that is caught: transformers against optimum-intel.

python -m benchmarks.noise [MODEL]... [--default 2e-5] [--longest-edge 512]
"""

import argparse
import sys
import tempfile
from collections import Counter
from dataclasses import replace
from functools import partial
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))

import matplotlib.cbook
import numpy as np
import sklearn.datasets
from PIL import Image, ImageDraw

from enabler_utils.probes.images import PHOTO, card, load_picture
from enabler_utils.probes.probe import Picture, Probe
from enabler_utils.verdict.runners import compare_runners
from enabler_utils.verdict.tolerance import DEFAULT
from support import altered_export, trained
from support.bench import shared_bench

SCALES = (1.001, 1.0003, 1.00015)
# Of some 400 pictures, those on which DINOv2 is noisiest: crops of the photograph as top, left and side, and greys.
_NOISY_CROPS, _NOISY_GREYS = ((40, 320, 224), (0, 192, 224), (0, 392, 48)), (144, 160)


def _page():
    page = Image.new("RGB", (300, 620), "white")
    for line in range(28):
        ImageDraw.Draw(page).text(
            (12, 10 + 21 * line), f"Item {line + 1} ........ {line * 37 % 100}.50", "black", font_size=16
        )
    return np.array(page)


def _strip():
    return sklearn.datasets.load_sample_image("flower.jpg")[130:290].copy()


def _crop(top, left, side):
    return load_picture(PHOTO).pixels()[top : top + side, left : left + side].copy()


def pictures():
    """Photographs and a logo that come with the installed libraries, and drawn ones."""
    sample = partial(matplotlib.cbook.get_sample_data, asfileobj=False)
    return [
        load_picture(PHOTO),
        load_picture(Path(sample("grace_hopper.jpg"))),
        load_picture(Path(sample("logo2.png"))),
        Picture("china.jpg", lambda: sklearn.datasets.load_sample_image("china.jpg")[100:400].copy()),
        Picture("flower.jpg", _strip),
        Picture("page of text", _page),
        Picture("black", lambda: np.zeros((100, 400, 3), np.uint8)),
        Picture("white", lambda: np.full((400, 100, 3), 255, np.uint8)),
        Picture("random noise", lambda: np.random.RandomState(0).randint(0, 256, (120, 480, 3), np.uint8)),
        card(1003, 241),
        *(Picture(f"crop {crop}", partial(_crop, *crop)) for crop in _NOISY_CROPS),
        *(Picture(f"grey {level}", partial(np.full, (30, 30, 3), level, np.uint8)) for level in _NOISY_GREYS),
    ]


def _largest(comparison, stage, field):
    results = (compared[stage].isolated or compared[stage] for compared in comparison.probes)
    found = [getattr(check, field) or 0 for result in results for check in result.checks]
    return f"{max(found):.1e}" if any(found) else "-"


def _is_over(compared):
    """Only then is the noise measured, and put to the test."""
    return any(check.noise for stage in ("vision", "logits") for check in compared[stage].alone.checks)


def _smallest_caught(bench, reference, candidate, probe, tolerance):
    caught = "none"
    for scale in SCALES:
        with tempfile.TemporaryDirectory() as folder:
            change = altered_export.scaled_output(scale)
            spoilt = altered_export.with_graph(candidate.folder, Path(folder, "x"), "vision_embeddings", change)
            (compared,) = compare_runners(
                bench, reference, replace(candidate, folder=spoilt), [probe], tolerance
            ).probes
            bench.close()
        if not compared["vision"].diverged:
            break
        caught = str(scale)
    return caught


def _with_edge(side, target, edge):
    return replace(side, folder=altered_export.with_settings(side.folder, target, size={"longest_edge": edge}))


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("models", nargs="*", default=trained.NAMES, metavar="MODEL")
    parser.add_argument("--default", type=float, default=DEFAULT.default, help="a lower one puts the noise to the test")
    parser.add_argument("--no-faults", action="store_true")
    parser.add_argument("--longest-edge", type=int, help="for a model that tiles: fewer tiles, in much less time")
    options = parser.parse_args()
    tolerance = replace(DEFAULT, default=options.default)
    probes = [Probe.ask(picture.name, picture, "Describe this image.", max_new_tokens=8) for picture in pictures()]
    columns = "Model", "Verdicts", "Over the default", "vision: error, noise", "logits: error, noise", "Scale caught"
    print(f"| {' | '.join(columns)} |\n{'|---' * len(columns)}|")
    alarms = 0
    for name in options.models:
        sides = trained.runner("transformers", name), trained.runner("optimum", name)
        with shared_bench() as bench, tempfile.TemporaryDirectory() as folder:
            if options.longest_edge:
                sides = [_with_edge(side, Path(folder, side.name), options.longest_edge) for side in sides]
            comparison = compare_runners(bench, *sides, probes, tolerance)
            noisiest = max(comparison.probes, key=lambda compared: compared["vision"].decisive.error or 0).probe
            caught = "-" if options.no_faults else _smallest_caught(bench, *sides, noisiest, tolerance)
        verdicts = ", ".join(f"{n} {verdict}" for verdict, n in Counter(c.verdict for c in comparison.probes).items())
        cells = [
            f"{_largest(comparison, s, 'error')}, {_largest(comparison, s, 'noise')}" for s in ("vision", "logits")
        ]
        over = sum(map(_is_over, comparison.probes))
        print(f"| {name} | {verdicts} | {over} | {' | '.join(cells)} | {caught} |", flush=True)
        for compared in (compared for compared in comparison.probes if not compared.verdict.passes):
            alarms += 1
            first = compared.first_divergence
            print(f"    {compared.probe.name}: {first.alone.summary if first else compared.blocker}")
    return int(alarms > 0)


if __name__ == "__main__":
    sys.exit(main())
