"""SmolVLM with one tile for each picture, and datasets of the photographs that come with installed libraries."""

import json
from importlib.util import find_spec
from pathlib import Path

from enabler_utils.core.links import link
from enabler_utils.models.source import resolve_model

PROMPTS = ("Describe this image.", "What stands out in this image, and why?")
_PICTURES = {
    "skimage/data": (
        *("astronaut.png", "camera.png", "chelsea.png", "coffee.png", "coins.png", "horse.png", "page.png"),
        *("motorcycle_left.png", "hubble_deep_field.jpg", "rocket.jpg", "text.png", "brick.png", "retina.jpg"),
        *("clock_motion.png", "color.png", "moon.png"),
    ),
    "sklearn/datasets/images": ("china.jpg", "flower.jpg"),
    "matplotlib/mpl-data/sample_data": ("grace_hopper.jpg", "logo2.png"),
}


def pictures():
    """Twenty. They need scikit-image."""
    found = []
    for place, names in _PICTURES.items():
        package, _, folder = place.partition("/")
        found += [Path(find_spec(package).origin).parent / folder / name for name in names]
    return found


def write_dataset(path, pairs):
    def request(picture, prompt):
        parts = [{"type": "image_url", "image_url": {"url": str(picture)}}, {"type": "text", "text": prompt}]
        return {"messages": [{"role": "user", "content": parts}]}

    path.write_text("".join(json.dumps(request(*pair)) + "\n" for pair in pairs), encoding="utf-8")
    return path


def one_tile_smolvlm(folder):
    target, settings = folder / "smolvlm", "preprocessor_config.json"
    if not (target / settings).is_file():
        source = resolve_model("HuggingFaceTB/SmolVLM-256M-Instruct").folder
        target.mkdir(parents=True, exist_ok=True)
        for path in (path for path in source.iterdir() if path.is_file() and path.name != settings):
            link(path, target / path.name)
        changed = json.loads((source / settings).read_bytes()) | {"size": {"longest_edge": 512}}
        (target / settings).write_text(json.dumps(changed), encoding="utf-8")
    return target
