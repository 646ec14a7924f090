"""Pictures of plots, kept by all that a figure holds. Laying one out takes four times as long as building it."""

import base64
import hashlib
import os
import pickle
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from types import FunctionType, SimpleNamespace
from typing import Any

from enabler_utils.core.storage import Corrupt, read_sealed, write_sealed

PICTURES_VARIABLE = "ENABLER_PICTURES"  # `enabler run` names a folder in the workspace
_MOST_PICTURES = 60


def _content_digest(content: object) -> str:
    from matplotlib.cbook import CallbackRegistry
    from matplotlib.transforms import TransformNode

    class Digester(pickle.Pickler):
        """What it writes is never read back."""

        def reducer_override(self, value: Any) -> Any:
            if isinstance(value, TransformNode):  # without its dependents, which it keeps by their addresses
                return type(value), (), {**vars(value), "_parents": None}
            if isinstance(value, CallbackRegistry):
                return tuple, ()
            if isinstance(value, FunctionType) and "<" in value.__qualname__:  # which has no name to be pickled by
                cells = [cell.cell_contents for cell in value.__closure__ or ()]
                code = value.__code__
                return tuple, (), [value.__qualname__, code.co_code, code.co_consts, value.__defaults__, cells]
            return NotImplemented

    digest = hashlib.sha256()
    Digester(SimpleNamespace(write=digest.update), protocol=5).dump(content)
    return digest.hexdigest()[:20]


def stored_picture(content: object, encode: Callable[[], tuple[bytes, str]]) -> tuple[bytes, str]:
    """What `encode` gives, or gave before for equal `content`: the picture and its media type."""
    if not (folder := os.environ.get(PICTURES_VARIABLE)):
        return encode()
    try:
        path = Path(folder) / f"{_content_digest(content)}.json"
    except (pickle.PicklingError, TypeError, AttributeError):
        return encode()
    with suppress(Corrupt, OSError):
        stored = read_sealed(path)
        os.utime(path)
        return base64.b64decode(stored["picture"]), stored["type"]
    picture, media_type = encode()
    with suppress(OSError):  # without the store it is only slower
        write_sealed(path, {"picture": base64.b64encode(picture).decode(), "type": media_type})
        for unused in sorted(path.parent.glob("*.json"), key=lambda kept: kept.stat().st_mtime)[:-_MOST_PICTURES]:
            unused.unlink()
    return picture, media_type
