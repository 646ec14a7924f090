"""Steps 1 to 3 on a trained LLaVA export with three pictures, against who-what-benchmark's two runs.

python -m benchmarks.loop --wwb-python PYTHON    # an interpreter that has it. Run this on an idle machine
"""

import argparse
import contextlib
import shutil
import sys
import tempfile
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))  # the models are the tests' own

from benchmarks.measure import run, run_module, show
from PIL import Image

from enabler_utils.probes.defaults import IMAGE_PROMPTS
from enabler_utils.probes.images import PHOTO, card
from support import trained

NEW_TOKENS = 24
# Its command takes pictures from a data set on the Hub only, so ours are put in that one's place.
_WWB = """
import os
from PIL import Image
from whowhatbench import wwb
pictures = [Image.open(path).convert("RGB") for path in os.environ["PICTURES"].split(os.pathsep)]
wwb.load_prompts = lambda _: {{"prompts": {prompts!r}, "images": pictures, "videos": [None] * len(pictures)}}
wwb.main()
"""


def main(scratch, given):
    export, pictures = trained.runner("optimum", "llava-dinov2").folder, [PHOTO, scratch / "a.png", scratch / "b.png"]
    Image.open(PHOTO).rotate(90, expand=True).save(pictures[1])
    Image.fromarray(card(640, 480).pixels()).save(pictures[2])
    images = [word for picture in pictures for word in ("-p", "images", picture)]
    arguments = ["--steps", "1-3", "--output-dir", scratch, "-p", "max_new_tokens", NEW_TOKENS, *images]
    ours = run_module("enabler_utils", "run", export, *arguments, echo=given.echo, memory=False)
    python = Path(shutil.which(given.wwb_python) or given.wwb_python).absolute()
    wwb = [python, "-c", _WWB.format(prompts=list(IMAGE_PROMPTS)), "--model-type", "visual-text"]
    wwb += ["--gt-data", scratch / "gt.csv", "--max_new_tokens", NEW_TOKENS]
    variables = {"PICTURES": ":".join(map(str, pictures))}
    sides = ["--base-model", export], ["--target-model", export, "--genai"]
    with contextlib.chdir(scratch):  # it writes into the working folder
        theirs = [run(*wwb, *side, memory=False, **variables) for side in sides]
    show("Wall time", ours.seconds, sum(one.seconds for one in theirs), "s")
    show("CPU time", ours.cpu, sum(one.cpu for one in theirs), "s")  # it still means something on a busy machine


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--echo", action="store_true", help="show each line of progress with its time")
    parser.add_argument("--wwb-python", required=True)
    given = parser.parse_args()
    with tempfile.TemporaryDirectory() as temporary:
        main(Path(temporary), given)
