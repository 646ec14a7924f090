"""LLaVAs made of a trained vision tower, a trained language model and a seeded projector."""

from dataclasses import dataclass
from functools import partial
from pathlib import Path

from enabler_utils.core import storage
from enabler_utils.core.jobs.processes import child_environment
from enabler_utils.core.jobs.protocol import Request
from enabler_utils.core.store.folders import FolderJob, make_folders
from enabler_utils.models.example.templates import chat_ml

TOWERS = {"dinov2": "facebook/dinov2-small", "vit": "google/vit-base-patch16-224"}
LANGUAGE_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
_SIDE = 224


@dataclass(frozen=True)
class Assemble(Request[None]):
    tower: str
    target: Path

    def perform(self):
        import torch
        import transformers as hf

        vision, text = hf.AutoModel.from_pretrained(self.tower), hf.AutoModelForCausalLM.from_pretrained(LANGUAGE_MODEL)
        text.float()
        tokenizer = hf.AutoTokenizer.from_pretrained(LANGUAGE_MODEL, extra_special_tokens={"image_token": "<image>"})
        torch.manual_seed(3)
        text.resize_token_embeddings(len(tokenizer), mean_resizing=False)
        patch = vision.config.patch_size
        config = hf.LlavaConfig(
            vision_config=vision.config,
            text_config=text.config,
            image_token_index=tokenizer.image_token_id,
            image_seq_length=(_SIDE // patch) ** 2,
        )
        model = hf.LlavaForConditionalGeneration(config)
        model.model.vision_tower, model.model.language_model, model.lm_head = vision, text.model, text.lm_head
        model.generation_config = text.generation_config
        model.save_pretrained(self.target)
        # CLIP's normalisation, which the towers were not trained with, makes some rows noisier than the default limit.
        pictures = hf.CLIPImageProcessor(size={"shortest_edge": _SIDE}, crop_size={"height": _SIDE, "width": _SIDE})
        settings = {"patch_size": patch, "vision_feature_select_strategy": "default", "num_additional_image_tokens": 1}
        hf.LlavaProcessor(pictures, tokenizer, chat_template=chat_ml("<image>\n"), **settings).save_pretrained(
            self.target
        )


def llava(tower):
    """The checkpoint's folder."""
    target, here = storage.cache_dir() / "assembled" / f"llava-{tower}", Path(__file__)
    job = FolderJob(target, {"builder": storage.file_digest(here)}, partial(Assemble, TOWERS[tower]))
    log = target.with_suffix(".log")
    make_folders([job], ".assembled.json", child_environment([here.parents[1]]), log, f"Assembling {target.name}")
    return target
