"""Family files as the first release wrote and documented them, on today's prototype."""

from collections import defaultdict

import numpy as np
import pytest

from enabler_utils.probes.images import card
from enabler_utils.prototype import VLMPipeline
from support import tiny
from support.released import RELEASE

PICTURE = card(131, 57).decode()
EVERY_HOOK = """
import numpy as np
from enabler_utils.prototype.families.mistral3 import Mistral3InputsEmbedder, Mistral3VisionEncoder
from enabler_utils.prototype.inputs import LanguageInput

CALLED = set()

def watched(base, name):
    def method(self, *arguments):
        CALLED.add(name)
        return getattr(base, name)(self, *arguments)
    return method

class Counting(LanguageInput):
    def next_value(self, embeddings):
        CALLED.add("next_value")
        return self.value[:, -1:] + 1

class Encoder(Mistral3VisionEncoder):
    defaults = {**Mistral3VisionEncoder.defaults, "mine": 7}

    def embed(self, preprocessed):
        assert self.settings["mine"] == 7 and self.files.config["model_type"] == "mistral3"
        assert preprocessed.grid and callable(self.parts["multi_modal_projector"].first_output)
        return watched(Mistral3VisionEncoder, "embed")(self, preprocessed)

class Family(Mistral3InputsEmbedder):
    vision_encoder_class = Encoder
    called = CALLED

    def get_language_model_inputs(self, prompt):
        positions = Counting(np.arange(prompt.cached, len(prompt.ids))[None], batch_axis=0)
        assert positions.value.size == len(prompt.new_ids)
        return {**super().get_language_model_inputs(prompt), "position_ids": positions}

for name in ("preprocess", "target_size", "resize", "normalize"):
    setattr(Encoder, name, watched(Mistral3VisionEncoder, name))
for name in ("apply_chat_template", "normalize_prompt", "tokenize", "expand_image", "embed_tokens", "merge"):
    setattr(Family, name, watched(Mistral3InputsEmbedder, name))
"""


def run(family, family_file=None):
    """The pipeline, and every tensor that its sub-models saw."""
    seen = defaultdict(list)

    def tap(label, array):
        seen[label].append(np.array(array))
        return array

    pipeline = VLMPipeline(tiny.export(family), family_file=family_file, tap=tap, INFERENCE_PRECISION_HINT="f32")
    pipeline.generate("What?", images=[PICTURE], max_new_tokens=3, ignore_eos=True)
    assert len(seen["language.out.logits"]) == 3
    return pipeline, seen


@pytest.mark.parametrize("family", ["idefics3", "mistral3", "got_ocr2", "mllama"])
def test_a_starter_computes_what_the_built_in_family_does(family):
    _, ours = run(family, RELEASE / "families" / f"{family}.py")
    np.testing.assert_equal(dict(ours), dict(run(family)[1]))


@pytest.mark.parametrize(("family", "name"), [("llava", "inputs_embeds"), ("gemma3", "token_type_ids")])
def test_the_examples_of_the_guide_run(family, name):
    _, seen = run(family, RELEASE / "families" / f"guide_{family}.py")
    assert seen[f"language.in.{name}"][0].any() and seen["vision_embeddings.in.pixel_values"]


def test_every_method_of_the_guide_is_still_called(tmp_path):
    (tmp_path / "mine.py").write_text(EVERY_HOOK, encoding="utf-8")
    pipeline, seen = run("mistral3", tmp_path / "mine.py")
    assert pipeline.inputs_embedder.called == {
        *("preprocess", "target_size", "resize", "normalize", "embed", "next_value"),
        *("apply_chat_template", "normalize_prompt", "tokenize", "expand_image", "embed_tokens", "merge"),
    }
    np.testing.assert_equal(seen["language.out.logits"], run("mistral3")[1]["language.out.logits"])
