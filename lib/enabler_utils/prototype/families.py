"""Family files import a shipped family as `enabler_utils.prototype.families.<model_type>`."""

import sys

from enabler_utils.models.registry import families_with

__path__: list[str] = []

for _name, _family in families_with("prototype").items():
    globals()[_name] = sys.modules[f"{__name__}.{_name}"] = _family.load("prototype")
