"""The test files that stay in a model's folder."""

from pathlib import Path
from typing import Any

import jinja2

from enabler_utils.core.progress import announce
from enabler_utils.core.storage import digest, write_atomically
from enabler_utils.probes.probe import Video

TEXT_TEST = "test_text_only_compare.py"
IMAGE_TEST = "test_image_text_compare.py"
VIDEO_TEST = "test_video_compare.py"

_STAMP = "\n# Checksum of this file as generated: "
_SUMMARIES = {
    TEXT_TEST: "Text prompts on the tiny model: the candidate must agree with the reference at every stage.",
    IMAGE_TEST: "Image prompts on the tiny model: the candidate must agree with the reference at every stage.",
    VIDEO_TEST: "A video on the tiny model: the candidate must agree with the reference at every stage.",
}

Parameter = str | int | float | bool | Path | dict[str, Any] | None


def write_model_tests(
    tiny_model: Path, folder: Path, *, video: Video | None = None, needs_picture: bool = False, **parameters: Parameter
) -> list[Path]:
    """`parameters` go to `enabler_utils.compare`. A file that the user has edited is kept.

    With `video`, a third file tests a moving card of its size and length.
    With `needs_picture`, the text prompts come with one.
    """
    defaults: dict[str, Parameter] = {"output_dir": folder / "test-runs", "max_new_tokens": 8}
    given = {name: value for name, value in parameters.items() if value is not None}
    arguments = {repr(name): _expression(value, folder) for name, value in {**defaults, **given}.items()}
    summaries = {name: summary for name, summary in _SUMMARIES.items() if video or name != VIDEO_TEST}
    source = Path(__file__).with_name("test_compare.py.jinja").read_text(encoding="utf-8")
    template = jinja2.Template(source, undefined=jinja2.StrictUndefined, trim_blocks=True)
    for name, summary in summaries.items():
        path = folder / name
        if path.exists() and _is_edited(path):
            announce(f"Keeping your edits to {path}. Delete it to have it written again.")
            continue
        body = template.render(
            summary=summary,
            model=_expression(tiny_model, folder),
            parameters=arguments,
            with_images=name == IMAGE_TEST,
            with_photo=name == TEXT_TEST and needs_picture,
            video=video if name == VIDEO_TEST else None,
        )
        body += "\n"
        write_atomically(path, f"{body}{_STAMP}{digest(body)}\n")
    return [folder / name for name in summaries]


def _is_edited(path: Path) -> bool:
    body, stamp, checksum = path.read_text(encoding="utf-8", errors="replace").rpartition(_STAMP)
    return not stamp or checksum.strip() != digest(body)


def _expression(value: Parameter, folder: Path) -> str:
    """Python for a value. A path inside the model's folder is relative to it, so that the folder can be moved."""
    if not isinstance(value, Path):
        return ascii(value)
    path, root = value.absolute(), folder.absolute()
    return f"HERE / {path.relative_to(root).as_posix()!a}" if path.is_relative_to(root) else f"Path({str(path)!a})"
