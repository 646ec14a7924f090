"""What transformers and optimum-intel share: the processor and `generate`."""

import copy
import hashlib
import inspect
from abc import abstractmethod
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from functools import cached_property, partial
from typing import Any

import numpy as np
import torch
import transformers
from PIL import Image
from transformers import image_transforms, image_utils

from enabler_utils.models.context import context_length, too_long
from enabler_utils.models.tagged import tokenizer_of
from enabler_utils.probes.probe import Message, Picture
from enabler_utils.runners.worker.adapter import Adapter, Answer, Question, overridden
from enabler_utils.runners.worker.chat_inputs import process_with_template
from enabler_utils.runners.worker.failures import Refused, TooLong, Unsupported
from enabler_utils.runners.worker.generation_settings import FIELDS
from enabler_utils.runners.worker.request_settings import generate_arguments
from enabler_utils.runners.worker.untemplated import process_without_template, takes_chats

# These change the values of pixels and not their number, and take most of a processor's time.
_GEOMETRY_ONLY = {"resample": Image.Resampling.NEAREST, "do_rescale": False, "do_normalize": False}
# None of these changes a token, but a trace needs a plain cache, and `generate` to return the ids alone.
_PLAIN = {
    **dict.fromkeys(("return_dict_in_generate", "output_attentions", "output_hidden_states"), False),
    **dict.fromkeys(("cache_implementation", "low_memory")),
}
_NEEDS_A_PICTURE = "The model takes no prompt without a picture."


def as_array(value: Any) -> np.ndarray:
    """NumPy has no bf16. float32 holds each of its values exactly."""
    if isinstance(value, torch.Tensor):
        return (value.float() if value.dtype is torch.bfloat16 else value).detach().numpy()
    return np.asarray(value)


def _rows_first(image: np.ndarray, *arguments: Any, **options: Any) -> Any:
    is_flat = image.ndim == 3 and image.shape[0] in (1, 3) and image.shape[2] == 3
    guess = image_utils.infer_channel_dimension_format
    return image_utils.ChannelDimension.LAST if is_flat else guess(image, *arguments, **options)


def remembering_last(function: Callable[..., Any]) -> Callable[..., Any]:
    """Skip a call whose arguments equal the last one's, so that one image under several prompts is encoded once."""
    last: dict[str, Any] = {}

    def identity(value: Any) -> Any:
        if isinstance(value, torch.Tensor | np.ndarray):
            array = np.ascontiguousarray(as_array(value))
            return array.shape, str(array.dtype), hashlib.sha256(array.data).hexdigest()
        if isinstance(value, dict):
            return {key: identity(item) for key, item in value.items()}
        return [identity(item) for item in value] if isinstance(value, list | tuple) else value

    def call(*args: Any, **kwargs: Any) -> Any:
        key = identity([args, kwargs])
        if last.get("key") != key:
            last.clear()
            last.update(result=function(*args, **kwargs), key=key)
        result = last["result"]
        return copy.copy(result) if isinstance(result, transformers.utils.ModelOutput) else result  # callers edit it

    vars(call)["remembered"] = last
    return call


class HuggingFaceAdapter(Adapter):
    @abstractmethod
    def load_model(self) -> Any:
        """The model, with the recorder attached."""

    @cached_property
    def model(self) -> Any:
        model = self.load_model()
        image_processor = getattr(self.processor, "image_processor", None)
        self.info |= {"transformers": transformers.__version__, "image_processor": type(image_processor).__name__}
        return model

    def usable_generation_config(self) -> Any:
        """None unless the library would refuse or drop the model's file over a field that we override."""
        stored = self.files.generation_config
        try:
            transformers.GenerationConfig.from_dict(dict(stored))
        except ValueError as error:
            self.note_refusal("transformers", str(error))
            kept = {name: v for name, v in stored.items() if name not in FIELDS or FIELDS[name].treatment == "kept"}
            return transformers.GenerationConfig.from_dict(kept)
        return None

    @cached_property
    def processor(self) -> Any:
        return transformers.AutoProcessor.from_pretrained(
            self.setup.folder, trust_remote_code=self.setup.trust_remote_code
        )

    @property
    def tokenizer(self) -> Any:
        return tokenizer_of(self.processor)

    @property
    def _image_processor(self) -> Any:
        return getattr(self.processor, "image_processor", self.processor)

    def stateful_objects(self) -> Iterable[Any]:
        """Those whose attributes a request may set, as Qwen's models do with `rope_deltas`."""
        return self.model.modules()

    @cached_property
    def _as_loaded(self) -> list[tuple[Any, dict[str, Any]]]:
        return [(holder, dict(vars(holder))) for holder in self.stateful_objects()]

    def renew(self) -> None:
        for holder, attributes in self._as_loaded:
            # Hooks stay, so the note that they are in place must too, or transformers collects each hidden state twice.
            of_hooks = {name: value for name, value in vars(holder).items() if "hooks" in name}
            vars(holder).clear()
            vars(holder).update(attributes | of_hooks)

    def tokenize(self, texts: list[str]) -> list[list[int]]:
        return [self.tokenizer.encode(text, add_special_tokens=False) for text in texts]

    def _geometry_only(self) -> AbstractContextManager[None]:
        settings = vars(self._image_processor)
        return overridden(settings, **{name: value for name, value in _GEOMETRY_ONLY.items() if name in settings})

    def observe_geometry(self, request: Question) -> None:
        with self._geometry_only():
            inputs = self._prepare(request)
        if not torch.is_tensor(inputs.get("pixel_values")):  # only the model knows what it makes of these
            self.generate(request)
            return
        self.recorder.see("text_embeddings.in.input", inputs["input_ids"].numpy())
        for name, dtype in (("pixel_values", np.float32), ("aspect_ratio_ids", np.int64)):
            if name in inputs:
                self.recorder.see(f"vision_embeddings.in.{name}", as_array(inputs[name]).astype(dtype, copy=False))

    def generate(self, request: Question) -> Answer:
        pixels = inspect.signature(type(self.model).generate).parameters.get("pixel_values")
        if pixels and pixels.default is pixels.empty and not request.pictures():
            raise Unsupported(_NEEDS_A_PICTURE)
        inputs = self._prepare(request)
        self._check_length(inputs["input_ids"].shape[1])
        config = self.model.generation_config
        settings = {k: v for k, v in (request.settings | _PLAIN).items() if getattr(config, k, v) != v}
        beams = settings.pop("num_beams", config.num_beams or 1)
        settings |= {"num_beams": 1, "max_new_tokens": request.max_new_tokens}
        if getattr(config, "stop_strings", None):
            settings["tokenizer"] = self.tokenizer
        if request.forced:
            settings |= {"eos_token_id": [np.iinfo(np.int32).max], "pad_token_id": 0}
        elif request.probe.stop_ids:
            own = self.model.generation_config.eos_token_id
            settings["eos_token_id"] = [*([] if own is None else np.ravel(own).tolist()), *request.probe.stop_ids]
        settings |= generate_arguments(request, self.tokenizer, inputs["input_ids"].shape[1])
        with torch.inference_mode():
            if request.probe.has_beams:
                # A beam search repeats the prompt and its images for each beam, so the prefill is observed alone.
                self.model.generate(**inputs, **settings | {"max_new_tokens": 1})
                self.recorder.repeat_prefill()
            output = self.model.generate(**inputs, **settings | {"num_beams": beams})
        ids = output[0, inputs["input_ids"].shape[1] :].tolist()
        text = self.tokenizer.decode(ids, skip_special_tokens=True, clean_up_tokenization_spaces=False)
        return Answer(ids, request.until_stop(text))

    def _check_length(self, tokens: int) -> None:
        config = self.model.config
        text = getattr(config, "text_config", None) or getattr(config, "llm_config", config)
        context = context_length(text if isinstance(text, dict) else text.to_dict())
        if context and tokens > context:
            raise TooLong(too_long("With its template and images, the prompt", tokens, context))

    def _prepare(self, request: Question) -> Any:
        images = [Image.fromarray(picture.decode()) for picture in request.pictures()]
        with self._channels_last(images):
            try:
                return self._process(request, images)
            except Exception:
                if images and hasattr(self.processor, "image_processor"):
                    try:
                        self.processor.image_processor(images)
                    except (ValueError, RuntimeError, ZeroDivisionError) as error:  # the last two for a side of 0
                        raise Refused(str(error)) from error
                if not images and not request.videos() and self._needs_a_picture():
                    raise Unsupported(_NEEDS_A_PICTURE) from None
                raise

    def _needs_a_picture(self) -> bool:
        """Whether the processor refuses the plainest text, and takes the same with a picture."""
        picture, taken = Image.new("RGB", (64, 64)), []
        for images in ([], [picture]):
            with suppress(Exception):
                parts: list[Any] = [*(Picture.of(np.asarray(image)) for image in images), "Hello"]
                self._process(Question.of(Message("user", parts)), images)
                taken.append(bool(images))
        return taken == [True]

    @contextmanager
    def _channels_last(self, images: list[Image.Image]) -> Iterator[None]:
        """Unless told, the NumPy processors take the rows of a picture 1 or 3 pixels high for its channels."""
        preprocess = getattr(self._image_processor, "preprocess", None)
        with ExitStack() as stack:
            if preprocess and "input_data_format" in inspect.signature(preprocess).parameters:
                if any(image.height in (1, 3) for image in images):
                    told = partial(preprocess, input_data_format="channels_last")
                    stack.enter_context(overridden(vars(self._image_processor), preprocess=told))
                if all(image.width > 3 for image in images):  # padding guesses again, once a sliver is scaled
                    stack.enter_context(overridden(vars(image_transforms), infer_channel_dimension_format=_rows_first))
            yield

    def _process(self, request: Question, images: list[Image.Image]) -> Any:
        if not takes_chats(self.processor, self.model.config):
            if request.videos():
                raise Unsupported("The model's processor has no chat template, so there is no reference for a video.")
            return process_without_template(self.processor, self.model.config, request, images)
        return process_with_template(self.processor, request, images)
