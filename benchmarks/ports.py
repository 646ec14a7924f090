"""Generates the ports of many models into one checkout, builds it once, and takes each through the full suite.

    python -m benchmarks.ports build CHECKOUT BUILD_COMMAND aya_vision glm4v ...
    python -m benchmarks.ports suite BUILD_FOLDER aya_vision glm4v ...

A model is a type of the survey, or else a folder. The ports are left in the checkout, so give it a clone of its own.
Each outcome goes into the key `genai` of the type's row in the survey's folder.
"""

import argparse
import json
import time
from pathlib import Path

from enabler_utils.errors import EnablerError
from enabler_utils.playbook.engine import run
from enabler_utils.playbook.parameters import parse_parameters
from enabler_utils.playbook.plan import Also, Plan, also
from enabler_utils.playbook.session import Session
from enabler_utils.port.build import run_build
from enabler_utils.port.checkout import Checkout
from enabler_utils.port.family import why_not_paged
from enabler_utils.port.port_patch import port_patch
from enabler_utils.port.stubs import unfinished_port


def open_session(model, arguments, **more):
    model_id = model if Path(model).is_dir() else f"example:{model}"
    return Session(parse_parameters({"model_id": model_id, "output_dir": arguments.output_dir, **more}))


def record(session, arguments, outcome, **details):
    model_type = session.original.files.model_type
    path = arguments.folder / f"{model_type}.json"
    row = json.loads(path.read_bytes()) if path.is_file() else {"type": model_type, "passed": [], "failed": None}
    path.write_text(json.dumps(row | {"genai": outcome, "genai_details": details}, indent=1))
    print(f"{model_type}: {outcome} {details or ''}", flush=True)


def first_line(error):
    return str(error).splitlines()[0][:400]


def build(arguments):
    checkout = Checkout.open(arguments.checkout)
    for model in arguments.models:
        session = open_session(model, arguments)
        try:
            files, file = session.export, session.family_file
            port_patch(checkout, files, session.folder, port="full", apply=True, family_file=lambda file=file: file)
            stubs = unfinished_port(checkout, files.model_type, session.folder)
        except EnablerError as error:
            stubs = [first_line(error)]
        if stubs:
            record(session, arguments, f"no port: {stubs[0]}")
    if not (built := run_build(checkout, arguments.command, arguments.output_dir)).passed:
        raise SystemExit(built.problems[0])


def suite(arguments):
    """The export is held against transformers too, where optimum-intel is the reference."""
    for model in arguments.models:
        given = {"genai_build": arguments.build, "probes": "full", "full_suite_on": "model"}
        session, started = open_session(model, arguments, **given), time.monotonic()
        try:
            is_paged = not why_not_paged(session.export)
            with session.bench:
                result = run(Plan(session, also=also(Also.FULL_SUITE, Also.EXPORT, OTHER_BACK_END=is_paged)))
        except EnablerError as error:
            record(session, arguments, first_line(error))
            continue
        judgement = result.judgement
        record(
            session,
            arguments,
            "passed" if judgement.verdict.passes else first_line(judgement.reasons[0]),
            verdict=result.verdict,
            back_ends="both" if is_paged else "SDPA",
            probes=len(result.comparison.probes),
            build=session.candidate.build.identity()["binary_hash"],
            reasons=judgement.reasons,
            warnings=judgement.warnings,
            seconds=round(time.monotonic() - started),
        )


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    actions = parser.add_subparsers(required=True)
    for action, names in ((build, ("checkout", "command")), (suite, ("build",))):
        own = actions.add_parser(action.__name__)
        own.set_defaults(action=action)
        for name in names:
            own.add_argument(name)
        own.add_argument("models", nargs="+")
        own.add_argument("--folder", type=Path, default=Path("build/survey"))
        own.add_argument("--output-dir", type=Path, default=Path("build/survey/outputs"))
    arguments = parser.parse_args()
    arguments.folder.mkdir(parents=True, exist_ok=True)
    arguments.action(arguments)


if __name__ == "__main__":
    main()
