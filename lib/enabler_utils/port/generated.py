"""Files that we write for the user to take over. A last line with a checksum tells whether they have."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import jinja2

from enabler_utils.core.storage import digest


def render(template: str, stamp: str, values: dict[str, Any], **filters: Callable[[str], str]) -> str:
    """Fill a file of templates/. Nothing is escaped here: that is for `filters`, which know the language."""
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).with_name("templates")),
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        keep_trailing_newline=True,
    )
    environment.filters.update(filters)
    body = environment.get_template(f"{template}.jinja").render(values) + "\n"
    return f"{body}{stamp}{digest(body)}\n"


def is_untouched(text: str, stamp: str) -> bool:
    body, found, checksum = text.rpartition(stamp)
    return bool(found) and checksum.strip() == digest(body)
