from enabler_utils.prototype.inputs import Zero
from enabler_utils.prototype.inputs_embedder import InputsEmbedder


class Gemma3InputsEmbedder(InputsEmbedder):
    def normalize_prompt(self, prompt, images):
        begin, end = self.special_tokens["boi_token"], self.special_tokens["eoi_token"]
        return super().normalize_prompt(prompt.replace(begin, f"\n\n{begin}{self.image_token}{end}\n\n"), images)

    def get_language_model_inputs(self, prompt):
        is_image = prompt.new_ids[None] == self.image_token_id
        return {**super().get_language_model_inputs(prompt), "token_type_ids": Zero(is_image)}
