"""Progress for long work: on standard error, which leaves standard output to results, or in a notebook's cell."""

import contextlib
import html
import io
import os
import sys
import time
import warnings
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, TypeVar

from tqdm import tqdm

T = TypeVar("T")

# A kernel run by papermill has no terminal. It appends to this file, which the command line follows.
RELAY_VARIABLE = "ENABLER_PROGRESS_FILE"
_LINE_SECONDS, _SHOWN_LINES, _KEPT_LINES = 5, 3, 200

# Libraries ask tqdm for a widget when they are imported in a kernel. We show their bars as text.
warnings.filterwarnings("ignore", "IProgress not found")


class _Panel(io.TextIOBase):
    """The progress of one cell, as one output that is updated. JupyterLab would paint standard error red."""

    def __init__(self, cell: int) -> None:
        self.cell, self._started = cell, time.monotonic()
        self._lines: list[str] = []
        self._output: Any = None

    def add(self, message: str) -> None:
        minutes, seconds = divmod(int(time.monotonic() - self._started), 60)
        self._lines = [*self._lines[-_KEPT_LINES:], f"{minutes}:{seconds:02}  {message}"]
        self.show()

    def write(self, text: str) -> int:
        """A library's own bar or remark, which the next one replaces."""
        if bar := text.replace("\x1b[A", "").strip():
            self.show(bar)
        return len(text)

    def show(self, *passing: str) -> None:
        from IPython.display import DisplayHandle

        def block(lines: Iterable[str]) -> str:
            return "".join(f'<div style="white-space:pre-wrap">{html.escape(line)}</div>' for line in lines)

        earlier, latest = self._lines[:-_SHOWN_LINES], [*self._lines[-_SHOWN_LINES:], *passing]
        fold = f"<details><summary>Earlier progress</summary>{block(earlier)}</details>" if earlier else ""
        style = "font-family:monospace;font-size:12px;opacity:.7"
        page = f'<div class="tex2jax_ignore mathjax_ignore" style="{style}">{fold}{block(latest)}</div>'
        data = {"text/html": page, "text/plain": "\n".join(latest)}
        if self._output:
            self._output.update(data, raw=True)
        else:
            self._output = DisplayHandle()
            self._output.display(data, raw=True)


_latest: _Panel | None = None


def _panel() -> _Panel | None:
    """That of the running cell; None outside a notebook, and where the command line follows it."""
    global _latest
    shell = sys.modules["IPython"].get_ipython() if "ipykernel" in sys.modules else None
    if not hasattr(shell, "kernel") or shell is None or RELAY_VARIABLE in os.environ:
        return None
    if _latest is None or _latest.cell != shell.execution_count:
        _latest = _Panel(shell.execution_count)
    return _latest


def in_notebook() -> bool:
    return _panel() is not None


def announce(message: str) -> None:
    if relay := os.environ.get(RELAY_VARIABLE):
        with Path(relay).open("a", encoding="utf-8") as file:
            file.write(message + "\n")
    elif panel := _panel():
        panel.add(message)
    else:
        tqdm.write(message, file=sys.stderr)


def track(items: Iterable[T], label: str) -> Iterator[T]:
    """Yield the items, with a bar on a terminal, and a line every few seconds elsewhere."""
    listed, panel = list(items), _panel()
    if sys.stderr.isatty() and not panel and RELAY_VARIABLE not in os.environ:
        yield from tqdm(listed, desc=label, leave=False, delay=1, file=sys.stderr)
        return
    started = last = time.monotonic()
    with contextlib.redirect_stderr(panel or sys.stderr):  # a download draws its own bar
        for done, item in enumerate(listed, 1):
            yield item
            if time.monotonic() - last > _LINE_SECONDS or (done == len(listed) and last != started):
                announce(f"{label}: {done} of {len(listed)}")
                last = time.monotonic()
    if panel and listed:
        panel.show()
