"""Where an export's sub-models begin and end, so that PyTorch can be observed at the same places."""

from collections.abc import Iterator
from dataclasses import replace
from functools import lru_cache
from pathlib import Path

from enabler_utils.core.ir.graph import Graph
from enabler_utils.core.ir.parts import Role, role_of
from enabler_utils.core.storage import file_digest
from enabler_utils.models.declarations import read_declaration
from enabler_utils.models.files import ModelFiles
from enabler_utils.models.layout import Cut, Layout, layout_of
from enabler_utils.models.registry import family_of
from enabler_utils.models.support import optimum_families


def cut_of(export: ModelFiles) -> Cut:
    parts, family = export.ir_parts, family_of(export.model_type)
    layout, is_known = layout_of(export.folder), export.model_type in optimum_families() or family.has("export")
    if not layout and not is_known and export.image_token_id is not None:
        layout = Layout([export.image_token_id])
    if layout:
        names = tuple(port.name for port in read_declaration(parts["vision_embeddings"]).inputs)
        return Cut(replace(layout, proof={}), names)
    vision = [path for part, path in parts.items() if role_of(part) is Role.VISION]
    if len(encoders := tuple(_encoders(export))) > 1:
        return Cut(encoders=encoders)
    projectors = set(family.torch_modules.projector)
    if len(vision) != 1 or not projectors:
        return Cut()
    modules = _modules(vision[0], file_digest(vision[0]))
    if not modules or any(projectors & set(module.split(".")) for module in modules):
        return Cut()
    inner = (one for one in _modules(parts["language"], file_digest(parts["language"])) if ".embed_tokens." in one)
    return Cut(vision_end=modules[-1], language_start=next(inner, None))


def _encoders(export: ModelFiles) -> Iterator[tuple[str, tuple[int, ...]]]:
    for part, path in export.ir_parts.items():
        for port in read_declaration(path).inputs if part.startswith("vision_embeddings") else ():
            if port.name == "pixel_values" and len(port.shape) == 4:
                yield part, port.shape[2:]


@lru_cache(maxsize=8)
def _modules(path: Path, _content: str) -> tuple[str, ...]:
    """In the order in which they run."""
    return tuple(node.module for node in Graph(path).operations if node.module)
