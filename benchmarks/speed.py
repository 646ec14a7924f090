"""Speed and memory, as ratios within one run. Run it on an idle machine.

python -m benchmarks.speed playbook|compare|taps|scaling
"""

import argparse
import json
import statistics
import sys
import tempfile
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))  # the tiny checkpoints are the tests' own

from benchmarks.measure import measuring, run_module, show
from PIL import Image

from enabler_utils.core.storage import cache_dir
from enabler_utils.models.source import resolve_model
from enabler_utils.playbook.parameters import parse_parameters
from enabler_utils.playbook.session import Session
from enabler_utils.probes.images import PHOTO, card
from enabler_utils.probes.probe import Probe
from enabler_utils.runners.bench import Bench
from enabler_utils.runners.runner import Runner
from support import tiny

SMOLVLM = "HuggingFaceTB/SmolVLM-256M-Instruct"
GB = 1e9


def enabler(*arguments):
    return run_module("enabler_utils", *arguments)


def playbook(scratch):
    """Steps 2 and 3 on SmolVLM: cold, and again after an edit to the candidate."""
    family = scratch / "family" / "mine.py"
    enabler("new-family", SMOLVLM, family)
    arguments = ["run", SMOLVLM, "--output-dir", scratch, "-p", "family_file", family, "--steps"]
    first, cold = enabler(*arguments, "1"), enabler(*arguments, "2-3")
    folders = [resolve_model(SMOLVLM).folder, *scratch.glob("*/*/export-fp32")]
    show("Steps 2 and 3, cold", cold.seconds, run_module("benchmarks.plain_script", *folders).seconds, "s")
    show("Peak memory", cold.peak / GB, cold.largest / GB, "GB")
    family.write_text(family.read_text(encoding="utf-8") + "# edited\n", encoding="utf-8")
    again = enabler(*arguments, "2-3")
    if any(word in again.log for word in ("optimum:", "transformers:", "Exporting")):
        sys.exit(f"More than the candidate ran again:\n{again.log}")
    alone = run_module("benchmarks.plain_script", *folders, "--candidate-only")
    show("Rerun after the candidate changed", again.seconds, alone.seconds, "s")
    newest = sorted(scratch.glob("*/*/traces/prototype-*/trace.json"), key=lambda path: path.stat().st_mtime)[-6:]
    inside = [json.loads(path.read_bytes())["info"] for path in newest]
    show("  against its worker's own time", again.seconds, sum(i["seconds"] + i["load_seconds"] for i in inside), "s")
    rest = enabler(*arguments, "4-5")
    for name, run in {"Step 1": first, "Steps 2 and 3": cold, "Steps 4 and 5": rest}.items():
        print(f"{name}: {run.seconds:.0f} s, peak {run.peak / GB:.1f} GB")
    print(f"Largest report: {_largest_report(scratch):.1f} MB")


def compare(scratch):
    """`enabler compare` on a tiny export, so that the cold run includes no export."""
    arguments = ["compare", tiny.export("llava"), "--image", PHOTO, "--output-dir", scratch]
    cold = enabler(*arguments)
    show(
        "compare, nothing changed", statistics.median(enabler(*arguments).seconds for _ in range(3)), cold.seconds, "s"
    )


def _large_random_export():
    """The tiny LLaVA with a language model of 0.37B parameters."""
    checkpoint = cache_dir() / "benchmarks" / "llava-370m"
    if not (checkpoint / "model.safetensors").exists():
        from transformers import AutoConfig, AutoModelForImageTextToText, AutoProcessor

        config = AutoConfig.from_pretrained(tiny.checkpoint("llava"))
        sizes = {"hidden_size": 1024, "intermediate_size": 2816, "num_hidden_layers": 24, "vocab_size": 32064}
        heads = {"num_attention_heads": 16, "num_key_value_heads": 16, "head_dim": 64, "initializer_range": 0.02}
        config.text_config.update(sizes | heads)
        AutoProcessor.from_pretrained(tiny.checkpoint("llava")).save_pretrained(checkpoint)
        AutoModelForImageTextToText.from_config(config).save_pretrained(checkpoint)
    return Session(
        parse_parameters({"model_id": checkpoint, "output_dir": checkpoint.parent / "outputs"})
    ).export.folder


def taps(scratch):
    """From starting the worker to a stored trace, for a prompt of about 400 tokens and 32 new ones."""
    export, runs = _large_random_export(), {True: [], False: []}
    probe = Probe.ask("taps", card(640, 480), "Describe it. " * 40, max_new_tokens=32)
    for repeat in range(6):
        for tapped in sorted(runs, reverse=bool(repeat % 2)):  # neither always runs first
            with measuring() as measured, Bench(scratch / str(repeat), progress=lambda _: None) as bench:
                trace = bench.trace(Runner("genai", export, taps=tapped), probe)
            if trace.failure or trace.info["tapped"] != tapped:
                sys.exit(f"GenAI did not run as asked: {trace.failure or trace.info}")
            runs[tapped].append(measured)
    show("Tapped GenAI, time", *(statistics.median(m.seconds for m in runs[tapped]) for tapped in runs), "s")
    show("Tapped GenAI, memory", *(statistics.median(m.peak / GB for m in runs[tapped]) for tapped in runs), "GB")


def _largest_report(folder):
    return max(path.stat().st_size for path in folder.glob("*/*/*.html")) / 1e6


def scaling(scratch):
    """Steps 1 to 3 on a tiny export, with ten times the probes, new tokens or pixels."""
    Image.open(PHOTO).resize((2000, 1500)).save(usual := scratch / "usual.jpg")
    Image.open(PHOTO).resize((6324, 4743)).save(large := scratch / "large.jpg")
    cases = {
        "usual": [],
        "probes": ["-p", "image_prompts", json.dumps([f"Question {number}" for number in range(30)])],
        "new tokens": ["-p", "max_new_tokens", 240],
        "pixels": [],
    }
    results = {}
    for name, changes in cases.items():
        image, folder = large if name == "pixels" else usual, scratch / name
        run = enabler(
            "run", tiny.export("idefics3"), "--steps", "1-3", "--output-dir", folder, "-p", "images", image, *changes
        )
        work = sum(json.loads(path.read_bytes())["info"]["seconds"] for path in folder.rglob("trace.json"))
        results[name] = (run.seconds, work, run.peak)
        time, work, memory = (ours / base for ours, base in zip(results[name], results["usual"], strict=True))
        print(
            f"{name}: time {time:.2f}x, the runners' own work {work:.2f}x, memory {memory:.2f}x, "
            f"largest report {_largest_report(folder):.1f} MB"
        )


if __name__ == "__main__":
    benchmarks = {function.__name__: function for function in (playbook, compare, taps, scaling)}
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("names", nargs="+", choices=benchmarks)
    for name in parser.parse_args().names:
        with tempfile.TemporaryDirectory() as temporary:
            benchmarks[name](Path(temporary))
