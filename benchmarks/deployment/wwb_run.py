"""What who-what-benchmark's command does for a visual-text model, but on our samples, which its command cannot take.

python -m benchmarks.deployment.wwb_run CHECKPOINT EXPORT DATASET GROUND_TRUTH_CSV TOKENS
"""

import json
import sys
from pathlib import Path

from PIL import Image
from transformers import AutoProcessor
from whowhatbench import VisualTextEvaluator
from whowhatbench.model_loaders import load_model


def main(checkpoint, export, dataset, truth, tokens):
    parts = [json.loads(line)["messages"][0]["content"] for line in Path(dataset).read_text().splitlines()]
    samples = {
        "prompts": [text["text"] for _, text in parts],
        "images": [Image.open(picture["image_url"]["url"]).convert("RGB") for picture, _ in parts],
        "videos": [None] * len(parts),
    }
    processor, is_known = AutoProcessor.from_pretrained(checkpoint), Path(truth).is_file()
    evaluator = VisualTextEvaluator(
        base_model=None if is_known else load_model("visual-text", checkpoint, use_hf=True),
        gt_data=truth if is_known else None,
        test_data=samples,
        tokenizer=processor.tokenizer,
        processor=processor,
        max_new_tokens=int(tokens),
    )
    evaluator.dump_gt(truth)
    print(evaluator.score(load_model("visual-text", export))[1], file=sys.stderr)


if __name__ == "__main__":
    main(*sys.argv[1:])
