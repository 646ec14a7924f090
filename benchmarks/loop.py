"""How long a user waits, as ratios within one run. Run it on an idle machine.

python -m benchmarks.loop rerun
python -m benchmarks.loop peer --wwb-python PYTHON     # an interpreter that has GenAI's who-what-benchmark
python -m benchmarks.loop report --released CHECKOUT   # a checkout of the commit to compare with
"""

import argparse
import contextlib
import shutil
import sys
import tempfile
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))  # the models are the tests' own

from benchmarks.measure import run, run_module, show, show_times, size_of

from enabler_utils.probes.defaults import IMAGE_PROMPTS
from enabler_utils.probes.images import PHOTO, card
from support import tiny, trained
from support.command import write_family

ROOT, NEW_TOKENS = Path(__file__).parents[1], 24
# Its command takes pictures from a data set on the Hub only, so ours are put in that one's place.
_WWB = """
import os
from PIL import Image
from whowhatbench import wwb
pictures = [Image.open(path).convert("RGB") for path in os.environ["PICTURES"].split(os.pathsep)]
wwb.load_prompts = lambda _: {{"prompts": {prompts!r}, "images": pictures, "videos": [None] * len(pictures)}}
wwb.main()
"""


def enabler(*arguments, **options):
    return run_module("enabler_utils", *arguments, memory=False, **options)


def rerun(scratch, given):
    """After an edit to a family on a tiny model: steps 1 to 3 against one `compare` with a picture."""
    family = write_family(scratch / "family" / "mine.py")
    shared = [tiny.checkpoint("idefics3"), "-p", "family_file", family, "--output-dir", scratch]
    commands = (["run", *shared, "--steps", "1-3"], ["compare", *shared, "--image", PHOTO])
    for command in commands:
        enabler(*command)
    edits = {
        "An edit that changes no tensor": lambda number: f"pass  # {number}",
        "An edit that changes the pixels' last bits": lambda number: f"pixels = pixels * (1 + {number} * 2.0**-22)",
    }
    for what, edit in edits.items():
        runs = [], []
        for number in range(1, 1 + given.repeats):
            write_family(family, vision=edit(number))
            for command, times in zip(commands, runs, strict=True):
                times.append(enabler(*command))
        show_times(what, *runs)


def peer(scratch, given):
    """Steps 1 to 3 on a trained LLaVA export with three pictures, against who-what-benchmark's two runs."""
    from PIL import Image

    export, pictures = trained.runner("optimum", "llava-dinov2").folder, [PHOTO, scratch / "a.png", scratch / "b.png"]
    Image.open(PHOTO).rotate(90, expand=True).save(pictures[1])
    Image.fromarray(card(640, 480).pixels()).save(pictures[2])
    images = [word for picture in pictures for word in ("-p", "images", picture)]
    arguments = ["--steps", "1-3", "--output-dir", scratch, "-p", "max_new_tokens", NEW_TOKENS, *images]
    ours = enabler("run", export, *arguments, echo=given.echo)
    python = Path(shutil.which(given.wwb_python) or given.wwb_python).absolute()
    wwb = [python, "-c", _WWB.format(prompts=list(IMAGE_PROMPTS)), "--model-type", "visual-text"]
    wwb += ["--gt-data", scratch / "gt.csv", "--max_new_tokens", NEW_TOKENS]
    variables = {"PICTURES": ":".join(map(str, pictures))}
    sides = ["--base-model", export], ["--target-model", export, "--genai"]
    with contextlib.chdir(scratch):  # it writes into the working folder
        theirs = [run(*wwb, *side, memory=False, **variables) for side in sides]
    show_times("Steps 1 to 3 against who-what-benchmark", [ours], theirs)


def report(scratch, given):
    """What `make report` runs, from nothing but the downloaded model, here and in another checkout."""
    runs, sizes = [], []
    for root in (ROOT, given.released.absolute()):
        out = scratch / str(len(runs))
        arguments = ["--params", root / "params" / "smolvlm.yaml", "--output-dir", out / "outputs"]
        variables = {"PYTHONPATH": str(root / "lib"), "ENABLER_CACHE": str(out / "cache")}
        runs.append([enabler("run", *arguments, echo=given.echo, **variables)])
        sizes.append([size_of(*out.glob(f"outputs/*/*/{name}")) / 1e6 for name in ("traces", "test-runs")])
    show_times("make report", *runs)
    for what, ours, theirs in zip(("Traces", "Test runs"), *sizes, strict=True):
        show(what, ours, theirs, "MB")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--echo", action="store_true", help="show each line of progress with its time")
    choices = parser.add_subparsers(required=True)
    for benchmark, option, settings in (
        (rerun, "--repeats", {"type": int, "default": 3}),
        (peer, "--wwb-python", {"required": True}),
        (report, "--released", {"type": Path, "required": True}),
    ):
        choice = choices.add_parser(benchmark.__name__, help=benchmark.__doc__)
        choice.add_argument(option, **settings)
        choice.set_defaults(benchmark=benchmark)
    given = parser.parse_args()
    with tempfile.TemporaryDirectory() as temporary:
        given.benchmark(Path(temporary), given)
