"""Steps 1 to 3 on random bf16 weights in the shape of Qwen2.5-VL-7B: memory and disk against the checkpoint's size.

python -m benchmarks.real_size FOLDER [--layers 28] [--vision-layers 32] [--weight-format F] [--max-new-tokens N]

The full shape takes 35 GB in FOLDER. A second run goes on from what the first has left there, and measures only that.
"""

import argparse
import json
import math
import shutil
import sys
import zlib
from dataclasses import dataclass
from functools import partial
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))  # the tokenizer and the processor are the tiny model's

from benchmarks.measure import GB, run_module, show, size_of

from enabler_utils.core.jobs.processes import child_environment
from enabler_utils.core.jobs.protocol import Request
from enabler_utils.core.store.folders import FolderJob, make_folders
from support import tiny

TEXT = {
    **{"hidden_size": 3584, "intermediate_size": 18944, "num_attention_heads": 28, "num_key_value_heads": 4},
    **{"vocab_size": 152064, "max_position_embeddings": 128000, "rope_theta": 1e6, "rms_norm_eps": 1e-6},
    "rope_scaling": {"type": "mrope", "mrope_section": [16, 24, 24]},
}
VISION = {"hidden_size": 1280, "intermediate_size": 3420, "num_heads": 16, "out_hidden_size": 3584}


def _random(name, shape, words):
    """Activations stay near 1, and the answers are words of the tiny vocabulary."""
    import torch

    noise = torch.randn(shape, generator=torch.Generator().manual_seed(zlib.crc32(name.encode())))
    if len(shape) == 1:
        return noise.mul_(0.1).add_(name.endswith("weight"))
    noise.mul_(0.5 if "embed_tokens" in name else 1 / math.sqrt(math.prod(shape[1:])))
    if name == "lm_head.weight":
        noise.mul_(0.25)[words] *= 4
    return noise


@dataclass(frozen=True)
class Build(Request[None]):
    small: Path
    layers: int
    vision_layers: int
    target: Path

    def perform(self):
        import torch
        import transformers
        from safetensors.torch import save_file

        shutil.copytree(
            self.small, self.target, ignore=shutil.ignore_patterns("*.safetensors", ".*"), dirs_exist_ok=True
        )
        settings = tiny.RECIPES["qwen2_5_vl"]().config
        whole = [*range(7, self.vision_layers - 1, 8), self.vision_layers - 1]
        vision = settings["vision_config"] | VISION | {"depth": self.vision_layers, "fullatt_block_indexes": whole}
        settings |= TEXT | {"num_hidden_layers": self.layers, "vision_config": vision, "dtype": "bfloat16"}
        config = transformers.AutoConfig.for_model(**settings)
        config.architectures = ["Qwen2_5_VLForConditionalGeneration"]
        config.save_pretrained(self.target)
        with torch.device("meta"):
            model = transformers.AutoModelForImageTextToText.from_config(config)
        vocabulary = transformers.AutoTokenizer.from_pretrained(self.small).get_vocab()
        words = [index for token, index in vocabulary.items() if token.lstrip("Ġ").isascii() and token[1:].isalpha()]
        files, shard, parameters = {}, {}, list(model.named_parameters())
        for number, (name, parameter) in enumerate(parameters, 1):
            shard[name] = _random(name, parameter.shape, words).bfloat16()
            if number == len(parameters) or sum(tensor.nbytes for tensor in shard.values()) > GB:
                save_file(shard, self.target / (file := f"model-{number:05}.safetensors"), {"format": "pt"})
                files, shard = files | dict.fromkeys(shard, file), {}
        (self.target / "model.safetensors.index.json").write_text(json.dumps({"metadata": {}, "weight_map": files}))


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folder", type=Path)
    for name, default in {"layers": 28, "vision-layers": 32, "weight-format": "original", "max-new-tokens": 24}.items():
        parser.add_argument(f"--{name}", type=type(default), default=default)
    given = parser.parse_args()
    shape = {"layers": given.layers, "vision_layers": given.vision_layers}
    checkpoint = given.folder.absolute() / f"qwen2.5-vl-{given.layers}-{given.vision_layers}"
    job = FolderJob(checkpoint, shape, partial(Build, tiny.checkpoint("qwen2_5_vl"), *shape.values()))
    root = Path(__file__).parents[1]
    variables = child_environment([root, root / "tests"])
    make_folders([job], ".built.json", variables, given.folder / "build.log", "Writing the checkpoint")

    out, size = given.folder / f"outputs-{checkpoint.name}-{given.weight_format}", size_of(checkpoint) / GB
    arguments = ["-p", "weight_format", given.weight_format, "-p", "max_new_tokens", given.max_new_tokens]
    # The status is 0 only if every step passed, so a false alarm ends the benchmark.
    # GenAI's default resize for this family really differs from the reference's, so its other one is chosen.
    arguments += ["--steps", "1-3", "--output-dir", out]
    ran = run_module("enabler_utils", "run", checkpoint, *arguments, echo=True, VISION_PREPROCESS="CPP")
    print(f"Steps 1 to 3 passed in {ran.seconds:.0f} s, and {ran.cpu:.0f} s of CPU time")
    show("Peak private memory", ran.private / GB, size, "GB")
    show("Disk", size_of(out) / GB, size, "GB")
    for path in sorted(out.glob("*/*/checkpoints/*.json")):
        for compared in json.loads(path.read_bytes())["comparisons"]:
            errors = {stage["stage"]: stage["error"] for stage in compared["stages"] if stage["error"]}
            print(
                f"{path.stem}, {compared['label']}: {compared['verdict']}", *(f"{k} {v:.1e}" for k, v in errors.items())
            )


if __name__ == "__main__":
    from benchmarks import real_size  # under this name, a child can find the request's class

    real_size.main()
