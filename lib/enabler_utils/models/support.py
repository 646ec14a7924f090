"""What the installed optimum-intel and transformers know of a family.

It is read from their source, not imported: that takes a moment, where the import takes many seconds, and it follows
a checkout in which the user has just added a family.
"""

import ast
import contextlib
import importlib.util
from dataclasses import asdict, dataclass
from functools import cache
from pathlib import Path
from typing import Any

from enabler_utils.core import storage
from enabler_utils.errors import Blocked

_BASE_CONFIG = "exporters/openvino/base.py"
_EXPORT_CONFIGS = "exporters/openvino/model_configs.py"
_RUNTIME = "intel/openvino/modeling_visual_language.py"


@dataclass(frozen=True)
class OptimumFamily:
    export_config: str
    runtime_class: str
    min_transformers: str | None
    max_transformers: str | None
    additional_parts: list[str]


def optimum_families() -> dict[str, OptimumFamily]:
    """The vision-language families that optimum-intel exports and runs, by `model_type`."""
    paths = tuple(_source_file("optimum", name) for name in (_BASE_CONFIG, _EXPORT_CONFIGS, _RUNTIME))
    return _families_in(paths, storage.files_digest([*paths, Path(__file__)]))


@cache
def _families_in(paths: tuple[Path, ...], content: str) -> dict[str, OptimumFamily]:
    memo = storage.cache_dir() / "families" / f"{content}.json"
    with contextlib.suppress(storage.Corrupt, KeyError, TypeError):
        return {name: OptimumFamily(**fields) for name, fields in storage.read_record(memo)["families"].items()}
    families = _read_families([node for path in paths for node in ast.parse(path.read_bytes()).body])
    with contextlib.suppress(Blocked):
        storage.write_record(memo, {"families": {name: asdict(family) for name, family in families.items()}})
    return families


def transformers_knows(model_type: str) -> bool:
    """Whether the installed transformers has its own code for the family."""
    sources = _source_file("transformers", "models/auto").glob("*.py")
    entry = f'("{model_type}",'
    return any(entry in path.read_text(encoding="utf-8") for path in sources)


def _source_file(package: str, name: str) -> Path:
    spec = importlib.util.find_spec(package)
    for root in (spec and spec.submodule_search_locations) or []:
        if (path := Path(root, name)).exists():
            return path
    raise Blocked(f"{package}/{name} is not installed. Reinstall vlm-enabler with its dependencies.")


def _read_families(nodes: list[ast.stmt]) -> dict[str, OptimumFamily]:
    classes = {node.name: node for node in nodes if isinstance(node, ast.ClassDef)}

    def attribute(class_name: str, name: str) -> Any:
        if class_name not in classes:
            return None
        if (value := _assigned(classes[class_name].body, name)) is not None:
            with contextlib.suppress(ValueError):
                return ast.literal_eval(value)
        inherited = (attribute(ast.unparse(base), name) for base in classes[class_name].bases)
        return next((found for found in inherited if found is not None), None)

    export_configs = {
        _text(call.args[0]): node.name
        for node in classes.values()
        for call in node.decorator_list
        if isinstance(call, ast.Call) and call.args and ast.unparse(call.func) == "register_in_tasks_manager"
    }
    mapping = _assigned(nodes, "MODEL_TYPE_TO_CLS_MAPPING")
    pairs = zip(mapping.keys, mapping.values, strict=True) if isinstance(mapping, ast.Dict) else []
    return {
        name: OptimumFamily(
            export_config=export_configs[name],
            runtime_class=ast.unparse(runtime),
            min_transformers=attribute(export_configs[name], "MIN_TRANSFORMERS_VERSION"),
            max_transformers=attribute(export_configs[name], "MAX_TRANSFORMERS_VERSION"),
            additional_parts=attribute(ast.unparse(runtime), "additional_parts") or [],
        )
        for key, runtime in pairs
        if (name := _text(key)) in export_configs and not name.endswith("_text")  # the language half of a family
    }


def _assigned(body: list[ast.stmt], name: str) -> ast.expr | None:
    assignments = (node for node in body if isinstance(node, ast.Assign))
    return next((node.value for node in assignments if ast.unparse(node.targets[0]) == name), None)


def _text(node: ast.expr | None) -> str:
    return str(node.value) if isinstance(node, ast.Constant) else ""
