"""Decoding on the stateful IR, whose key-value cache lives inside the model and can outlast a chat turn."""

from collections.abc import Sequence

import numpy as np
import openvino as ov
import openvino.opset13 as ops

from enabler_utils.errors import BadInput
from enabler_utils.prototype.config import GenerationConfig
from enabler_utils.prototype.decoding import Embed, Steps, decode
from enabler_utils.prototype.inputs import NamedInputs, stack
from enabler_utils.prototype.inputs_embedder import Prompt
from enabler_utils.prototype.logits_graph import narrow_logits
from enabler_utils.prototype.search import search_for
from enabler_utils.prototype.submodel import Runtime, port_name


def family_inputs(model: ov.Model) -> list[str]:
    """The inputs of a stateful language IR that a family must supply."""
    names = [port_name(port) for port in model.inputs]
    if "beam_idx" not in names:
        raise BadInput("The language IR is not stateful: it has no beam_idx. Export it without --disable-stateful.")
    return [name for name in names if name != "beam_idx"]


class StatefulBackend:
    def __init__(self, runtime: Runtime, model: ov.Model) -> None:
        self.input_names = family_inputs(model)
        last = np.array([-1])
        narrow_logits(model, lambda hidden: ops.gather(hidden, last, np.int64(1)), runtime.tap is not None)
        self._model = runtime.compile("language", model)
        self._cached_ids: list[int] = []

    def reuse(self, ids: np.ndarray) -> int:
        held, self._cached_ids = self._cached_ids, []
        limit = min(len(held), len(ids) - 1)  # one token must be fed to get logits
        differing = np.flatnonzero(ids[:limit] != held[:limit])
        keep = int(differing[0]) if len(differing) else limit
        return keep if keep and (keep == len(held) or self._trim(len(held), keep)) else 0

    def generate(
        self, prompts: Sequence[Prompt], inputs: Sequence[NamedInputs], config: GenerationConfig, embed: Embed
    ) -> Steps:
        self._cached_ids = []
        if not prompts[0].cached:
            self._model.request.reset_state()
        searches = [search_for(prompt.ids, config) for prompt in prompts]
        yield from decode(self._infer, embed, stack(inputs), searches)
        if len(prompts) == 1 and config.num_beams == 1:
            self._cached_ids = prompts[0].ids.tolist() + searches[0].answer[:-1]  # the last token was never fed

    def _infer(self, inputs: NamedInputs, parents: np.ndarray) -> np.ndarray:
        values = {name: tensor.value for name, tensor in inputs.items()}
        return self._model({**values, "beam_idx": parents})["logits"][:, -1]

    def _trim(self, held: int, keep: int) -> bool:
        """Drop the cache's tail: an answer, written back as text, often tokenizes in another way."""
        for state in self._model.request.query_state():
            tensor = state.state  # [1, heads, tokens, head size]
            if len(tensor.shape) != 4 or tensor.shape[2] != held:
                return False  # a recurrent state cannot be wound back
            kept = np.ascontiguousarray(tensor.data[:, :, :keep])
            state.state = ov.Tensor(kept, ov.Shape(kept.shape), tensor.element_type)
        return True
