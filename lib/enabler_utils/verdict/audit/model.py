"""The audit of one model: in a child once for each content, and in this process where that costs nothing."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from enabler_utils.core import storage
from enabler_utils.core.jobs.preloads import WITH_TRANSFORMERS
from enabler_utils.core.jobs.protocol import Request
from enabler_utils.core.store.code import Made
from enabler_utils.core.store.values import FACTS, place_of, remembered
from enabler_utils.models.environment import Environment
from enabler_utils.models.source import ModelSource
from enabler_utils.verdict.audit.findings import Audit
from enabler_utils.verdict.audit.folder import audit_folder
from enabler_utils.verdict.audit.graph import audit_graph
from enabler_utils.verdict.audit.origin import has_random_weights, noted_origin


@dataclass(frozen=True)
class LoadAndAudit(Request[Audit]):
    preloads = WITH_TRANSFORMERS

    folder: Path
    is_checkpoint: bool
    trust_remote_code: bool

    def perform(self) -> Audit:
        from enabler_utils.verdict.audit.child import audit

        return audit(self.folder, self.is_checkpoint, self.trust_remote_code)


def audit_files(source: ModelSource) -> Audit:
    """The part that needs no transformers."""
    found = audit_folder(source.files) + Audit(random_weights=has_random_weights(source.files))
    return found + audit_graph(source.files) + noted_origin(source.files) if source.kind == "ir" else found


def audit_loading(
    source: ModelSource,
    environment: Environment,
    trust_remote_code: bool,
    perform: Callable[[LoadAndAudit], Made[Audit]],
) -> Audit:
    """What transformers makes of the files. `perform` runs the request in a child of that environment."""
    is_checkpoint = source.kind == "checkpoint"
    content = source.fingerprint() if is_checkpoint else storage.files_digest(_without_marker(source.description()))
    place = place_of(
        storage.cache_dir(), FACTS, "audit", [content, is_checkpoint, trust_remote_code, environment.versions()]
    )
    request = LoadAndAudit(source.folder, is_checkpoint, trust_remote_code)
    return remembered(place, Audit, lambda: perform(request), lasts=lambda found: not found.unchecked)


def _without_marker(paths: list[Path]) -> list[Path]:
    """Of an IR folder only the processor and tokenizer are loaded, so exports in other formats share an audit."""
    return [
        path for path in paths if path.name not in ("export.json", "openvino_config.json", "generation_config.json")
    ]
