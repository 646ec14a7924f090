"""A copy of a compressed export in which each weight is the original that it provably rounds.

A weight without such a proof stays as it is, so the copy keeps every fault of the export and loses only its noise.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from enum import StrEnum
from functools import partial
from pathlib import Path

from enabler_utils.core import storage
from enabler_utils.core.jobs.protocol import Request
from enabler_utils.core.store.folders import FolderJob, make_folders
from enabler_utils.core.store.listing import DERIVED_MARKER
from enabler_utils.core.store.values import DERIVED
from enabler_utils.models.environment import environment_for
from enabler_utils.models.export import export_model
from enabler_utils.models.source import resolve_model
from enabler_utils.runners.identity import folder_digest

MARKER, PROOF = DERIVED_MARKER, "restored_weights.json"


class Doubt(StrEnum):
    ALTERED = "altered"  # its original is known, and it is no rounding of that
    FOREIGN = "foreign"  # there are originals of its size, and it is like none
    ABSENT = "absent"  # there is no original to hold it against
    METHOD = "method"  # its method or format promises no bound
    SMALL = "small"  # a scalar or short table, which may be a part of the graph's logic


@dataclass(frozen=True)
class Unproven:
    part: str
    name: str
    doubt: Doubt
    detail: str  # continues a sentence that starts with the name


@dataclass(frozen=True)
class Restoration:
    folder: Path
    restored: int
    unproven: tuple[Unproven, ...] = ()


@dataclass(frozen=True)
class Restore(Request[None]):
    export: Path
    originals: list[Path]
    target: Path

    def perform(self) -> None:
        from enabler_utils.verdict.precision.restore_child import restore

        restore(self.export, self.originals, self.target)


def restore_weights(export: Path, originals: Sequence[Path], work: Path) -> Restoration:
    """`originals` are fp32 IR folders or checkpoints. The copy is kept under `work` until any folder changes."""
    key = {
        "export": folder_digest(export),
        "originals": [folder_digest(folder) for folder in originals],
    }
    request = partial(Restore, export.absolute(), [folder.absolute() for folder in originals])
    target = work.absolute() / DERIVED / f"{storage.safe_name(export.name)[:40]}-{storage.digest(request.args)[:8]}"
    label = f"Comparing the compressed weights of {export.name} with their originals"
    log = work / "logs" / "restore.log"
    make_folders([FolderJob(target, key, request)], MARKER, None, log, label)
    proof = storage.read_record(target / PROOF)
    unproven = (Unproven(**{**weight, "doubt": Doubt(weight["doubt"])}) for weight in proof["unproven"])
    return Restoration(target, proof["restored"], tuple(unproven))


def restore_from_checkpoint(export: Path, checkpoint: Path, work: Path, trust_remote_code: bool) -> Restoration:
    """Exports the checkpoint in fp32 if need be: an exporter fuses some weights and computes some constants."""
    restoration = restore_weights(export, [checkpoint], work)
    if all(weight.doubt in (Doubt.ALTERED, Doubt.METHOD) for weight in restoration.unproven):
        return restoration
    source = resolve_model(str(checkpoint), trust_remote_code=trust_remote_code)
    uncompressed = export_model(
        source,
        work / DERIVED / f"fp32-{storage.digest(checkpoint.absolute())[:8]}",
        environment=environment_for(source.files),
        trust_remote_code=trust_remote_code,
        log=work / "logs" / "restore-export.log",
    )
    return restore_weights(export, [uncompressed, checkpoint], work)
