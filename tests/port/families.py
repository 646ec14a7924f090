"""Families that together use every block and every option of `Pixels`, each for a tiny model."""

import subprocess
from pathlib import Path

import openvino

from enabler_utils.port.family import CppFamily
from enabler_utils.port.helpers import helper_sources, with_rules
from enabler_utils.port.port_patch import GeneratePort
from support import tiny

# What the generated classes name of GenAI's side of the helpers, which only a real build can compile.
WITHOUT_GENAI = """#pragma once
#include "visual_language/views/encoder.hpp"
namespace ov::genai {
struct InputsEmbedderViews {};
}
"""
BLOCKS = """
from enabler_utils.blocks import *
from enabler_utils.prototype.inputs_embedder import InputsEmbedder
from enabler_utils.prototype.vision_encoder import VisionEncoder
class Encoder(VisionEncoder):
    blocks = ImageBlocks({})
class Embedder(InputsEmbedder):
    vision_encoder_class = Encoder
    blocks = PromptBlocks({})
"""
GEMMA = "Expansion('<start_of_image>', '\\n\\n<start_of_image>', end='<end_of_image>\\n\\n')"
WINDOWS = "'attention_mask': FullAttention(), 'window_attention_mask': WindowAttention(), 'window_index': WindowOrder()"
OWN = """
from dataclasses import dataclass
from enabler_utils.blocks import *
from enabler_utils.prototype.described import DescribedEmbedder

@dataclass(frozen=True)
class Settings:
    patch: int = setting("absent", 3)
    merge: int = setting(("absent", "absent_too"), 2)
    rescale: float = setting("rescale_factor")
    mean: list[float] = setting("absent", 0.25)

def views(shown: Shown, settings: Settings) -> list[View]:
    # Each filter, on either side of a window.
    padded = shown.picture.pad(1, 2, 3, 0, (9, 99, 200))
    return [padded.resize(6, 9 + 3 * kind, kind).crop(-2, 1, 12, 18 - 6 * (kind % 2)) for kind in range(4)]

def smooth(shown: Shown, settings: Settings) -> list[View]:
    return [shown.picture.resize(20, 11, kind).pad(0, 1, 0, 0, (1, 2, 5 - 2 * kind)) for kind in (2, 3)]

def slots(shown: Shown, settings: Settings) -> int:
    return 30

def prompt(shown: Shown, settings: Settings) -> str:
    return f"<{shown.number}>" + "<image>" * shown.tokens

PACKED = "1 channel (frame y) (view row merge_row column merge_column x)"
STACKED = "view (row column) (y x channel)"

class Embedder(DescribedEmbedder):
    description = Description(
        Settings,
        Medium(tag="<image>", prompt=prompt, inputs={
            "packed": Pixels(views, PACKED, "patch", "merge", "merge", "rescale", "mean", blank_padding=True),
            "stacked": Pixels(views, STACKED, "patch", slots=slots, slot_axis=1, resizing="width_first"),
            "mask": Pixels(views, STACKED, "patch", slots=slots, slot_axis=1, mask=True),
            "float": Pixels(smooth, resizing="float", slots=slots),
            "aliased": Pixels(smooth, resizing="aliased"),
        }),
        requires=(Required("do_center_crop", True, True),),
    )
"""
BY_VIEW = """
from dataclasses import dataclass
from enabler_utils.blocks import *
from enabler_utils.prototype.described import DescribedEmbedder

@dataclass(frozen=True)
class Settings:
    patch: int = setting("absent", 1)
    newline: list[float] = setting("absent", [-1.0, -2.0, -3.0])

def views(shown: Shown, settings: Settings) -> list[View]:
    return [shown.picture.crop(0, 0, 2, 3), shown.picture.crop(1, 1, 1, 2)]

def grids(shown: Shown, settings: Settings) -> list[list[int]]:
    return [[view.height, view.width] for view in views(shown, settings)]

def order(shown: Shown, settings: Settings) -> list[list[int]]:
    return [[0, 5], [6, 7], [-1, 1], [-2, -9]]

def prompt(shown: Shown, settings: Settings) -> str:
    return "<image>" * shown.tokens

class Embedder(DescribedEmbedder):
    pixels = Pixels(views, "(view row column) (y x channel)", "patch")
    then = (Part("merger", "data"), Rows(order, "newline"))
    description = Description(
        Settings, Medium(tag="<image>", prompt=prompt, inputs={"data": pixels}, view_grids=grids, then=then)
    )
"""
METHODS = """
import math
import numpy as np
from enabler_utils.prototype.families.idefics3 import Idefics3InputsEmbedder, Idefics3VisionEncoder
from enabler_utils.prototype.inputs import Increment, Zero

class Encoder(Idefics3VisionEncoder):
    MOST = 3

    @property
    def edge(self) -> int:
        size = self.settings["size"]
        return size["longest_edge"] if "longest_edge" in size else size["height"]

    def tile_grid(self, height, width, tile):
        rows, columns = super().tile_grid(height, width, tile)
        return min(rows, self.MOST), columns

    def target_size(self, height, width):
        # Halves go to the even side.
        scale = self.edge / max(height, width) * self.settings.get("zoom", 1.5)
        rows, _ = self.tile_grid(height, width, self.files.vision_config["image_size"])
        return max(round(height * scale), rows), math.ceil(width * scale)

    def patch_positions(self, side):
        return np.array([at % self.files.vision_config["patch_size"] for at in range(side * side)])

class Embedder(Idefics3InputsEmbedder):
    vision_encoder_class = Encoder

    def expand_image(self, image):
        rows, columns = image.grid
        head = f"{rows}x{columns}{self.special_tokens['eos_token']}{len(image.embeddings)}"
        return head + super().expand_image(image)

    def normalize_prompt(self, prompt, images):
        return super().normalize_prompt(prompt, images).replace("x", "*")

    def get_language_model_inputs(self, prompt):
        named = super().get_language_model_inputs(prompt)
        is_image = prompt.new_ids[None] == self.image_token_id
        named["token_type_ids"] = Zero(is_image.astype(np.int64) * 2)
        return {**named, "position_ids": Increment(np.where(is_image, 7, named["position_ids"].value + 1))}
"""
# The tiny model and the family file. None stands for the family that ships.
FAMILIES = {
    **{name: (name, None) for name in ("idefics3", "smolvlm", "mistral3", "llama4", "got_ocr2")},
    "crop": (
        "llava",
        BLOCKS.format("padding=Square(None), size=ShortestEdge(rounding='half_up'), framing=CentreCrop()", ""),
    ),
    "box": (
        "gemma3",
        BLOCKS.format(
            "size=FitInside(), framing=CentreCrop('size', 'half_even')",
            f"expansion={GEMMA}, token_types=ImageTokenTypes()",
        ),
    ),
    "canvas": (
        "llava_next",
        BLOCKS.format(
            "size=ToCanvas(), framing=PaddedTiles('crop_size.height', ListedCanvas(), 'first', True), "
            "chain=(Run(), Unpad())",
            "",
        ),
    ),
    "ratio": (
        "got_ocr2",
        BLOCKS.format(
            "size=Unchanged(), framing=StretchedTiles(64, ClosestRatio())",
            "expansion=Expansion(cell='<{column}{row}\"', between_columns=',', first_number=0)",
        ),
    ),
    "patches": (
        "qwen2_5_vl",
        BLOCKS.format(
            "size=AreaLimits(least='size.shortest_edge', most='size.longest_edge', most_ratio=200), layout=Patches(), "
            "chain=(Run(takes='hidden_states'), Run('vision_embeddings_merger', 'hidden_states', "
            f"{{'rotary_pos_emb': RotaryPositions(), {WINDOWS}}}))",
            "positions=OnGrid()",
        ),
    ),
    "own": ("llava", OWN),
    "by_view": ("llava", BY_VIEW),
    "methods": ("idefics3", METHODS),
}


def family_file(name, folder):
    if (source := FAMILIES[name][1]) is None:
        return None
    (folder / f"{name}.py").write_text(source)
    return folder / f"{name}.py"


def compiled(names, source, home, *options):
    """A program that finds each family's `describe` in families.hpp. They share one rules.hpp, as in a checkout."""
    sources = {f"views/{name}": text for name, text in helper_sources(set()).items()}
    sources["views/embedder.hpp"] = WITHOUT_GENAI
    sources["vision_encoder.hpp"] = Path(__file__).with_name("genai_stand_ins.hpp").read_text()
    sources["views/utils.hpp"] = ""  # its functions are among those stand-ins
    for name in names:
        model = FAMILIES[name][0]
        generated = GeneratePort(tiny.export(model), CppFamily(name, (name,)), model, family_file(name, home)).perform()
        assert not (generated.stubs or generated.error), (generated.notes, generated.error)
        sources |= {f"{name}/{file}": text for file, text in generated.sources.items()}
        sources[f"{name}/test.cpp"] = generated.test
        sources["views/rules.hpp"] = with_rules(sources["views/rules.hpp"], generated.rules)
    for path, text in sources.items():
        (home / "visual_language" / path).parent.mkdir(parents=True, exist_ok=True)
        (home / "visual_language" / path).write_text(text)
    listed = ", ".join(f'{{"{name}", {name}_utils::describe}}' for name in names)
    units = ("views/pixels", "views/settings", *(f"{name}/classes" for name in names))
    (home / "families.hpp").write_text(
        "".join(f'#include "visual_language/{unit}.cpp"\n' for unit in units)
        + "using namespace ov::genai;\n"
        + f"const std::map<std::string, views::Description (*)(const views::ModelSettings&)> FAMILIES{{{listed}}};"
    )
    return program(home / "driver", *options, source, "-I", home)


def program(target, *arguments):
    """Any warning fails it."""
    wheel = Path(openvino.__file__).parent
    command = ["c++", "-std=c++17", "-Wall", "-Wextra", "-Werror", "-DOV_THREAD=OV_THREAD_SEQ", *arguments]
    command += ["-isystem", wheel / "include", *wheel.glob("libs/libopenvino.*")]
    subprocess.run([*command, f"-Wl,-rpath,{wheel}/libs", "-o", target], check=True)
    return target
