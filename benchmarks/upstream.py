"""The mismatches that GenAI's own tests expect, recreated on tiny checkpoints: optimum-intel against the real GenAI.

python -m benchmarks.upstream [FAMILY]... [--own-code FOLDER]
"""

import argparse
import os
import sys
from pathlib import Path
from typing import NamedTuple
from unittest import mock

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))  # the tiny checkpoints are the tests' own

from enabler_utils.diagnosis.diagnose import diagnose
from enabler_utils.probes.images import card
from enabler_utils.probes.probe import Probe
from enabler_utils.probes.video import moving_card
from enabler_utils.verdict.results import Comparison
from enabler_utils.verdict.runners import compare_probe
from support import video as tiny_video
from support.bench import shared_bench
from support.families import NotRun, runner

_FRAMES, _RATE = 10, 24  # GenAI's tests give no rate, and both sides then assume this one


class Case(NamedTuple):
    """One test out of each group in OPTIMUM_VS_GENAI_MODEL_EXPECTED_FAIL_CASES."""

    image: tuple[int, int] | None = None
    video: int | None = None  # its side
    preprocessing: str = "CPP"
    back_end: str = "genai"
    options: tuple[str, ...] = ()  # switches of the recipe

    def __str__(self):
        media = [*[f"video {self.video}x{self.video}"] * bool(self.video)]
        media += ["image {}x{}".format(*self.image)] if self.image else []
        return ", ".join(
            [*(media or ["text"]), "paged" if self.back_end == "genai" else "sdpa", self.preprocessing, *self.options]
        )

    def probe(self):
        media = [moving_card(self.video, self.video, _FRAMES, _RATE)] if self.video else []
        media += [card(*self.image)] if self.image else []
        return Probe.ask(str(self), *media, "Describe.", max_new_tokens=4)


SMALL, SDPA = (100, 77), "genai-sdpa"
CASES = {
    "muse_glimmer": [Case(SMALL), Case(video=32)],
    "gemma3n": [Case(SMALL), Case(back_end=SDPA)],
    "gemma4_unified": [Case(SMALL), Case(), Case(SMALL, back_end=SDPA), Case(back_end=SDPA)],
    "gemma4": [Case(SMALL, options=("bidirectional",)), Case(video=32)],
    "qwen2_vl": [Case(video=70)],
    "qwen2_5_vl": [Case((350, 350)), Case(video=70)],
    "qwen3_vl": [Case((350, 350)), Case(video=32), Case(video=70, preprocessing="GRAPH")],
    "qwen3_5": [Case(video=32), Case(video=70)],
    "llava_next_video": [Case(video=32, preprocessing="GRAPH")],
    "llava_next": [Case()],
    "llava": [Case(SMALL), Case()],
    "minicpmo": [Case()],
    "minicpmv": [Case(SMALL)],
    "videochat_flash_qwen": [Case()],
}


def compare_cases(bench, family, own_code=None):
    def side(name, case):
        if case.video:
            return tiny_video.runner(name, family)
        return runner(name, family, own_code, **dict.fromkeys(case.options, True))

    traces = [bench.trace(side("optimum", case), case.probe()) for case in CASES[family]]
    for case, wanted in zip(CASES[family], traces, strict=True):
        sides = side("optimum", case), side(case.back_end, case)
        with mock.patch.dict(os.environ, VISION_PREPROCESS=case.preprocessing):
            comparison = diagnose(bench, Comparison(*sides, (compare_probe(bench, *sides, case.probe(), wanted),)))
        yield comparison


def findings(comparison):
    (compared,) = comparison.probes
    faults = [
        f"{one.stage}, `{one.diagnosis.cause}`: {one.diagnosis.evidence}" for one in compared.faults if one.diagnosis
    ]
    return " ".join([*faults, compared.blocker or "", *comparison.warnings]).strip()


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("families", nargs="*", default=list(CASES), metavar="FAMILY")
    parser.add_argument(
        "--own-code", type=Path, metavar="FOLDER", help="run the checkpoint in FOLDER/FAMILY, and trust its code"
    )
    arguments = parser.parse_args()
    with shared_bench() as bench:
        for family in arguments.families:
            try:
                for comparison in compare_cases(bench, family, arguments.own_code):
                    name = comparison.probes[0].probe.name
                    print(f"{family} ({name}): {comparison.verdict}. {findings(comparison)}", flush=True)
            except NotRun as reason:
                print(f"{family}: not run, since {reason}.")


if __name__ == "__main__":
    main()
