"""The audit of one model: in a child once for each content, and in this process where that costs nothing."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from pydantic import ValidationError

from enabler_utils import storage
from enabler_utils.audit.findings import ADAPTER, Audit
from enabler_utils.audit.folder import audit_folder
from enabler_utils.audit.graph import audit_graph
from enabler_utils.audit.origin import has_random_weights, noted_origin
from enabler_utils.errors import Blocked
from enabler_utils.jobs.preloads import WITH_TRANSFORMERS
from enabler_utils.jobs.protocol import Request
from enabler_utils.model.environment import Environment
from enabler_utils.model.source import ModelSource

_PACKAGE = Path(__file__).parents[1]
_CODE = ("audit/*.py", "probes/length.py", "runners/worker/generation_settings.py")


@dataclass(frozen=True)
class LoadAndAudit(Request[Audit]):
    preloads = WITH_TRANSFORMERS

    folder: Path
    is_checkpoint: bool
    trust_remote_code: bool

    def perform(self) -> Audit:
        from enabler_utils.audit.child import audit

        return audit(self.folder, self.is_checkpoint, self.trust_remote_code)


def audit_files(source: ModelSource) -> Audit:
    """The part that needs no transformers."""
    found = audit_folder(source.files) + Audit(random_weights=has_random_weights(source.files))
    return found + audit_graph(source.files) + noted_origin(source.files) if source.kind == "ir" else found


def audit_loading(
    source: ModelSource, environment: Environment, trust_remote_code: bool, perform: Callable[[LoadAndAudit], Audit]
) -> Audit:
    """What transformers makes of the files. `perform` runs the request in a child of that environment."""
    is_checkpoint = source.kind == "checkpoint"
    content = source.fingerprint() if is_checkpoint else storage.files_digest(_without_marker(source.description()))
    code = storage.files_digest(path for pattern in _CODE for path in _PACKAGE.glob(pattern))
    key = storage.digest([content, is_checkpoint, trust_remote_code, environment.versions(), code])
    memo = storage.cache_dir() / "audits" / f"{key}.json"
    with suppress(storage.Corrupt, KeyError, ValidationError):
        return ADAPTER.validate_python(storage.read_sealed(memo)["audit"])
    found = perform(LoadAndAudit(source.folder, is_checkpoint, trust_remote_code))
    if not found.unchecked:  # the reason may not last
        with suppress(Blocked):  # without the cache it is only slower
            storage.write_sealed(memo, {"audit": ADAPTER.dump_python(found, mode="json")})
    return found


def _without_marker(paths: list[Path]) -> list[Path]:
    """Of an IR folder only the processor and tokenizer are loaded, so exports in other formats share an audit."""
    return [
        path for path in paths if path.name not in ("export.json", "openvino_config.json", "generation_config.json")
    ]
