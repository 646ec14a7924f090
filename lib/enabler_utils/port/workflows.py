"""The jobs of GenAI's CI: pinning libraries for one model, and finding tests that no job would run."""

import ast
import re
from collections.abc import Iterator

import yaml

from enabler_utils.errors import BadInput
from enabler_utils.port.checkout import missing_anchor
from enabler_utils.port.optimum_pin import has_family, pin_in
from enabler_utils.port.patch import Draft
from enabler_utils.port.suite_entry import SuiteEntry, keyword
from enabler_utils.port.suite_file import SUITE, listed_ids

WORKFLOWS = {
    system: f".github/workflows/test_matrices/{system}/wheel_tests.yml" for system in ("linux", "manylinux", "windows")
}
REQUIREMENTS = "tests/python_tests/requirements.txt"

_PIN = re.compile(r"(?<![\w-])transformers(?:\[[\w,-]+\])?==(\d+(?:\.\d+)*)")
_JOB = re.compile(r"^- name:.*\n(?:\n*[ \t].*\n)*", re.MULTILINE)


def shared_pin(draft: Draft) -> str:
    if not (pin := _PIN.search(re.sub(r"#.*", "", draft[REQUIREMENTS]))):
        raise missing_anchor(REQUIREMENTS, "a `transformers==VERSION` line")
    return pin[1]


def add_pinned_jobs(draft: Draft, entry: SuiteEntry, family_name: str, version: str, optimum: str | None) -> None:
    """Give the model one job of its own on each system. The shared pins stay as they are."""
    installs = f"    python -m pip install {optimum}\n" if optimum else ""
    for path in WORKFLOWS.values():
        text = draft[path].removesuffix("\n") + "\n"
        jobs = [job for job in _JOB.finditer(text) if SUITE in job[0]]
        if not jobs:
            raise missing_anchor(path, f"a `- name:` job that runs {SUITE}")
        heading = f"- name: VLM ({family_name})\n"
        selection = f'-k "{keyword(entry.model_id)}"'
        if own := next((job[0] for job in jobs if job[0].startswith(heading)), None):
            renewed = own.replace(f'-k "{keyword(entry.hub_id)}"', selection)
            if "optimum-intel" not in own:
                renewed = renewed.replace("  cmd: |-\n", f"  cmd: |-\n{installs}", 1)
            draft[path] = draft[path].replace(own, renewed)
            continue
        cache = re.search(r" --override-ini \S+", jobs[-1][0])
        job = (
            f"\n{heading}"
            "  cmd: |-\n"
            f"{installs}"
            f"    python -m pip install transformers=={version}\n"
            f"    python -m pytest -s -v {SUITE}{cache[0] if cache else ''} {selection}\n"
            "  timeout: 60\n"
            "  components:\n"
            "    - visual_language\n"
        )
        draft[path] = text[: jobs[-1].end()] + job + text[jobs[-1].end() :]


def silent_skips(draft: Draft, entry: SuiteEntry) -> Iterator[str]:
    """A skipped test is green, so say on which systems no job would really run this model."""
    for system, path in WORKFLOWS.items():
        jobs = set(_pins_selecting(draft, path, entry.model_id))
        versions = {version for version, _ in jobs}
        fitting = [pin for v, pin in jobs if v in entry.window and entry.model_id in listed_ids(draft[SUITE], v)]
        if not fitting:
            found = f"jobs with transformers {', '.join(sorted(versions))}" if versions else "no job"
            yield (
                f"On {system}, the tests of {entry.model_id} would be skipped silently. They are selected by {found}, "
                f"but need one with transformers{entry.window} under which MODEL_IDS lists the model. Edit {path}."
            )
        elif all(pin and has_family(pin, entry.model_type) is False for pin in fitting):
            yield (
                f"On {system}, the tests of {entry.model_id} would be skipped silently. Their jobs install "
                f"optimum-intel {', '.join(sorted(map(str, set(fitting))))}, which cannot export {entry.model_type}. "
                f"In {path}, install a release or a public commit that can."
            )


def _pins_selecting(draft: Draft, path: str, model_id: str) -> Iterator[tuple[str, str | None]]:
    """The transformers and the optimum-intel of each pytest command that selects the model's plain, unmarked test."""
    try:
        jobs = yaml.safe_load(draft[path])
    except yaml.YAMLError as error:
        raise BadInput(f"{path} in the checkout is not valid YAML ({error}). Repair it first.") from error
    if not isinstance(jobs, list):
        raise missing_anchor(path, "a list of jobs")
    for job in jobs:
        version, optimum = shared_pin(draft), pin_in(draft[REQUIREMENTS])
        for line in str(job.get("cmd", "") if isinstance(job, dict) else "").splitlines():
            if "pip install" in line:
                version = pin[1] if (pin := _PIN.search(line)) else version
                optimum = pin_in(line) or optimum
            _, pytest, arguments = line.partition("pytest ")
            test = f"test_vlm_pipeline[{model_id}]"
            if pytest and SUITE in arguments and _selects(arguments, "-k", test) and _selects(arguments, "-m", ""):
                yield version, optimum


def _selects(arguments: str, option: str, names: str) -> bool:
    """Whether the expression of a pytest option, if it is given, holds for a test with these names."""
    if not (given := re.search(rf"""(?:^|\s){option}\s+(?:"([^"]*)"|'([^']*)'|(\S+))""", arguments)):
        return True

    def truth(word: re.Match[str]) -> str:
        return word[0] if word[0] in ("and", "or", "not") else str(word[0].lower() in names.lower())

    def holds(node: ast.expr) -> bool:
        match node:
            case ast.BoolOp(op=operation, values=operands):
                return (all if isinstance(operation, ast.And) else any)(map(holds, operands))
            case ast.UnaryOp(operand=operand):
                return not holds(operand)
        return isinstance(node, ast.Constant) and node.value is True

    try:
        return holds(ast.parse(re.sub(r"[^\s()]+", truth, "".join(given.groups(""))).strip(), mode="eval").body)
    except SyntaxError:
        return False
