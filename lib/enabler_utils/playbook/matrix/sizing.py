"""How many cells this machine can run at once."""

import contextlib
from collections.abc import Sequence

from enabler_utils.errors import EnablerError
from enabler_utils.models.source import resolve_model
from enabler_utils.playbook.matrix.plan import Cell

_LIBRARIES_BYTES = 3 << 30
_COPIES = 2  # an export holds the weights in PyTorch and in OpenVINO


def worker_count(cells: int, cores: int, free_bytes: int, bytes_per_cell: int) -> int:
    return max(1, min(cells, cores, free_bytes // bytes_per_cell))


def bytes_per_cell(cells: Sequence[Cell]) -> int:
    """For the largest model. This fetches the models, as their cells would."""
    by_model = {cell.labels["model_id"]: cell for cell in cells}
    return _LIBRARIES_BYTES + _COPIES * max(map(_float32_bytes, by_model.values()))


def _float32_bytes(cell: Cell) -> int:
    parameters = cell.parameters
    if not parameters.twin:
        with contextlib.suppress(EnablerError):  # its cells will say so
            source = resolve_model(
                parameters.model_id,
                trust_remote_code=parameters.trust_remote_code,
                revision=parameters.revision,
                subfolder=parameters.subfolder,
            )
            weights = source.folder.glob("*.safetensors" if source.kind == "checkpoint" else "*.bin")
            config = source.files.config
            is_float32 = (config.get("dtype") or config.get("torch_dtype")) == "float32"
            return sum(path.stat().st_size for path in weights) * (1 if is_float32 else 2)
    return 0
