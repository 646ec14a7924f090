"""The patch that adds a family to GenAI: a scaffold that answers text prompts, or a whole port."""

from collections.abc import Callable
from pathlib import Path

from enabler_utils.core.jobs.connection import run_jobs
from enabler_utils.core.storage import digest, read_record, write_record
from enabler_utils.errors import BadInput, Blocked, suggestion
from enabler_utils.models.files import ModelFiles
from enabler_utils.models.registry import family_of
from enabler_utils.port.checkout import Checkout
from enabler_utils.port.family import CppFamily, family_for, is_upstream, registered_enum, shipped_family
from enabler_utils.port.generated import is_untouched
from enabler_utils.port.generator import GEOMETRY, GeneratePort
from enabler_utils.port.patch import Draft, Patch
from enabler_utils.port.scaffold_sources import STAMP, scaffold_sources
from enabler_utils.port.shipped import add_shipped_support, shipped_paths
from enabler_utils.port.wiring import FACTORIES, SHARED_FILES, wire

PORTS = ("scaffold", "full", "auto")
_WRITTEN = "genai-port.json"  # the digests of generated sources, which carry no stamp since they are finished
Sources = dict[str, str]


def has_shipped_port(model_type: str) -> bool:
    return shipped_family(model_type) is not None


def port_patch(
    checkout: Checkout,
    files: ModelFiles,
    folder: Path,
    *,
    port: str = "scaffold",
    apply: bool = False,
    family_file: Callable[[], Path | None] = lambda: None,
) -> Patch:
    """Write `folder/genai-port.patch` for the exported model in `files`. Only `apply` changes the checkout.

    `family_file` is asked only if a port is to be generated, since it may have to work the family out.
    """
    if port not in PORTS:
        raise BadInput(f"port is {port!r}. {suggestion(port, PORTS)}")
    family, draft = family_for(checkout, files.model_type), Draft(checkout)
    paths = [*family.paths, family.path(GEOMETRY)]
    present = {path: text for path in paths if (text := draft.get(path)) is not None}
    written = read_record(folder / _WRITTEN)["digests"] if (folder / _WRITTEN).is_file() else []
    is_scaffold = bool(present) and all(is_untouched(text, STAMP) for text in present.values())
    is_ours = is_scaffold or (bool(present) and digest(present) in written)
    registered, upstream = registered_enum(checkout, files.model_type), is_upstream(checkout, files.model_type)
    # Deleting the sources is how a user asks for fresh ones.
    deleted = not present and f"/{family.name}/classes.hpp" in (draft.get(FACTORIES["InputsEmbedder"]) or "")

    if upstream and not (is_ours or deleted):
        draft.notes.append(f"GenAI already has {files.model_type!r} as VLMModelType::{registered}: left alone.")
    elif present and not is_ours:
        if not registered:
            _check_own_sources(family, present)
            draft.notes.append(f"Your sources in {family.name}/ are kept, and are only wired into GenAI.")
            wire(draft, family)
        elif port != "scaffold":
            ours = _whole_port(Draft(checkout), family, files, folder, family_file)
            if ours and ours != present:
                draft.notes.append("Your sources differ from our port, and are kept. To replace them, delete them.")
    elif present or deleted or not registered:
        sources = None if port == "scaffold" else _whole_port(draft, family, files, folder, family_file, port == "full")
        if sources:
            write_record(folder / _WRITTEN, {"digests": list(dict.fromkeys([*written, digest(sources)]))})
            add_shipped_support(draft, family)
        elif not present or not registered:
            sources = present if present and not is_scaffold else scaffold_sources(draft, family, files)
        for path, text in (sources or {}).items():
            draft[path] = text
        wire(draft, family)
    wiring = () if upstream else (*SHARED_FILES, *shipped_paths(family))
    return draft.finish(folder / "genai-port.patch", [*wiring, *paths], apply=apply)


def _check_own_sources(family: CppFamily, present: dict[str, str]) -> None:
    classes = [f"{base}{family.class_suffix}" for base in ("VisionEncoder", "InputsEmbedder")]
    if not all(name in present.get(family.paths[0], "") for name in classes):
        raise BadInput(
            f"{' and '.join(present)} would be overwritten, so nothing was changed. "
            f"Declare {' and '.join(classes)} in {family.paths[0]}, or move your files away."
        )


def _whole_port(
    draft: Draft,
    family: CppFamily,
    files: ModelFiles,
    folder: Path,
    family_file: Callable[[], Path | None],
    is_required: bool = False,
) -> Sources | None:
    """Unless it is required, None where it cannot be had, or would not even answer the text prompts of step 2."""
    home = family_of(family.name)
    if home.port and (shipped := home.folder / "port").is_dir():
        listed = (path for path in (*family.paths, family.path(GEOMETRY)) if (shipped / Path(path).name).is_file())
        return {path: (shipped / Path(path).name).read_text(encoding="utf-8") for path in listed}
    try:
        request = GeneratePort(
            files.folder, family, family_of(files.model_type).port or files.model_type, family_file()
        )
        (generated,) = run_jobs([request], folder / "logs" / "port.log", "Writing the C++ port")
    except Blocked as error:
        if is_required:
            raise
        draft.notes.append(f"No whole port could be generated, so this is a scaffold. {error}")
        return None
    stubs = ", ".join(f"`{name}`" for name in generated.stubs)
    if not (is_required or generated.answers_text):
        draft.notes.append(f"The family overrides {stubs}, so this is a scaffold. Set port to full for all but those.")
        return None
    draft.notes += generated.notes
    if stubs:
        draft.notes.append(f"The family overrides {stubs}. Write each in C++, where TODO(port) marks its stub.")
    return {family.path(name): text for name, text in generated.sources.items()}
