"""Where an image or a video comes from: a path as people type it, or bytes inside a conversation."""

import io
import os
import re
from dataclasses import dataclass, field
from pathlib import Path
from typing import IO, Any


@dataclass(frozen=True)
class Inline:
    """The content of a `data:` URL."""

    name: str
    content: bytes = field(repr=False)

    def __str__(self) -> str:
        return self.name


Source = Path | Inline


def opened(source: Source) -> IO[bytes]:
    return io.BytesIO(source.content) if isinstance(source, Inline) else source.open("rb")


def size_of(source: Source) -> int:
    return len(source.content) if isinstance(source, Inline) else source.stat().st_size


def as_path(value: Any, base: Path | None = None) -> Path:
    """An absolute path from one typed on any system. A relative one starts at `base`, or else at the working folder."""
    if not isinstance(value, str | Path | int):
        raise ValueError("it must be one path")
    text = str(value).strip()
    if re.search(r"[\x00-\x1f]", text):
        raise ValueError("a backslash in double quotes became a control character: use single quotes, or / for \\")
    if re.match(r"(?i)(https?|ftp|file|s3|gs|hf):/|data:\w+/", text):
        raise ValueError("it is a URL, and only files on this machine are read: download it, and give its path")
    base = base or Path.cwd()
    if os.name != "nt" and not os.path.lexists(base / text):
        if re.match(r"[A-Za-z]:[\\/]|\\\\", text):
            raise ValueError("it is a Windows path, and this system has no such drive: give the path on this system")
        text = text.replace("\\", "/")
    return Path(os.path.normpath(base / os.path.expanduser(text)))  # noqa: PTH111 (Path's raises on an unknown user)
