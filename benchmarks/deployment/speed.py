"""`enabler evaluate` beside who-what-benchmark on the same model and samples, and its memory as the dataset grows.

python -m benchmarks.deployment.speed time FOLDER FIRST_EXPORT SECOND_EXPORT [--samples 8] [--wwb-path DIR]
python -m benchmarks.deployment.speed memory

The exports are of FOLDER/smolvlm, as `benchmarks.deployment.remedy` leaves them. `time` needs whowhatbench.
"""

import argparse
import json
import os
import resource
import subprocess
import sys
import tempfile
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[2] / "tests"))

from benchmarks.deployment.material import PROMPTS, one_tile_smolvlm, pictures, write_dataset
from benchmarks.measure import measuring, show
from PIL import Image

from enabler_utils.core.jobs.forking import SERVERS_VARIABLE
from enabler_utils.probes.images import card
from support import tiny

TOKENS = 16


def _run(*command, path=""):
    """Its CPU seconds, its peak memory and what it printed. Without fork servers, every process is a child."""
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    with measuring() as measured:
        search = os.pathsep.join(filter(None, [path, os.environ.get("PYTHONPATH")]))
        environment = os.environ | {SERVERS_VARIABLE: "off", "PYTHONPATH": search}
        done = subprocess.run(
            [sys.executable, "-m", *map(str, command)], capture_output=True, text=True, env=environment
        )
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    if "Traceback" in done.stderr or done.returncode == 2:
        sys.exit(done.stderr[-3000:])
    return sum(after[:2]) - sum(before[:2]), measured.peak, done


def _evaluate(model, export, dataset, out, *more):
    options = ["--dataset", dataset, "--candidate-model", export, "--output-dir", out, "--json", *more]
    seconds, peak, done = _run("enabler_utils", "evaluate", model, *options, "-p", "max_new_tokens", TOKENS)
    if (found := json.loads(done.stdout))["kl_divergence"] is None:
        sys.exit(found["blocker"])
    return seconds, peak, found


def compare_time(options, work):
    model = one_tile_smolvlm(options.folder)
    # Each picture once: our runners keep the last one encoded, and its runners do not.
    dataset = write_dataset(work / "d.jsonl", [(picture, PROMPTS[0]) for picture in pictures()[: options.samples]])
    for name, export in zip(("first", "further"), options.exports, strict=True):
        ours, _, found = _evaluate(model, export, dataset, work / "out")
        arguments = (model, export, dataset, work / "truth.csv", TOKENS)
        theirs, _, done = _run("benchmarks.deployment.wwb_run", *arguments, path=options.wwb_path)
        show(f"CPU time for the {name} candidate", ours, theirs, "s")
        print(
            f"  semantic score {found['semantic_score']:.3f}, against its similarity {done.stderr.split()[-1]}",
            flush=True,
        )


def compare_memory(_, work):
    """With GenAI on both sides, since the gigabyte of PyTorch would hide any growth."""
    paths, peaks, export = [work / f"{number}.bmp" for number in range(200)], [], tiny.export("llava")
    for number, path in enumerate(paths):
        Image.fromarray(card(400, 300, number).pixels()).save(path)
    for count in (20, 200):
        dataset = write_dataset(work / "d.jsonl", [(path, PROMPTS[0]) for path in paths[:count]])
        sides = ["-p", "reference", "genai-sdpa", "--candidate", "genai", "-p", "min_semantic_score", 0]
        peaks.append(_evaluate(export, export, dataset, work / f"out-{count}", *sides)[1])
    show("Peak memory of all processes, 200 samples against 20", peaks[1] / 1e6, peaks[0] / 1e6, "MB")


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    commands = parser.add_subparsers(required=True)
    timing = commands.add_parser("time")
    timing.add_argument("folder", type=Path)
    timing.add_argument("exports", type=Path, nargs=2)
    timing.add_argument("--samples", type=int, default=8)
    timing.add_argument("--wwb-path", default="", help="where whowhatbench and its own dependencies lie")
    timing.set_defaults(run=compare_time)
    commands.add_parser("memory").set_defaults(run=compare_memory)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as work:
        options.run(options, Path(work))


if __name__ == "__main__":
    main()
