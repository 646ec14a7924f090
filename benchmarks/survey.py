"""Takes each type of survey.yaml from nothing through steps 1 to 3, with no line by hand, and prints a table.

    python -m benchmarks.survey [--until example|export|steps|suite] [TYPE ...]

It calls what the steps' notebooks call, without a kernel. Each row is kept in build/survey, so a survey can be taken in
parts. `--table` prints the rows that are there.
"""

import argparse
import json
import time
from pathlib import Path

import yaml

from enabler_utils import DesignStep, ImageStep, TextStep
from enabler_utils.errors import EnablerError
from enabler_utils.models.layout import layout_of
from enabler_utils.models.registry import genai_families
from enabler_utils.playbook.parameters import parse_parameters

MATRIX = Path(__file__).with_name("survey.yaml")
TYPES = [name.removeprefix("example:") for name in yaml.safe_load(MATRIX.read_bytes())["model_id"]]
STAGES = ("example", "export", "step 1", "step 2", "step 3", "suite")


def stages(model_type, output_dir, row):
    """Yields after each of STAGES, and raises at the first that fails."""
    given = {"model_id": f"example:{model_type}", "output_dir": output_dir, "probe_timeout": 120}
    design = DesignStep(parameters := parse_parameters(given))
    yield
    design.export()
    layout = layout_of(design.session.export.folder)
    row["exporter"] = "optimum-intel" if not layout else "ours" if layout.paged_attention else "ours, SDPA only"
    yield
    design.design(design.analyse())
    row["relabelled"] = [text for name, text in design.findings["Design"].facts.items() if "Relabelled" in name]
    design.finish()
    yield
    text = TextStep(parameters)
    text.scaffold(), text.build(), text.provenance(), text.compare(text.probes()), text.finish()
    yield
    for chosen in (parameters, parse_parameters(given | {"probes": "full", "full_suite_on": "model"})):
        image = ImageStep(chosen)
        probes = image.probes()
        image.audit_tokens(), image.compare_export(probes), image.compare_port(probes), image.run_full_suite()
        image.finish()
        yield


def survey(model_type, until, folder):
    row, started = {"type": model_type, "passed": [], "failed": None, "reason": ""}, time.monotonic()
    running = stages(model_type, folder / "outputs", row)
    for stage in STAGES[: STAGES.index(until) + 1]:
        try:
            next(running)
        except Exception as error:  # one that is not ours is a fault of ours, and a row all the same
            kind = "" if isinstance(error, EnablerError) else f"{type(error).__name__}: "
            row |= {"failed": stage, "reason": f"{kind}{error}"}
            break
        row["passed"].append(stage)
    return row | {"seconds": round(time.monotonic() - started)}


def table(rows):
    """The types by how far they got."""
    groups = {}
    for name in TYPES:
        row = rows.get(name, {"passed": [], "failed": None})
        passed = f"Passes {row['passed'][-1]}; no more was run" if row["passed"] else "Not run"
        groups.setdefault(f"Fails at {row['failed']}" if row["failed"] else passed, []).append(f"`{name}`")
    lines = [f"| {outcome} | {len(names)} | {', '.join(names)} |" for outcome, names in sorted(groups.items())]
    through = [name for name, row in rows.items() if "step 3" in row["passed"] and name not in genai_families()]
    exported = sum("export" in row["passed"] for row in rows.values())
    total = f"{len(rows)} of {len(TYPES)} run, {exported} exported, {len(through)} that GenAI lacks through step 3."
    return "\n".join(["| Outcome | Count | Types |", "|---|--:|---|", *lines, "", total])


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("types", nargs="*", default=TYPES)
    parser.add_argument("--until", choices=("example", "export", "steps", "suite"), default="steps")
    parser.add_argument("--folder", type=Path, default=Path("build/survey"))
    parser.add_argument("--table", action="store_true")
    arguments = parser.parse_args()
    arguments.folder.mkdir(parents=True, exist_ok=True)
    for model_type in () if arguments.table else arguments.types:
        row = survey(model_type, arguments.until.replace("steps", "step 3"), arguments.folder)
        (arguments.folder / f"{model_type}.json").write_text(json.dumps(row, indent=1))
        outcome = f"fails at {row['failed']}: {row['reason'][:400]}" if row["failed"] else f"passes {row['passed'][-1]}"
        print(f"{model_type} ({row['seconds']} s) {outcome}", flush=True)
    if arguments.table or arguments.types == TYPES:
        print(table({path.stem: json.loads(path.read_bytes()) for path in arguments.folder.glob("*.json")}))


if __name__ == "__main__":
    main()
