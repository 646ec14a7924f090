"""SmolVLM: Idefics3, whose marker tokens the tokenizer may rename."""

from enabler_utils.families.idefics3.prototype import Idefics3InputsEmbedder


class SmolVLMInputsEmbedder(Idefics3InputsEmbedder):
    def markers(self) -> tuple[str, str]:
        around, thumbnail = super().markers()
        named = self.special_tokens
        return named.get("fake_image_token", around), named.get("global_image_token", thumbnail)
