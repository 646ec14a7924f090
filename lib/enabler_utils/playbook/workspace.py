"""The folder that holds everything for one model."""

import contextlib
from pathlib import Path

from enabler_utils.core.storage import (
    Corrupt,
    cache_dir,
    digest,
    locked,
    read_record,
    safe_name,
    write_atomically,
    write_record,
)
from enabler_utils.errors import BadInput
from enabler_utils.models.source import ModelSource


def claim_workspace(output_dir: Path, source: ModelSource, twin: bool = False) -> Path:
    """`<output_dir>/<model_type>/<name>`, with a suffix if another model of that name has it already."""
    if output_dir.resolve().is_relative_to(source.folder.resolve()):
        raise BadInput(
            f"output_dir lies inside the model's folder {source.folder}, which is never written to. Move it."
        )
    origin, variant = source.origin, [source.revision, source.subfolder]
    parent, ending = output_dir / safe_name(source.files.model_type), "-twin" * twin
    try:
        with locked(parent / "claim"):
            folder = parent / f"{source.name}{ending}"
            if _belongs_to_another(folder, origin, variant) or folder.resolve() == source.folder.resolve():
                folder = parent / f"{source.name}-{digest([origin, variant] if any(variant) else origin)[:6]}{ending}"
            write_record(folder / "workspace.json", {"model": source.given, "origin": origin, "variant": variant})
    except (PermissionError, NotADirectoryError, FileExistsError) as error:
        raise BadInput(f"output_dir {output_dir} cannot be written to ({error.strerror}). Choose another.") from error
    return folder


def log_apart(output_dir: Path | None, command: str, target: Path) -> Path:
    """An empty log for a command that writes `target`, and has no workspace."""
    log = (output_dir or cache_dir()) / "logs" / f"{command}-{digest(target.absolute())}.log"
    write_atomically(log, "")  # which explains a cache that cannot be written to
    return log


def _belongs_to_another(folder: Path, origin: Path, variant: list[str]) -> bool:
    with contextlib.suppress(Corrupt, KeyError):
        record = read_record(folder / "workspace.json")
        owner = Path(record["origin"]).resolve()
        # If the owner is gone, the model has moved.
        return record.get("variant", ["", ""]) != variant or (owner != origin and owner.exists())
    return False
