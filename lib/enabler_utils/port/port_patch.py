"""The patch that adds a family to GenAI: a scaffold that answers text prompts, or a whole port."""

from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from enabler_utils.core.jobs.connection import run_jobs
from enabler_utils.core.jobs.protocol import Request
from enabler_utils.core.storage import digest, read_record, write_record
from enabler_utils.errors import BadInput, Blocked
from enabler_utils.models.files import ModelFiles
from enabler_utils.models.registry import family_of
from enabler_utils.port.checkout import Checkout
from enabler_utils.port.family import FILES, HEADER, CppFamily, family_for, is_upstream, registered_enum
from enabler_utils.port.generator.writing import Generated, scaffold
from enabler_utils.port.helpers import HELPER_PATHS, HELPERS, add_helpers, config_fields
from enabler_utils.port.patch import Draft, Patch
from enabler_utils.port.shipped import add_shipped_support, shipped_folder, shipped_paths, without_engine
from enabler_utils.port.translate import Untranslatable
from enabler_utils.port.wiring import FACTORIES, SHARED_FILES, wire

_WRITTEN = "genai-port.json"  # the digests of the sources that we wrote, which tell whether the user has edited them


@dataclass(frozen=True)
class GeneratePort(Request[Generated]):
    """This runs a family file, and so is done in a child."""

    export: Path
    names: CppFamily
    model_type: str  # whose built-in family is taken, if there is no file
    family_file: Path | None = None
    config_fields: dict[str, str] = field(default_factory=dict)

    def perform(self) -> Generated:
        from enabler_utils.port.generator.from_family import generate

        try:
            return generate(ModelFiles(self.export), self.names, self.model_type, self.family_file, self.config_fields)
        except Untranslatable as error:
            return Generated(error=str(error))


def port_patch(
    checkout: Checkout,
    files: ModelFiles,
    folder: Path,
    *,
    port: Literal["scaffold", "full", "auto"] = "scaffold",
    apply: bool = False,
    family_file: Callable[[], Path | None] = lambda: None,
) -> Patch:
    """Write `folder/genai-port.patch` for the exported model in `files`. Only `apply` changes the checkout.

    `family_file` is asked only if a port is to be generated, since it may have to work the family out.
    """
    family, draft = family_for(checkout, files.model_type), Draft(checkout)
    present = {path: text for path in family.paths if (text := draft.get(path)) is not None}
    written = read_record(folder / _WRITTEN)["digests"] if (folder / _WRITTEN).is_file() else []
    is_ours = digest(present) in written
    registered, upstream = registered_enum(checkout, files.model_type), is_upstream(checkout, files.model_type)
    # Deleting the sources is how a user asks for fresh ones.
    deleted = not present and f"/{family.name}/{HEADER}" in (draft.get(FACTORIES["InputsEmbedder"]) or "")

    def whole_port() -> Generated:
        return Generated() if port == "scaffold" else _whole_port(checkout, family, files, folder, family_file)

    if upstream and not (is_ours or deleted):
        draft.notes.append(f"GenAI already has {files.model_type!r} as VLMModelType::{registered}: left alone.")
    elif present and not is_ours and not registered:
        _check_own_sources(family, present)
        draft.notes.append(f"Your sources in {family.name}/ are kept, and are only wired into GenAI.")
        wire(draft, family)
    elif present and not is_ours:
        try:
            if _in_checkout(checkout, family, whole_port()) not in ({}, present):
                draft.notes.append("Your sources differ from our port, and are kept. To replace them, delete them.")
        except BadInput as error:  # which is one reason to write them by hand
            draft.notes.append(f"Your sources are kept, and are not compared with ours. {error}")
        except Blocked:
            pass  # we have no port to compare them with
    elif present or deleted or not registered:
        try:
            generated = whole_port()
        except Blocked as error:
            if port == "full":
                raise
            generated = Generated()
            draft.notes.append(f"No whole port could be generated, so the image path is a stub. {error}")
        if generated.sources or not present:  # a scaffold never replaces what we wrote before
            written += _add_port(draft, family, generated if generated.sources else scaffold(family, files), written)
            write_record(folder / _WRITTEN, {"digests": list(dict.fromkeys(written))})
        wire(draft, family)
    wiring = (HELPERS,) * is_ours if upstream else (*SHARED_FILES, *HELPER_PATHS, *shipped_paths(family))
    return draft.finish(
        folder / "genai-port.patch",
        [*wiring, *family.paths, family.test_path],
        apply=apply,
        select=lambda changes: without_engine(family, changes, folder, draft.notes),
    )


def _in_checkout(checkout: Checkout, family: CppFamily, generated: Generated) -> dict[str, str]:
    """The sources by their paths, and in the checkout's style."""
    return {family.path(name): checkout.formatted(family.path(name), text) for name, text in generated.sources.items()}


def _add_port(draft: Draft, family: CppFamily, generated: Generated, written: list[str]) -> list[str]:
    """In place of the one that is there. Returns the digests of what it wrote."""
    draft.notes += [*generated.notes, *draft.checkout.why_unformatted]
    if generated.rules:
        add_helpers(draft, generated.rules)
        draft.edit(generated.edits)
    else:
        add_shipped_support(draft, family)
    sources = _in_checkout(draft.checkout, family, generated)
    for path in family.paths:
        draft[path] = sources.get(path)
    return [*_add_test(draft, family.test_path, generated.test, written), digest(sources)]


def _add_test(draft: Draft, path: str, source: str, written: list[str]) -> list[str]:
    """Returns the digest of what it wrote."""
    if (present := draft.get(path)) is not None and digest(present) not in written:
        draft.notes.append(f"Your {path} is kept. To have it written again, delete it.")
        return []
    draft[path] = draft.checkout.formatted(path, source) if source else None
    return [digest(draft[path])] if source else []


def _check_own_sources(family: CppFamily, present: dict[str, str]) -> None:
    classes, header = [f"{base}{family.class_suffix}" for base in FACTORIES], family.path(HEADER)
    if not all(name in present.get(header, "") for name in classes):
        raise BadInput(
            f"{' and '.join(present)} would be overwritten, so nothing was changed. "
            f"Declare {' and '.join(classes)} in {header}, or move your files away."
        )


def _whole_port(
    checkout: Checkout, family: CppFamily, files: ModelFiles, folder: Path, own: Callable[[], Path | None]
) -> Generated:
    if shipped := shipped_folder(family):
        return Generated({name: (shipped / name).read_text("utf-8") for name in FILES if (shipped / name).is_file()})
    model_type = family_of(files.model_type).port or files.model_type
    request = GeneratePort(files.folder, family, model_type, own(), config_fields(checkout))
    (generated,) = run_jobs([request], folder / "logs" / "port.log", "Writing the C++ port")
    if generated.error:
        raise BadInput(f"The port cannot be written. {generated.error}")
    return generated
