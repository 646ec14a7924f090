"""Paged attention on our own block tables, for language models with inputs that GenAI's engine cannot pass."""

from collections.abc import Sequence
from functools import partial
from itertools import zip_longest

import numpy as np
import openvino as ov
import openvino.opset13 as ops
from openvino._offline_transformations import paged_attention_transformation

from enabler_utils.errors import Blocked
from enabler_utils.prototype.blocks import BlockPool, BlockTables
from enabler_utils.prototype.config import GenerationConfig
from enabler_utils.prototype.decoding import Embed, Steps, decode
from enabler_utils.prototype.inputs import NamedInputs
from enabler_utils.prototype.inputs_embedder import Prompt
from enabler_utils.prototype.logits_graph import narrow_logits
from enabler_utils.prototype.search import search_for
from enabler_utils.prototype.stateful import family_inputs
from enabler_utils.prototype.submodel import Runtime


class PagedBackend:
    """Requests take turns, one step each, on one pool of blocks. Nothing is padded."""

    def __init__(self, runtime: Runtime, model: ov.Model) -> None:
        if runtime.device != "CPU":
            raise Blocked(f"This model's paged cache lives in host memory, so it runs on CPU, not {runtime.device}.")
        self.input_names = family_inputs(model)
        try:
            paged_attention_transformation(model)
        except RuntimeError as error:
            raise Blocked(f"OpenVINO cannot page this model's attention: {error} Use backend='stateful'.") from error
        sampled = ops.parameter([-1], np.int64, name="sampled_tokens_indices")
        sampled.output(0).get_tensor().set_names({"sampled_tokens_indices"})
        model.add_parameters([sampled])
        narrow_logits(model, lambda hidden: ops.gather(hidden, sampled, np.int64(0)), runtime.tap is not None)
        self._model = runtime.compile("language", model)
        self.pool = BlockPool(self._model)

    def reuse(self, ids: np.ndarray) -> int:
        return 0  # a request's blocks are freed when it ends

    def generate(
        self, prompts: Sequence[Prompt], inputs: Sequence[NamedInputs], config: GenerationConfig, embed: Embed
    ) -> Steps:
        searches = [search_for(prompt.ids, config) for prompt in prompts]
        tables = [BlockTables(self.pool) for _ in prompts]
        requests = [
            decode(partial(self._infer, table, named), embed, named, [search])
            for table, named, search in zip(tables, inputs, searches, strict=True)
        ]
        try:
            for stepped in zip_longest(*requests):
                for table, step in zip(tables, stepped, strict=True):
                    if step is None:
                        table.release()
                yield [search.answer for search in searches]
        finally:
            for table in tables:
                table.release()

    def _infer(self, tables: BlockTables, first: NamedInputs, inputs: NamedInputs, parents: np.ndarray) -> np.ndarray:
        """The transformed graph sees each token as a row of its own: [rows, tokens] becomes [rows * tokens, 1]."""
        fed, added = {}, {}
        for name, tensor in inputs.items():
            if name not in self._model.inputs:
                continue  # the block tables have replaced the attention mask
            if tensor.token_axis is None:
                fed[name] = first[name].value  # one row, which the graph broadcasts over all tokens
                continue
            shape, axis = tensor.value.shape, tensor.batch_axis
            fed[name] = tensor.value.reshape(*shape[:axis], -1, 1, *shape[axis + 2 :])
            if len(self._model.inputs[name].get_partial_shape()) < len(shape):
                added[name] = axis + 1  # without it, a trace could not tell [axes, tokens] from [rows, tokens]
        paging = tables.extend(parents, inputs["inputs_embeds"].value.shape[1])
        sampled = paging["subsequence_begins"][1:] - 1
        return self._model({**fed, **paging, "sampled_tokens_indices": sampled}, added)["logits"][:, -1]
