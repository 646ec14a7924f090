"""The `genai-server` runner: the route of OpenVINO Model Server, imitated on GenAI's wheel.

It follows that server's source at commit 7e4df0c7a, in src/llm/io_processing and src/llm/visual_language_model.
"""

import itertools
from typing import Any

import openvino as ov
import openvino_genai as genai

from enabler_utils.runners.worker.adapter import Question
from enabler_utils.runners.worker.failures import Unsupported
from enabler_utils.runners.worker.genai_adapter import GenAIAdapter
from enabler_utils.runners.worker.genai_serving import Submission

_TOP_K = 40  # when it samples, unless the request or the model sets one


class ModelServerAdapter(GenAIAdapter):
    always_batching = True

    def _submission(self, request: Question) -> Submission:
        """Each request brings its whole conversation, and the server applies the template itself."""
        if request.videos():
            raise Unsupported("OpenVINO Model Server takes no video in a chat request.")
        numbers = itertools.count()

        def text_of(part: Any) -> str:
            return part if isinstance(part, str) else f"<ov_genai_image_{next(numbers)}>"

        history = genai.ChatHistory()
        for message in request.messages:
            content = ""
            for part in message.parts:
                content += "\n" * bool(content) + text_of(part)
            history.append({"role": message.role, "content": content, **message.fields})
        switches = dict(request.probe.template_arguments)
        tools = switches.pop("tools", None)
        prompt = self._pipeline.get_tokenizer().apply_chat_template(history, True, "", tools, switches or None)
        config = self._configure(request)
        config.apply_chat_template = False
        if config.do_sample and "top_k" not in request.asked and config.top_k == genai.GenerationConfig().top_k:
            config.top_k = _TOP_K
        return Submission(prompt, [ov.Tensor(picture.decode()) for picture in request.pictures()], config)
