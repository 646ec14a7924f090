"""The whole fit, which runs in a child that has the reference's libraries."""

import math
from contextlib import suppress
from pathlib import Path
from typing import Any

from enabler_utils.blocks import ImageBlocks, PromptBlocks
from enabler_utils.blocks.composition import blocks_in
from enabler_utils.blocks.settings import CONFIG, Size, at_path
from enabler_utils.errors import Blocked
from enabler_utils.families.fitting.graphs import with_chain, with_language_inputs
from enabler_utils.families.fitting.observer import Observer
from enabler_utils.families.fitting.pictures import PictureFit
from enabler_utils.families.fitting.prompts import PromptFit
from enabler_utils.families.fitting.request import Findings, Fit
from enabler_utils.families.fitting.source import chosen_blocks, family_source, source_of
from enabler_utils.families.fitting.trial import UNREADABLE, Model, Trial
from enabler_utils.models.declarations import inspect_ir
from enabler_utils.models.files import ModelFiles
from enabler_utils.probes.geometry import geometry_of
from enabler_utils.probes.images import card
from enabler_utils.prototype.vision_encoder import VisionEncoder

_PARTS = ("language", "text_embeddings", "vision_embeddings")


def fit_family(folder: Path, trust_remote_code: bool) -> Fit:
    observer, findings = Observer(folder, trust_remote_code), Findings()
    files = observer.files
    if not files.image_token:
        raise Blocked(f"{folder} names no image token among its tokenizer's added ones, so no family can be fitted.")
    model = Model(files, observer.image_settings, observer.model.config.to_dict())
    pictures = PictureFit(observer, model)
    image = pictures.best(findings)

    trial, picture = Trial(model, image), card(*geometry_of(files).native).decode()
    prompts = PromptFit(observer, picture, _grid(trial, picture.shape[:2]))
    texts = {size: (_grid(trial, size), swept.text) for size, swept in pictures.sweep.items() if swept.text}
    prompt = prompts.best(dict(sorted(texts.items(), key=lambda item: math.prod(item[0]))), findings)

    if all(name in files.ir_parts for name in _PARTS):
        parts = inspect_ir(files)
        image = with_chain(image, parts, trial.read, findings)
        prompt = with_language_inputs(prompt, parts["language"], findings)
    else:
        findings.unexplained.append("The sub-models and their inputs, since there is no export to read them from.")
    read = _keys_read(model, image, picture)
    findings.found = _described(image, prompt, prompts.template is not None, read)
    return Fit(family_source(image, _defaults(model, read), prompt, prompts.template), findings)


def _grid(trial: Trial, size: Size) -> Size:
    with suppress(*UNREADABLE):
        if outline := trial.outline(size):
            return outline[1]
    return 1, 1


def _keys_read(model: Model, image: ImageBlocks, picture: Any) -> dict[str, Any]:
    trial = Trial(model, image)
    with suppress(*UNREADABLE):
        trial.pixels(picture)
    for value in (value for block in blocks_in(image.chain) for value in vars(block).values()):
        if isinstance(value, str) and value.startswith(CONFIG):
            trial.read.get(value)
    return trial.read.noted


def _defaults(model: Model, read: dict[str, Any]) -> dict[str, Any]:
    """What the blocks read, and neither the files nor the base class would give."""
    assumed = VisionEncoder(model.files, {}).settings
    defaults = {key: v for key, v in read.items() if key.startswith(CONFIG) and not _in_config(model.files, key)}
    for name in (key.partition(".")[0] for key in read if not key.startswith(CONFIG)):
        if model.files.preprocessor_config.get(name) is None and model.image_settings.get(name) != assumed.get(name):
            defaults[name] = model.image_settings.get(name)
    return {name: value for name, value in defaults.items() if value is not None}


def _in_config(files: ModelFiles, key: str) -> bool:
    return at_path(files.config, key.removeprefix(CONFIG)) is not None


def _described(image: ImageBlocks, prompt: PromptBlocks, has_own_template: bool, read: dict[str, Any]) -> list[str]:
    chosen = [image.size, *chosen_blocks(image, prompt)]
    found = [f"{type(block).__name__}: {(block.__doc__ or '').splitlines()[0]}" for block in chosen]
    if has_own_template:
        found.append("The processor builds its prompt in code, so a chat template was written from its prompts.")
    values = (f"{key} = {source_of(v, used=-(10**9))[:60]}" for key, v in read.items() if not key.startswith("do_"))
    return [*dict.fromkeys(found), f"Read from the model's files: {', '.join(values)}."]
