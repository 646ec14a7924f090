"""The PyTorch modules that an IR's nodes came from."""

import re

# As in `__module.model.layers.1.mlp/aten::mul/Multiply`, and `self.model.layers.1.mlp.up_proj.weight` for a weight.
_OPERATION, _WEIGHT = re.compile(r"__module\.([\w.]+)/"), re.compile(r"self\.([\w.]+)\.\w+(?:/|$)")


def module_path(node_name: str) -> str | None:
    """From the root of the exported part. None for a node that the exporter or a transformation made."""
    found = _OPERATION.match(node_name) or _WEIGHT.match(node_name)
    return found[1] if found else None
