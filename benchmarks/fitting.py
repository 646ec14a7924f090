"""Does `enabler new-family` write a file that passes the full suite with no edit, and how long does it take?

python -m benchmarks.fitting [NAME]... [--varied]
"""

import argparse
import os
import sys
import tempfile
import time
from pathlib import Path

from enabler_utils.playbook.engine import run
from enabler_utils.playbook.plan import Also, Plan, also

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))

from enabler_utils.models.source import resolve_model
from enabler_utils.playbook.new_family import write_new_family
from enabler_utils.playbook.parameters import parse_parameters
from enabler_utils.playbook.session import Session
from enabler_utils.verdict.checks import gravest
from support import tiny

_COLOURS = {"image_mean": [0.3, 0.45, 0.6], "image_std": [0.2, 0.35, 0.25]}
# Each family's other geometry and constants, for --varied.
VARIED = {
    "llava": {"side": 84, "size": {"shortest_edge": 97}, "resample": 2, **_COLOURS},
    "llava_next": {"side": 42, "resample": 1, **_COLOURS},
    "gemma3": {"resample": 3, "rescale_factor": 1 / 256, **_COLOURS},
    "qwen2_vl": {"min_pixels": 84 * 84, "max_pixels": 28 * 28 * 90, "resample": 2, **_COLOURS},
    "qwen2_5_vl": {"min_pixels": 28 * 28, "max_pixels": 28 * 28 * 200},
    "idefics3": {"size": {"longest_edge": 151}, "resample": 2, **_COLOURS},
    "smolvlm": {"do_image_splitting": False, "do_normalize": False},
    "mistral3": {"size": {"longest_edge": 150}, "resample": 2, **_COLOURS},
    "got_ocr2": {"resample": 2, **_COLOURS},
    "llama4": {"side": 84, "max_patches": 6, "resample": 3, **_COLOURS},
}


def row(name: str, options: dict, folder: Path) -> str:
    checkpoint, file = tiny.checkpoint(name, **options), folder / f"{name}.py"
    started = time.perf_counter()
    findings = write_new_family(parse_parameters({"model_id": str(checkpoint)}), resolve_model(str(checkpoint)), file)
    seconds = time.perf_counter() - started

    chosen = {"model_id": str(checkpoint), "family_file": file, "output_dir": folder, "max_new_tokens": 4}
    chosen |= {"probes": "full", "full_suite_on": "model"}
    session = Session(parse_parameters(chosen))
    try:
        result = run(Plan(session, also=also(Also.FULL_SUITE, Also.EXPORT)))
        comparisons = [one for one in result.judgement.comparisons if one.candidate == session.candidate]
        sweep, left_out = result.sweep, result.judgement.remarks
    finally:
        session.bench.close()
    failed = [one for found in comparisons for one in found.probes if one.verdict in ("diverged", "blocked")]
    for text in (*findings.unexplained, *left_out, *([] if sweep.verdict.passes else [sweep.summary])):
        print(f"  {name}: {text}", file=sys.stderr)
    for one in failed:
        print(f"  {name} {one.probe.name}: {one.blocker or one.first_divergence.summary}", file=sys.stderr)
    verdict = gravest(found.verdict for found in comparisons)
    count = sum(len(found.probes) for found in comparisons)
    moved = sum(len(one.probes) for one in comparisons if one.reference != session.reference)
    return f"| `{name}` | {seconds:.0f} s | {verdict} | {len(failed)} of {count} | {moved} | {sweep.verdict} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=list(VARIED))
    parser.add_argument("--varied", action="store_true", help="other geometries and constants")
    arguments = parser.parse_args()
    os.environ.setdefault("OPENVINO_TELEMETRY_OPTOUT", "1")
    print("| Family | `new-family` | Full suite | Failed probes | Held against transformers | Size sweep |")
    print("|---|--:|---|--:|--:|---|")
    with tempfile.TemporaryDirectory() as folder:
        for name in arguments.names:
            options = VARIED[name] if arguments.varied else {}
            print(row(name, options, Path(folder)), flush=True)


if __name__ == "__main__":
    main()
