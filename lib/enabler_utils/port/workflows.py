"""The jobs of GenAI's CI: the libraries that they pin, and tests that no job would run. Nothing is downloaded."""

import json
import re
from collections.abc import Iterator
from importlib.metadata import distribution

import yaml
from packaging.version import Version

from enabler_utils.errors import BadInput
from enabler_utils.models.support import optimum_families
from enabler_utils.port.checkout import missing_anchor
from enabler_utils.port.patch import Draft
from enabler_utils.port.suite_entry import SuiteEntry, keyword
from enabler_utils.port.suite_file import SUITE, listed_ids

WORKFLOWS = {
    system: f".github/workflows/test_matrices/{system}/wheel_tests.yml" for system in ("linux", "manylinux", "windows")
}
REQUIREMENTS = "tests/python_tests/requirements.txt"

_PIN = re.compile(r"(?<![\w-])transformers(?:\[[\w,-]+\])?==(\d+(?:\.\d+)*)")
_JOB = re.compile(r"^- name:.*\n(?:\n*[ \t].*\n)*", re.MULTILINE)
_OPTIMUM_PIN = re.compile(
    r"optimum[-_]intel(?:\[[\w,-]+\])?==(?P<release>\d+(?:\.\d+)*)(?![\w.])|optimum-intel(?:\.git)?@(?P<ref>[\w./-]+)"
)
_PUBLIC_REPOSITORY = re.compile(r"https://github\.com/[\w.-]+/optimum-intel(\.git)?")
# Both tables are read from MODEL_TYPE_TO_CLS_MAPPING in the history of optimum-intel.
_ADDED_BY_RELEASE = {
    "1.22.0": "llava llava_next minicpmv llava-qwen2 phi3_v internvl_chat qwen2_vl",
    "1.23.0": "llava_next_video maira2 qwen2_5_vl got_ocr2 gemma3 idefics3 smolvlm phi4mm phi4_multimodal llama4",
    "1.26.0": "minicpmo",
    "2.0.0": "gemma4 qwen3_vl qwen3_5 qwen3_5_moe videochat_flash_qwen",
    "2.1.0": "gemma3n gemma4_unified qwen3_omni_moe",
    "2.2.0": "deepseek_ocr2 mistral3 muse_glimmer",
    "2.4.0": "lfm3_vl lfm3_omni minicpmv4_7 minicpm_ocr",
}
_SAME_FAMILIES_AS = {"140e49a68718ab0025a3b5f02864b9ca9f009558": "2.0.0"}  # the commit that GenAI 2026.4 pins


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

    try:  # only truth values, their operators and brackets are left
        return bool(eval(re.sub(r"[^\s()]+", truth, "".join(given.groups("")))))
    except (SyntaxError, TypeError):
        return False


def pin_in(text: str) -> str | None:
    """The release, commit or branch of optimum-intel that a requirements file or a pip command names."""
    found = _OPTIMUM_PIN.search(re.sub(r"(?m)(^|\s)#.*", "", text))
    return found["release"] or found["ref"] if found else None


def has_family(pin: str, model_type: str) -> bool | None:
    """None where that is not known."""
    if pin == pin_in(installed_requirement() or ""):
        return model_type in optimum_families()
    release = _SAME_FAMILIES_AS.get(pin, pin).removeprefix("v")
    if not re.fullmatch(r"\d+(\.\d+)+", release):
        return None
    if any(
        Version(since) <= Version(release) and model_type in new.split() for since, new in _ADDED_BY_RELEASE.items()
    ):
        return True
    return False if Version(release) <= max(map(Version, _ADDED_BY_RELEASE)) else None


def installed_requirement() -> str | None:
    """What makes pip install the optimum-intel that is used here. None for one from a local or private source."""
    installed = distribution("optimum-intel")
    origin = json.loads(installed.read_text("direct_url.json") or "{}")
    if not origin:
        return None if Version(installed.version).is_devrelease else f"optimum-intel=={installed.version}"
    commit = origin.get("vcs_info", {}).get("commit_id")
    return f"git+{origin['url']}@{commit}" if commit and _PUBLIC_REPOSITORY.fullmatch(origin["url"]) else None
