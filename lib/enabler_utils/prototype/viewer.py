"""Runs one medium of a description: frames in, rows of embeddings out."""

import traceback
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np

from enabler_utils.blocks import Medium, Part, Pixels, Run, Shown, View
from enabler_utils.blocks.render import arrays, gathered
from enabler_utils.blocks.settings import Size
from enabler_utils.errors import BadInput
from enabler_utils.models.files import ModelFiles
from enabler_utils.models.layout import Layout, calls_of, layout_of

if TYPE_CHECKING:
    from enabler_utils.prototype.submodel import SubModel

T = TypeVar("T")


@dataclass(frozen=True)
class Preprocessed:
    inputs: dict[str, np.ndarray]  # by the names of the vision IR's inputs
    grid: Size = (1, 1)  # rows and columns of tiles or tokens, as the family needs them
    original: Size = (0, 0)  # the picture's height and width
    groups: int = 1  # of frames, which follow each other on the first axis of each input


@contextmanager
def refusing(picture: View) -> Iterator[None]:
    """Only what a pure function raises counts. The errors of NumPy and of a family's methods are faults."""
    try:
        yield
    except (ValueError, ZeroDivisionError) as error:
        *_, (frame, _) = traceback.walk_tb(error.__traceback__)
        is_method = not isinstance(frame.f_locals.get("self", picture), View)
        if is_method or frame.f_globals["__name__"].startswith(("numpy", "PIL", arrays.__module__)):
            raise
        raise BadInput(f"A {picture.width}x{picture.height} picture is refused: {error}.") from error


class Viewer:
    def __init__(
        self, medium: Medium, files: ModelFiles, parts: Mapping[str, "SubModel"], settings: Any, first: str = Run.part
    ) -> None:
        self.medium, self.parts, self.settings, self._first = medium, parts, settings, first
        self._layout = layout_of(files.folder)
        self.nearest = False  # for a caller that wants only the shapes

    def call(self, function: Callable[[Shown, Any], T], shown: Shown) -> T:
        with refusing(shown.picture):
            return function(shown, self.settings)

    def preprocess(self, frames: Sequence[np.ndarray], shown: Shown) -> Preprocessed:
        names = [one.frames for one in self.medium.inputs.values() if isinstance(one, Pixels) and one.frames]
        length = getattr(self.settings, names[0]) if names else 1
        with refusing(shown.picture):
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
        outputs = [self.run(inputs, shown) for inputs in groups or [given]]
        return np.concatenate([one.reshape(-1, one.shape[-1]) for one in outputs])

    def run(self, inputs: dict[str, np.ndarray], shown: Shown) -> np.ndarray:
        """One picture, or one group of frames, through all parts and links."""
        outputs = [self._run(self._first, one) for one in self._calls(inputs, shown)]
        data = np.concatenate([one.reshape(-1, one.shape[-1]) for one in outputs]) if outputs[1:] else outputs[0]
        for link in self.medium.then:
            if isinstance(link, Part):
                data = self._run(link.name, {link.takes: data} | arrays(link.inputs, [], shown, self.settings))
            else:
                filler = getattr(self.settings, link.filler) if link.filler else None
                data = gathered(data, self.call(link.order, shown), filler)
        return data

    def _calls(self, inputs: dict[str, np.ndarray], shown: Shown) -> list[dict[str, np.ndarray]]:
        if not self.medium.view_grids:
            return calls_of(self._completed(inputs), self._layout) if self._layout else [inputs]
        grids = {"view_grids": np.array(self.call(self.medium.view_grids, shown))}
        return [{name: one[name] for name in inputs} for one in calls_of(grids | inputs, Layout(vision_calls="view"))]

    def _completed(self, inputs: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
        """Pixels without a view are fed with no rows."""
        ports = self.parts[self._first].inputs
        lacking = [name for name in self.medium.inputs if name in ports and name not in inputs]
        least = {name: list(ports[name].get_partial_shape().get_min_shape()) for name in lacking}
        return inputs | {name: np.zeros((0, *shape[1:]), np.float32) for name, shape in least.items()}

    def _run(self, part: str, inputs: Mapping[str, np.ndarray]) -> np.ndarray:
        if part not in self.parts:
            raise BadInput(f"The family runs openvino_{part}_model.xml, which this export lacks.")
        return next(iter(self.parts[part](inputs).values()))
