"""A mend is one change that may remove a cause: in the candidate's files, or in what its caller does."""

import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from enabler_utils.core.links import link
from enabler_utils.probes.probe import Probe

Files = Mapping[str, bytes | None]  # by name; None removes the file


@dataclass(frozen=True)
class Mend:
    what: str = field(compare=False)  # a sentence for the user
    files: Files = field(default_factory=dict)
    reference_files: Files = field(default_factory=dict)  # where the reference has the fault; only a copy gets them
    parameters: Mapping[str, Any] = field(default_factory=dict)  # of the playbook, that do what `python` does
    variables: Mapping[str, str] = field(default_factory=dict)  # of the environment
    request: Callable[[Probe], Probe] | None = field(default=None, compare=False)  # what the caller does to each
    python: str = ""  # the caller's lines. With `parameters`, they change the pipeline's `properties`


def callers_lines(mends: Sequence[Mend]) -> str:
    """The pipeline is made once and last, so that each mend has its effect."""
    lines = [mend.python for mend in mends if mend.python and not mend.parameters]
    if of_pipeline := [mend.python for mend in mends if mend.parameters]:
        making = "pipeline = openvino_genai.VLMPipeline(folder, device, **properties)"
        lines.append("\n".join(["properties = {}  # or those that you have already", *of_pipeline, making]))
    return "\n\n".join(lines)


def overlay(source: Path, files: Files, target: Path) -> Path:
    """A view of `source` with these files in the place of its own. The others are links, so it is only for reading."""
    target.mkdir()
    for path in source.iterdir():
        if path.is_file() and path.name not in files:
            link(path, target / path.name)
    for name, content in files.items():
        if content is not None:
            (target / name).write_bytes(content)
    return target


@contextmanager
def with_variables(variables: Mapping[str, str]) -> Iterator[None]:
    before = {name: os.environ[name] for name in variables if name in os.environ}
    os.environ.update(variables)
    try:
        yield
    finally:
        for name in variables:
            del os.environ[name]
        os.environ.update(before)
