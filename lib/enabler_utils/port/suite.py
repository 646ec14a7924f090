"""The patch that adds a model to GenAI's tests, CI and docs. Those tests are run, or else put on record."""

import re
import sys
from collections.abc import Iterable
from dataclasses import dataclass, replace
from pathlib import Path

from enabler_utils.core.store.edits import write_editable
from enabler_utils.models.support import optimum_families
from enabler_utils.port.checkout import Checkout
from enabler_utils.port.family import CppFamily, family_for, is_upstream
from enabler_utils.port.listings import LISTINGS, MODELS_TABLE, add_listings, script_string
from enabler_utils.port.outcome import Outcome
from enabler_utils.port.patch import Draft, Patch
from enabler_utils.port.pytest_run import PytestRun, run_counted, shell_text
from enabler_utils.port.stubs import sources_of, unfinished_port
from enabler_utils.port.suite_entry import SuiteEntry, keyword
from enabler_utils.port.suite_file import (
    SUITE,
    add_model,
    joins_npu_tests,
    listed_ids,
    skip_where_optimum_lacks,
    trust_own_code,
)
from enabler_utils.port.workflows import (
    REQUIREMENTS,
    WORKFLOWS,
    add_pinned_jobs,
    has_family,
    installed_requirement,
    pin_in,
    shared_pin,
    silent_skips,
)
from enabler_utils.runners.genai_build import GenAIBuild

_MISSING_MODULE = re.compile(r"(?:ModuleNotFoundError: |: )No module named '?(\w+)")


def suite_patch(checkout: Checkout, entry: SuiteEntry, folder: Path, *, apply: bool = False) -> Patch:
    """Write `folder/genai-tests.patch`. It shares no file with the port's patch, so either can be applied first."""
    draft, target = Draft(checkout), folder / "genai-tests.patch"
    if stubs := unfinished_port(checkout, entry.model_type, folder):
        write_editable(target, None)
        return _withheld(checkout, entry, stubs)
    family = family_for(checkout, entry.model_type)
    if not is_upstream(checkout, entry.model_type):
        if sources := "".join(sources_of(checkout, family, folder).values()):
            entry = replace(entry, port_has_video=bool(re.search(r"\bmodel\.video\b|\bencode_videos?\(", sources)))
        add_listings(draft, entry, family)
    elif not entry.hosted_id:
        note = f"GenAI already has {entry.model_type!r}, so its tests and docs are left alone."
        return Patch(state="unneeded", notes=(note,))
    problems = _add_tests(draft, entry, family)
    concerned = [SUITE, *LISTINGS, *WORKFLOWS.values()]
    return draft.finish(target, concerned, apply=apply, problems=problems)


def _withheld(checkout: Checkout, entry: SuiteEntry, stubs: list[str]) -> Patch:
    """No patch, since it would call a family supported whose port is a stub."""
    stub = f"the port is still a stub: {stubs[0]}" + (f", and {len(stubs) - 1} more" if stubs[1:] else "")
    note = f"GenAI's tests and its list of supported models gain no entry, since {stub}. Finish it, then run this step."
    added = "\n".join(line for _, line in checkout.change(MODELS_TABLE, checkout.branch_point()).added_lines())
    problem = f"{MODELS_TABLE} lists {entry.architecture} as supported, but {stub}. Finish it, or remove the row."
    is_listed = script_string(entry.architecture) in added
    return Patch(state="withheld", notes=(note,), problems=(problem,) if is_listed else ())


def _add_tests(draft: Draft, entry: SuiteEntry, family: CppFamily) -> list[str]:
    if not entry.model_id:
        draft.notes.append(
            "GenAI's suite downloads its models, and this one has no Hub id, so the suite and the workflows gain "
            "no entry. Have the twin hosted, then set tiny_model_id."
        )
        return []
    if entry.is_own_export or entry.model_type not in optimum_families():
        draft.notes.append(
            f"GenAI's suite exports its models with optimum-intel, which lacks this export of {entry.model_type}, so "
            "the suite and the workflows gain no entry. The pull request's text says what optimum-intel needs."
        )
        return []
    shared = shared_pin(draft)
    version = shared if shared in entry.window else entry.transformers_version
    constant = f"MODEL_{family.enum}"
    if entry.model_id not in listed_ids(draft[SUITE], version) or f"\n{constant} = " in draft[SUITE]:
        add_model(draft, entry, constant, version)
        optimum = _own_optimum(draft, entry, constant)
        if version != shared or optimum:
            add_pinned_jobs(draft, entry, family.name, version, optimum)
    if joins_npu_tests(draft[SUITE], entry, version):
        draft.notes.append(
            "The model also joins the NPU tests, which have not run. If they fail, add it to NPU_UNSUPPORTED_MODELS."
        )
    if not entry.hosted_id:
        draft.notes.append(f"The suite names the full-size {entry.hub_id} until you set tiny_model_id to a tiny one.")
    if entry.video_tag and not entry.port_has_video:
        draft.notes.append(
            "The model takes video, and the port does not. Its video tag is listed: give the family "
            f"a `video`, then move {constant} to VIDEO_MODEL_IDS."
        )
    problems = list(silent_skips(draft, entry))
    name = constant if f"\n{constant} = " in draft[SUITE] else f'"{entry.model_id}"'
    if entry.has_own_code and trust_own_code(draft, entry, name, version):
        draft.notes.append(
            "The model brings its own code, so the suite exports it with trust_remote_code. "
            f"Check that {REQUIREMENTS} has every package that this code imports."
        )
    elif entry.has_own_code:
        problems.append(
            f"The model brings its own code, and {SUITE} has no `trust_remote_code=model_id in {{...}}` for it to "
            "join, so its export would fail. Pass trust_remote_code to the export of this model."
        )
    if not entry.image_tag and not re.search(rf"(\b{constant}|{re.escape(entry.model_id)}\"): lambda", draft[SUITE]):
        problems.append(
            f"The model's files name no image token, and the suite would silently use an empty tag. "
            f"Add {constant} to IMAGE_TAG_GENERATOR_BY_MODEL in {SUITE}."
        )
    return problems


def _own_optimum(draft: Draft, entry: SuiteEntry, constant: str) -> str | None:
    """The optimum-intel for a job of the model's own, unless the one that GenAI pins is known to have the family."""
    pin = pin_in(draft[REQUIREMENTS])
    if not pin or (known := has_family(pin, entry.model_type)):
        return None
    skip_where_optimum_lacks(draft, entry, constant)
    own = installed_requirement()
    state = "lacks" if known is False else "is not known to have"
    remedy = f"A job of the model's own installs {own}" if own else "Give the model a job that installs one with it"
    draft.notes.append(
        f"GenAI pins optimum-intel {pin}, which {state} {entry.model_type}. {remedy}. "
        "Jobs whose optimum-intel lacks the family skip the model."
    )
    return own


@dataclass(frozen=True, kw_only=True)
class NotRun(Outcome):
    """A record for the reviewer. It fails no gate, and counts as no test."""

    title = "Not run here"
    command: str
    blocker: str
    ci_covers: str

    def facts(self) -> dict[str, str]:
        return {"Command": self.command, "Blocker": self.blocker, "CI should cover": self.ci_covers}


def run_upstream_tests(
    checkout: Checkout, entry: SuiteEntry, patch: Patch, build: GenAIBuild | None, folder: Path
) -> list[PytestRun | NotRun]:
    arguments = [SUITE, "-k", keyword(entry.model_id) or "TINY_MODEL_NAME"]
    command = shell_text(["python", "-m", "pytest", "-v", *arguments])

    def not_run(blocker: str, systems: Iterable[str] = WORKFLOWS) -> NotRun:
        covered = f"The model's tests in {SUITE}, on both attention back ends, in the {', '.join(systems)} wheel jobs."
        return NotRun(command=command, blocker=blocker, ci_covers=covered if entry.model_id else "Nothing as yet.")

    if patch.state == "withheld":
        return [not_run("The port is still a stub, so the suite has no entry for it.")]
    if not entry.hosted_id:
        return [not_run("The suite downloads its models, and no hosted tiny model is verified.")]
    if patch.state == "pending":
        return [not_run(f"{patch.path} is not applied to the checkout.")]
    if build is None:
        return [not_run("No build of the checkout was given as genai_build.")]

    log = folder / "logs" / "genai-pytest.log"
    run = run_counted(build.python, arguments, log, checkout.root, build.environment())
    missing = _MISSING_MODULE.search(log.read_text(encoding="utf-8", errors="replace"))
    if missing and not (run.counts["passed"] or run.counts["failed"]) and missing[1] != "openvino_genai":
        return [not_run(f"{build.python} lacks {missing[1]}. Install {REQUIREMENTS} in it.")]
    here = {"linux": "linux", "win32": "windows"}.get(sys.platform)
    return [run, not_run("They need another operating system.", [system for system in WORKFLOWS if system != here])]
