"""The baseline: today's practice. The same `generate` calls as steps 2 and 3, in one process, comparing text.

python -m benchmarks.plain_script CHECKPOINT IR_DIR [--candidate-only]
"""

import sys

from PIL import Image

from enabler_utils.probes.defaults import image_probes, text_probes
from enabler_utils.prototype import VLMPipeline
from enabler_utils.runners.runner import STRICT

NEW_TOKENS = 24
TEXTS, IMAGES = text_probes([], NEW_TOKENS), image_probes([], [], NEW_TOKENS)


def candidate_answers(export):
    pipeline = VLMPipeline(export, **STRICT)
    return [
        pipeline.generate(
            probe.turns[0].parts[-1], [picture.decode() for picture in probe.pictures], max_new_tokens=NEW_TOKENS
        ).texts[0]
        for probe in TEXTS + IMAGES
    ]


def reference_answers(model, processor, probes):
    answers = []
    for probe in probes:
        content = [{"type": "image", "image": Image.fromarray(picture.decode())} for picture in probe.pictures]
        messages = [{"role": "user", "content": [*content, {"type": "text", "text": probe.turns[0].parts[-1]}]}]
        inputs = processor.apply_chat_template(
            messages, add_generation_prompt=True, tokenize=True, return_dict=True, return_tensors="pt"
        )
        ids = model.generate(**inputs, max_new_tokens=NEW_TOKENS, do_sample=False)
        answers.append(processor.decode(ids[0, inputs["input_ids"].shape[1] :], skip_special_tokens=True))
    return answers


def main(checkpoint, export, *flags):
    candidate = candidate_answers(export)
    if "--candidate-only" in flags:
        return
    import torch
    from optimum.intel import OVModelForVisualCausalLM
    from transformers import AutoModelForImageTextToText, AutoProcessor

    processor = AutoProcessor.from_pretrained(checkpoint)
    exported = OVModelForVisualCausalLM.from_pretrained(export, ov_config=dict(STRICT))
    optimum = reference_answers(exported, processor, TEXTS + IMAGES)
    original = AutoModelForImageTextToText.from_pretrained(checkpoint, dtype=torch.float32)
    if candidate != optimum or reference_answers(original, processor, IMAGES) != optimum[len(TEXTS) :]:
        sys.exit("The answers differ.")


if __name__ == "__main__":
    main(*sys.argv[1:])
