"""Where an image or a video comes from: a path as people type it, or bytes inside a conversation or a table."""

import base64
import binascii
import hashlib
import io
import mmap
import os
import re
import tempfile
import weakref
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from pathlib import Path
from typing import IO, Any
from urllib.parse import unquote, urlsplit

from enabler_utils.errors import Blocked


@dataclass(frozen=True)
class Inline:
    """Embedded media. Two are equal if their content is."""

    name: str = field(compare=False)
    digest: str
    size: int
    read: Callable[[], bytes] = field(compare=False, repr=False)

    def __str__(self) -> str:
        return self.name

    def __reduce__(self) -> tuple[Any, ...]:
        """Another process cannot reach the spool."""
        return Inline, (self.name, self.digest, self.size, partial(bytes, self.read()))


Source = Path | Inline


class Spool:
    """Holds embedded media in a nameless temporary file, so that memory does not grow with a dataset."""

    def __init__(self) -> None:
        self._starts: dict[str, int] = {}

    @cached_property
    def _file(self) -> IO[bytes]:
        file = tempfile.TemporaryFile()  # noqa: SIM115 (it lives as long as any of its media)
        weakref.finalize(self, file.close)
        return file

    def keep(self, content: bytes) -> Inline:
        if (digest := hashlib.sha256(content).hexdigest()) not in self._starts:
            try:
                self._starts[digest] = self._file.tell()
                self._file.write(content or b"\0")  # an empty file cannot be mapped
                self._file.flush()
            except OSError as error:
                raise Blocked(
                    f"Embedded media cannot be unpacked ({error.strerror}). Set TMPDIR to a folder that has room."
                ) from None
        return Inline("", digest, len(content), partial(self._read, self._starts[digest], len(content)))

    def _read(self, start: int, size: int) -> bytes:
        with mmap.mmap(self._file.fileno(), 0, access=mmap.ACCESS_READ) as mapped:  # threads would share a position
            return mapped[start : start + size]


def opened(source: Source) -> IO[bytes]:
    return io.BytesIO(source.read()) if isinstance(source, Inline) else source.open("rb")


def size_of(source: Source) -> int:
    return source.size if isinstance(source, Inline) else source.stat().st_size


def source_of(url: Any, folder: Path, spool: Spool, place: str) -> Source:
    """From a path that starts at `folder`, a file: or data: URL, or a table's cell. `place` names what is embedded."""
    if isinstance(url, dict):  # as the `datasets` library keeps media
        url = url.get("bytes") or url.get("path") or url.get("url")
    if isinstance(url, str) and (header := re.match(r"(?i)\s*data:[^,]*;base64,", url)):
        encoded = re.sub(r"\s", "", unquote(url[header.end() :]))
        try:
            url = spool.keep(base64.b64decode(encoded + "=" * (-len(encoded) % 4), b"-_", validate=True))
        except binascii.Error as error:
            raise ValueError(f"a data: URL is not valid base64 ({error})") from None
    if isinstance(url, Inline):
        return replace(url, name=f"in {place}")
    if not isinstance(url, str) or not url.strip():
        raise ValueError("an image or a video has no `url`. Give a path, or a data: URL")
    if url.lower().startswith("data:") or max(map(len, re.split(r"[/\\]", url))) > 255 or len(url) > 4096:
        raise ValueError(f"{url[:30]!r}... is no path. Embedded media must begin as data:image/png;base64, does")
    if url.lower().startswith("file:"):
        from urllib.request import url2pathname  # slow to import

        found = urlsplit(url)
        url = url2pathname(("" if found.netloc == "localhost" else found.netloc) + found.path)
    try:
        return as_path(url, folder)
    except ValueError as error:
        raise ValueError(f"{url[:100]!r} cannot be read: {error}") from None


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
