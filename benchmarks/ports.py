"""Generates the port of each model into one checkout, builds it once, and compares each with its reference.

python -m benchmarks.ports CHECKOUT BUILD_COMMAND BUILD_FOLDER example:aya_vision example:glm4v ... [--probes default]

The ports are left in the checkout, so give it a clone of its own.
"""

import argparse
from pathlib import Path

from enabler_utils import compare
from enabler_utils.errors import EnablerError
from enabler_utils.playbook.parameters import parse_parameters
from enabler_utils.playbook.session import Session
from enabler_utils.port.back_ends import why_not_paged
from enabler_utils.port.build import run_build
from enabler_utils.port.checkout import Checkout
from enabler_utils.port.port_patch import port_patch
from enabler_utils.port.stubs import unfinished_port
from enabler_utils.probes.images import PHOTO


def add_port(checkout: Checkout, model: str, output: Path) -> str:
    """The back ends that it allows."""
    session = Session(parse_parameters({"model_id": model, "output_dir": output}))
    files = session.export
    port_patch(checkout, files, session.folder, port="full", apply=True, family_file=lambda: session.family_file)
    if stubs := unfinished_port(checkout, files.model_type, session.folder):
        raise EnablerError(stubs[0])
    return "SDPA" if why_not_paged(files) else "both"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    for name in ("checkout", "command", "build"):
        parser.add_argument(name)
    parser.add_argument("models", nargs="+")
    parser.add_argument("--probes", default="full")
    parser.add_argument("--output-dir", type=Path, default=Path("outputs/ports"))
    given = parser.parse_args()
    checkout, back_ends = Checkout.open(given.checkout), {}
    print("| Model | Back ends | In GenAI |\n|---|---|---|")
    for model in given.models:
        try:
            back_ends[model] = add_port(checkout, model, given.output_dir)
        except EnablerError as error:
            print(f"| {model} | | no port: {str(error).splitlines()[0]} |", flush=True)
    if not (build := run_build(checkout, given.command, given.output_dir)).passed:
        raise SystemExit(build.problems[0])
    options = {"genai_build": given.build, "output_dir": given.output_dir, "probes": given.probes, "max_new_tokens": 4}
    for model, allowed in back_ends.items():
        try:
            found = str(compare(model, images=[PHOTO], both_back_ends=allowed == "both", **options))
        except EnablerError as error:
            found = str(error)
        print(f"| {model} | {allowed} | {found.splitlines()[0]} |", flush=True)


if __name__ == "__main__":
    main()
