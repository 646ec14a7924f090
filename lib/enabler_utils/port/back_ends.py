"""Whether a port may use paged attention."""

from enabler_utils.models.files import ModelFiles
from enabler_utils.models.layout import layout_of


def why_not_paged(files: ModelFiles) -> str | None:
    """A port serves every checkpoint of its type, so it is enough that the type has chunks."""
    if "attention_chunk_size" in files.text_config or "chunked_attention" in (
        files.text_config.get("layer_types") or ()
    ):
        return "Paged attention replaces the mask of chunked attention with a causal one."
    if (layout := layout_of(files.folder)) and not layout.paged_attention:
        return "Under paged attention, the language model does not give the same logits."
    return None
