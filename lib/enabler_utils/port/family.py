"""A family as GenAI sees it: its names in C++, its tags, and its back ends."""

import re
from dataclasses import dataclass
from itertools import count

from enabler_utils.errors import BadInput
from enabler_utils.models.files import ModelFiles
from enabler_utils.models.layout import layout_of
from enabler_utils.models.registry import all_families, family_of
from enabler_utils.models.video import video_tag
from enabler_utils.port.checkout import VLM_SOURCES, Checkout
from enabler_utils.port.translate.text import cpp_string
from enabler_utils.prototype.chat_template import written_for_image

HEADER = "classes.hpp"
FILES = (HEADER, "classes.cpp", "geometry.hpp")

# The first is the folder of the shared helpers. Upper-cased, the next are common macros.
# As folders, the last ones are refused by Windows.
_UNUSABLE = re.compile(r"views|null|eof|nan|infinity|true|false|debug|error|in|out|delete|con|prn|aux|nul|(com|lpt)\d")


@dataclass(frozen=True)
class CppFamily:
    name: str  # a lower-case C++ identifier
    model_types: tuple[str, ...]

    @property
    def enum(self) -> str:
        return self.name.upper()

    @property
    def class_suffix(self) -> str:
        return re.sub(r"(?:^|_)([a-z])", lambda match: match[1].upper(), self.name)

    @property
    def paths(self) -> list[str]:
        return [self.path(file) for file in FILES]

    @property
    def test_path(self) -> str:
        return f"tests/cpp/{self.name}_geometry.cpp"

    def path(self, file: str) -> str:
        return f"{VLM_SOURCES}/{self.name}/{file}"


def shipped_family(model_type: str) -> CppFamily | None:
    if (port := family_of(model_type).port) is None:
        return None
    return CppFamily(port, tuple(name for name, family in all_families().items() if family.port == port))


def registered_enum(checkout: Checkout, model_type: str) -> str | None:
    return checkout.families.get(cpp_string(model_type)[1:-1])


def is_upstream(checkout: Checkout, model_type: str) -> bool:
    """Whether GenAI had this model type before the user's branch began."""
    return cpp_string(model_type)[1:-1] in checkout.upstream_families


def family_for(checkout: Checkout, model_type: str) -> CppFamily:
    """The names that the checkout already gives this model type, or else ones that no other family has taken."""
    if not model_type:
        raise BadInput("The model's config.json has no model_type, by which GenAI picks a family. Add it.")
    shipped = shipped_family(model_type)
    enum = registered_enum(checkout, model_type)
    if shipped and enum in (None, shipped.enum):
        return shipped
    if enum:
        return CppFamily(enum.lower(), (model_type,))

    stem = "_".join(re.findall(r"[a-z0-9]+", model_type.lower()))[:60].strip("_")
    if not stem[:1].isalpha() or _UNUSABLE.fullmatch(stem):
        stem = f"vlm_{stem}".strip("_")
    dispatch = checkout.read(f"{VLM_SOURCES}/inputs_embedder.cpp") or ""
    candidates = (CppFamily(stem if n == 1 else f"{stem}_v{n}", (model_type,)) for n in count(1))
    return next(
        family
        for family in candidates
        if family.enum not in checkout.families.values()
        and f"/{family.name}/classes.hpp" not in dispatch
        and f"<InputsEmbedder{family.class_suffix}>" not in dispatch
        and not ((checkout.root / VLM_SOURCES / family.name).is_dir() and _is_another_module(checkout, family))
    )


def _is_another_module(checkout: Checkout, family: CppFamily) -> bool:
    """Whether the folder of this name holds committed code that is no family's."""
    committed = checkout.git("ls-tree", "--name-only", "HEAD", f"{VLM_SOURCES}/{family.name}/").splitlines()
    return bool(committed) and family.path(HEADER) not in committed


def why_not_paged(files: ModelFiles) -> str | None:
    """A port serves every checkpoint of its type, so it is enough that the type has chunks."""
    text = files.text_config
    if "attention_chunk_size" in text or "chunked_attention" in (text.get("layer_types") or ()):
        return "Paged attention replaces the mask of chunked attention with a causal one."
    if (layout := layout_of(files.folder)) and not layout.paged_attention:
        return "Under paged attention, the language model does not give the same logits."
    return None


def native_tag(files: ModelFiles, medium: str = "image") -> str | None:
    """What stands for one image or video in a prompt, before its expansion."""
    tokens = {token_id: token for token, token_id in files.added_tokens.items()}

    def token(name: str) -> str:
        ids = (files.config.get(f"{name}_token_{suffix}") for suffix in ("id", "index"))
        return next((tokens.get(token_id, "") for token_id in ids if isinstance(token_id, int)), "")

    placeholder = files.image_token if medium == "image" else video_tag(files)
    if not placeholder:
        return None
    # Some templates write another token, and leave the placeholders to the processor.
    written = (written_for_image(files.chat_template or "", files) or "").strip() if medium == "image" else ""
    if any(known in written for known in files.added_tokens):
        return written
    return token("vision_start") + placeholder + token("vision_end")
