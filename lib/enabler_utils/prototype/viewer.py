"""Runs one medium of a description: frames in, rows of embeddings out."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np

from enabler_utils.blocks import Medium, Part, Pixels, Shown
from enabler_utils.blocks.description import read_settings
from enabler_utils.blocks.host import Preprocessed
from enabler_utils.blocks.render import arrays, gathered
from enabler_utils.blocks.settings import refusal
from enabler_utils.errors import BadInput
from enabler_utils.models.files import ModelFiles
from enabler_utils.models.layout import Layout, calls_of, layout_of

if TYPE_CHECKING:
    from enabler_utils.prototype.submodel import SubModel

T = TypeVar("T")


@contextmanager
def _refusing(shown: Shown) -> Iterator[None]:
    """Only what a pure function raises counts: NumPy's own errors are faults of the family."""
    try:
        yield
    except (ValueError, ZeroDivisionError) as error:
        last = error.__traceback__
        while last and last.tb_next:
            last = last.tb_next
        if last and last.tb_frame.f_globals["__name__"].startswith(("numpy", "PIL", arrays.__module__)):
            raise
        raise refusal(shown.picture.height, shown.picture.width, error) from error


class Viewer:
    def __init__(self, medium: Medium, files: ModelFiles, parts: Mapping[str, "SubModel"]) -> None:
        if medium.settings is None:
            raise BadInput("A medium outside a description needs `settings` of its own.")
        self.medium, self.files, self.parts = medium, files, parts
        self.settings = read_settings(medium.settings, files)
        self._layout = layout_of(files.folder)
        self.nearest = False  # for a caller that wants only the shapes

    def call(self, function: Callable[[Shown, Any], T], shown: Shown) -> T:
        with _refusing(shown):
            return function(shown, self.settings)

    def preprocess(self, frames: Sequence[np.ndarray], shown: Shown) -> Preprocessed:
        names = [one.frames for one in self.medium.inputs.values() if isinstance(one, Pixels) and one.frames]
        length = getattr(self.settings, names[0]) if names else 1
        with _refusing(shown):
            groups = [
                arrays(self.medium.inputs, frames[start : start + length], shown, self.settings, self.nearest)
                for start in range(0, len(frames), length)
            ]
        joined = {name: np.concatenate([one[name] for one in groups]) for name in groups[0]} if groups[1:] else None
        return Preprocessed(joined or groups[0], original=frames[0].shape[:2], groups=len(groups))

    def embed(self, preprocessed: Preprocessed, shown: Shown) -> np.ndarray:
        """[tokens, hidden]."""
        count, given = preprocessed.groups, preprocessed.inputs
        groups = [{name: np.split(one, count)[at] for name, one in given.items()} for at in range(count) if count > 1]
        return np.concatenate([self._embed_group(inputs, shown) for inputs in groups or [given]])

    def _embed_group(self, inputs: dict[str, np.ndarray], shown: Shown) -> np.ndarray:
        outputs = [self._run("vision_embeddings", one) for one in self._calls(inputs, shown)]
        data = np.concatenate([one.reshape(-1, one.shape[-1]) for one in outputs]) if outputs[1:] else outputs[0]
        for link in self.medium.then:
            if isinstance(link, Part):
                data = self._run(link.name, {link.takes: data} | arrays(link.inputs, [], shown, self.settings))
            else:
                filler = getattr(self.settings, link.filler) if link.filler else None
                data = gathered(data, self.call(link.order, shown), filler)
        return data.reshape(-1, data.shape[-1])

    def _calls(self, inputs: dict[str, np.ndarray], shown: Shown) -> list[dict[str, np.ndarray]]:
        if not self.medium.view_grids:
            return calls_of(self._completed(inputs), self._layout) if self._layout else [inputs]
        grids = {"view_grids": np.array(self.call(self.medium.view_grids, shown))}
        return [{name: one[name] for name in inputs} for one in calls_of(grids | inputs, Layout(vision_calls="view"))]

    def _completed(self, inputs: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
        """Pixels without a view are fed with no rows."""
        ports = self.parts["vision_embeddings"].inputs
        lacking = [name for name in self.medium.inputs if name in ports and name not in inputs]
        least = {name: list(ports[name].get_partial_shape().get_min_shape()) for name in lacking}
        return inputs | {name: np.zeros((0, *shape[1:]), np.float32) for name, shape in least.items()}

    def _run(self, part: str, inputs: Mapping[str, np.ndarray]) -> np.ndarray:
        if part not in self.parts:
            raise BadInput(f"The family runs openvino_{part}_model.xml, which this export lacks.")
        return next(iter(self.parts[part](inputs).values()))
