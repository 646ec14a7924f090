"""A 12-megapixel photograph in the generated preprocessing at -O3, against transformers' two processors.

Each side has one thread and the processor's default geometry, and is given the least CPU time of three runs.

python -m benchmarks.port_preprocessing
"""

import json
import subprocess
import sys
import tempfile
import time
import timeit
from functools import partial
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))  # the tiny checkpoints are the tests' own

import numpy as np
import torch
import transformers
from PIL import Image

from enabler_utils.probes.images import PHOTO
from port.families import compiled
from support import tiny
from support.tiny.copies import copy_of

HEIGHT, WIDTH = 3000, 4000
PROCESSORS = {"idefics3": "Idefics3", "llama4": "Llama4", "mistral3": "Pixtral", "got_ocr2": "GotOcr2"}


def main() -> None:
    torch.set_num_threads(1)
    picture = np.array(Image.open(PHOTO).convert("RGB").resize((WIDTH, HEIGHT)))
    with tempfile.TemporaryDirectory() as home:
        driver = compiled(PROCESSORS, Path(__file__).with_suffix(".cpp"), Path(home), "-O3", "-DNDEBUG")
        print("| Family | Port, ms | transformers, ms | Ratio |\n|---|---|---|---|")
        for family, name in PROCESSORS.items():
            classes = (getattr(transformers, f"{name}ImageProcessor{kind}", None) for kind in ("", "Pil"))
            processors = [kind() for kind in classes if kind]
            folder = copy_of(tiny.export(family), Path(home) / family, weights=False)
            settings = json.loads(processors[0].to_json_string())
            (folder / "processor_config.json").write_text(json.dumps({"image_processor": settings}))
            command = [driver, family, folder, str(HEIGHT), str(WIDTH)]
            ours = float(subprocess.check_output(command, input=picture.tobytes()))
            calls = (partial(processor, [picture], return_tensors="pt") for processor in processors)
            theirs = min(min(timeit.repeat(call, timer=time.process_time, repeat=3, number=1)) for call in calls)
            print(f"| {family} | {ours * 1e3:.0f} | {theirs * 1e3:.0f} | {ours / theirs:.2f} |")


if __name__ == "__main__":
    main()
