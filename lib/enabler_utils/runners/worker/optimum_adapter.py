"""The `optimum` runner: optimum-intel on the IR, observed where it calls each compiled sub-model."""

from functools import wraps
from importlib.metadata import version
from typing import Any

import numpy as np
import openvino as ov
import torch
from openvino.utils.data_helpers import OVDict
from optimum.intel import OVModelForVisualCausalLM

from enabler_utils.core.ir.head import head_of
from enabler_utils.core.ir.parts import HIDDEN, LOGITS
from enabler_utils.runners.traces.recorder import Recorder
from enabler_utils.runners.worker.adapter import Answer, Question
from enabler_utils.runners.worker.huggingface import HuggingFaceAdapter, as_array, remembering_last
from enabler_utils.runners.worker.input_helper import helper_difference

_SETTINGS = ("INFERENCE_PRECISION_HINT", "KV_CACHE_PRECISION", "DYNAMIC_QUANTIZATION_GROUP_SIZE")


class _Observed:
    """Stands in for a compiled sub-model."""

    def __init__(self, part: str, compiled: ov.CompiledModel, recorder: Recorder) -> None:
        self._part, self._compiled, self._recorder = part, compiled, recorder
        self._request = compiled.create_infer_request()
        self._infer = self._request.infer if self._request.query_state() else remembering_last(self._request.infer)

    def forget(self) -> None:
        self._request.reset_state()

    def __getattr__(self, name: str) -> Any:
        return getattr(self._compiled, name)

    def __call__(self, inputs: Any, **options: Any) -> OVDict:
        if not isinstance(inputs, dict):
            inputs = dict(enumerate(inputs if isinstance(inputs, list | tuple) else [inputs]))
        named = {self._compiled.input(key).any_name: as_array(value) for key, value in inputs.items()}
        outputs = self._infer({name: self._see("in", name, value) for name, value in named.items()}, **options)
        # Copies, since optimum-intel writes into some outputs that we remember.
        return OVDict({port: self._see("out", port.any_name, value).copy() for port, value in outputs.items()})

    def _see(self, direction: str, name: str, value: np.ndarray) -> np.ndarray:
        return self._recorder.see(f"{self._part}.{direction}.{name}", value)


class OptimumAdapter(HuggingFaceAdapter):
    def load_model(self) -> Any:
        model = OVModelForVisualCausalLM.from_pretrained(
            self.setup.folder,
            device=self.setup.device,
            ov_config={"CACHE_DIR": "", **self.setup.properties},  # on a GPU it would write a cache into the folder
            compile=False,
            export=False,
            trust_remote_code=self.setup.trust_remote_code,
        )
        model.generation_config = self.usable_generation_config() or model.generation_config
        language = model.language_model
        head = head_of(language.model)
        hidden = language.model.get_result_index(language.model.add_outputs(head.input_value(0))[0]) if head else None
        model.compile()
        compiled = {"language": language.request.get_compiled_model(), "text_embeddings": language.text_emb_request}
        for name, part in model.components.items():
            if isinstance(getattr(part, "request", None), ov.CompiledModel):
                compiled[name], part.request = part.request, _Observed(name, part.request, self.recorder)
        self._hook_ids(model)
        self._hook_language(language, hidden)
        self.info |= {
            "optimum-intel": version("optimum-intel"),
            "openvino": ov.get_version(),
            "backend": "stateful",
            "model_class": type(model).__name__,
            "settings": {name: _settings_in_force(part) for name, part in compiled.items()},
        }
        return model

    def stateful_objects(self) -> list[Any]:
        return [self.model, self.model.language_model]

    def renew(self) -> None:
        super().renew()
        for part in self.model.components.values():
            if isinstance(getattr(part, "request", None), _Observed):
                part.request.forget()

    def generate(self, request: Question) -> Answer:
        known, kind = self.info.setdefault("input_helper", {}), "image" if request.pictures() else "text"
        if kind not in known and not self.setup.logits_only:
            with self._geometry_only():
                known[kind] = helper_difference(self.model, self.processor, self._prepare, kind == "image")
        return super().generate(request)

    def _hook_ids(self, model: Any) -> None:
        """Not at the text embeddings: for some families optimum-intel blanks the placeholders before it embeds."""
        forward = model.forward

        @wraps(forward)  # `generate` reads its signature
        def observed(*, input_ids: torch.Tensor, **kwargs: Any) -> Any:
            if self.recorder.step and input_ids.shape[1] > 1:
                raise ValueError(
                    "It feeds the whole prompt again for each new token, so it does not work with transformers "
                    f"{self.info['transformers']} on this model. Use an older transformers, or another reference."
                )
            ids = self.recorder.see("text_embeddings.in.input", input_ids.numpy())
            return forward(input_ids=torch.from_numpy(ids), **kwargs)

        model.forward = observed

    def _hook_language(self, language: Any, hidden: int | None) -> None:
        """`hidden` is the output that holds the last hidden state. Some exports have it already."""
        prepare_inputs, forward = language.prepare_inputs, language.forward

        def observed_inputs(*args: Any, **kwargs: Any) -> dict[str, np.ndarray]:
            inputs = prepare_inputs(*args, **kwargs)
            return {name: self.recorder.see(f"language.in.{name}", as_array(value)) for name, value in inputs.items()}

        def observed_forward(*args: Any, **kwargs: Any) -> Any:
            output = forward(*args, **kwargs)
            if hidden is not None:
                self.recorder.see(HIDDEN, language.request.output_tensors[hidden].data)
            output.logits = torch.from_numpy(self.recorder.see(LOGITS, output.logits[:, -1:].numpy()))
            return output

        language.prepare_inputs, language.forward = observed_inputs, observed_forward


def _settings_in_force(compiled: ov.CompiledModel) -> dict[str, str]:
    supported = compiled.get_property("SUPPORTED_PROPERTIES")
    values = {name: compiled.get_property(name) for name in _SETTINGS if name in supported}
    return {name: v.get_type_name() if isinstance(v, ov.Type) else str(v) for name, v in values.items()}
