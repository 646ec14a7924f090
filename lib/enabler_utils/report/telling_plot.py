"""The plot of a step's first divergence. It is stored, since the index is written from checkpoints alone."""

from pathlib import Path

from markupsafe import Markup

from enabler_utils.core.storage import Corrupt, read_sealed, write_sealed


def _path(folder: Path, step: int) -> Path:
    return folder / "plots" / f"step-{step}.json"


def store_plot(folder: Path, step: int, finished: str, html: Markup) -> None:
    """`finished` ties it to one checkpoint."""
    write_sealed(_path(folder, step), {"finished": finished, "html": str(html)})


def stored_plot(folder: Path, step: int, finished: str) -> Markup | None:
    """None unless it belongs to the checkpoint that was finished then."""
    try:
        record = read_sealed(_path(folder, step))
    except Corrupt:
        return None
    return Markup(record["html"]) if record["finished"] == finished else None
