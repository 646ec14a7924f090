"""The `genai-text` runner: GenAI's untouched pipeline, of which only the answer's text is seen."""

from dataclasses import replace

from enabler_utils.runners.kind import Ability, Kind
from enabler_utils.runners.serving import CUT
from enabler_utils.runners.worker.adapter import Adapter, Answer, Question
from enabler_utils.runners.worker.messages import REFUSALS

KIND = Kind(
    "genai-text",
    f"{__name__}:TextOnly",
    ("openvino", "openvino-genai", "openvino-tokenizers"),
    observes=("generation",),
    takes_substitutes=False,
    can=Ability.REQUEST_SETTINGS | Ability.TAGS,
)


class TextOnly(Adapter):
    def renew(self) -> None:
        from enabler_utils.runners.worker.genai_adapter import GenAIAdapter

        self._genai = GenAIAdapter(replace(self.setup, paged=True, taps=False), self.recorder)
        self._genai.renew()
        self.info[REFUSALS] = self._genai.info.get(REFUSALS, {})

    def generate(self, request: Question) -> Answer:
        text = self._genai.generate(request).text
        self.info[CUT] = self._genai.info.get(CUT, False)
        return Answer(None, text)
