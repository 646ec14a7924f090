"""Takes each type of survey.yaml from nothing through steps 1 to 3, with no line by hand, and prints a table.

    python -m benchmarks.survey [--until example|export|steps|suite] [TYPE ...]

It calls what the steps' notebooks call, without a kernel. Each row is kept in build/survey, so a survey can be taken in
parts. `--table` prints the rows that are there.
"""

import argparse
import json
import re
import subprocess
import textwrap
import time
from collections import defaultdict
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
BUILT = "passed"  # a row's `genai`, if its port passed in a GenAI build. Any other text is the reason why it did not
MARKS = {"optimum-intel": "°", "ours, SDPA only": "†"}
LEGEND = (
    "° Exported by optimum-intel. All others are exported and proven by our exporter. † The port must require SDPA."
)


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
    return row | {"seconds": round(time.monotonic() - started), "commit": commit()}


def commit():
    command = ["git", "-C", MATRIX.parent, "describe", "--always", "--dirty", "--exclude=*"]
    return subprocess.run(command, capture_output=True, text=True, check=False).stdout.strip()


def merged(old, new):
    """A shorter run that only confirms a row leaves its further results."""
    reached = len(old.get("passed", ())) + bool(old.get("failed"))
    return old if not new["failed"] and len(new["passed"]) < reached else old | new


def outcome(row):
    if row["failed"]:
        return f"Fails at {row['failed']}"
    if row.get("genai") == BUILT:
        return "Passes step 3, and the full suite in a GenAI build"
    return f"Passes {row['passed'][-1]}" + "; no more was run" * (row["passed"] != list(STAGES))


def in_a_line(reason):
    """Without what the table's other columns say, and without the folders of the machine that ran it."""
    line = re.sub(r"(?<!\S)/\S+/", "", reason.strip().partition("\n")[0])
    line = re.sub(
        r"^(Step \d \(.*?\) [a-z ]+\. |It is not exported, since )| on \w+-\d(, \w+-\d)*|(\w+-\d(, |: ))+", "", line
    )
    return textwrap.shorten(line, 170).replace("|", "\\|")


def table(rows):
    """The totals, the types by how far they got, and the reason for each failure."""
    rows = {name: rows[name] for name in TYPES if name in rows}
    lacking = {name: row for name, row in rows.items() if name not in genai_families()}
    lines = [f"| Of {len(TYPES)} types | Passed | Of them, those that GenAI lacks |", "|---|--:|--:|"]
    for title, stage in {
        "Exported": "export",
        "Steps 1 to 3": "step 3",
        "The full suite on the prototype": "suite",
    }.items():
        counts = (sum(stage in row["passed"] for row in some.values()) for some in (rows, lacking))
        if any(stage in (*row["passed"], row["failed"]) for row in rows.values()):
            lines.append("| {} | {} | {} |".format(title, *counts))
    built = sum(row.get("genai") == BUILT for row in rows.values())
    lines += [
        f"| The full suite in a GenAI build | {built} | {built} |",
        "",
        "| Outcome | Count | Types |",
        "|---|--:|---|",
    ]

    groups, reasons = defaultdict(list), defaultdict(list)
    for name, row in sorted(rows.items(), key=lambda item: (-len(item[1]["passed"]), bool(item[1]["failed"]))):
        groups[outcome(row)].append(f"`{name}`" + MARKS.get(row.get("exporter"), ""))
        if row["failed"]:
            reasons[row["failed"], in_a_line(row["reason"].replace(f"{name!r} is", "It is"))].append(f"`{name}`")
        if row.get("genai", BUILT) != BUILT:
            reasons["GenAI", in_a_line(row["genai"])].append(f"`{name}`")
    groups["Not run"] = [f"`{name}`" for name in TYPES if name not in rows]
    lines += [f"| {title} | {len(names)} | {', '.join(names)} |" for title, names in groups.items() if names]
    lines += ["", LEGEND, "", "| Types | Fail at | Reason |", "|---|---|---|"]
    lines += [f"| {', '.join(names)} | {stage} | {reason} |" for (stage, reason), names in reasons.items()]
    return "\n".join(lines)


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
        path = arguments.folder / f"{model_type}.json"
        path.write_text(json.dumps(merged(json.loads(path.read_bytes()) if path.exists() else {}, row), indent=1))
        print(f"{model_type} ({row['seconds']} s) {outcome(row)}. {row['reason'][:500]}", flush=True)
    if arguments.table or arguments.types == TYPES:
        print(table({path.stem: json.loads(path.read_bytes()) for path in arguments.folder.glob("*.json")}))


if __name__ == "__main__":
    main()
