"""What a model needs that GenAI's shared code, or its closest family, does not give."""

import re
from collections.abc import Iterator

from enabler_utils.models.export import exported_by_optimum
from enabler_utils.models.traits import FIXED, STANDARD_PARTS
from enabler_utils.port.analysis.inspection import Analysis
from enabler_utils.port.analysis.ranking import Match


def find_gaps(analysis: Analysis, closest: Match) -> list[str]:
    finders = (_cross_attention, _attention, _language_inputs, _images, _prompt, _reference)
    return [gap for finder in finders for gap in finder(analysis, closest)]


def _cross_attention(analysis: Analysis, closest: Match) -> Iterator[str]:
    if layers := analysis.cross_attention_layers:
        yield (
            f"Cross-attention: decoder layers {layers} read the image as keys and values. Every GenAI family merges "
            "image rows into inputs_embeds instead, so none can be reused for this."
        )
        yield (
            "Cross-attention state: the keys and values are computed once for each image, and must be kept for the "
            "whole chat, fed at every step and follow the beams."
        )
        yield "Cross-attention mask: it says which tiles each token sees, and needs a new row for each generated token."
        yield (
            "Paged attention: GenAI's continuous batching carries embeddings and positions for each request, and has "
            "no place for cross-attention state. Its prefix cache would also take two images for the same, since "
            "both are one placeholder token."
        )


def _attention(analysis: Analysis, closest: Match) -> Iterator[str]:
    """Whatever is not full causal attention. Most of it acts only on prompts longer than any default probe."""
    model = analysis.model
    kinds = {kind: count for kind, count in model.get("layer_types", {}).items() if kind != "full_attention"}
    if count := kinds.pop("chunked_attention", 0):
        yield (
            f"Chunked attention: in {count} layers a token sees only its own chunk of {model['attention_chunk_size']} "
            "tokens. The exported graph builds that mask, and paged attention replaces it with a plain causal one, "
            "so the two back ends part beyond the first chunk. Require SDPA, or refuse longer contexts."
        )
    if (kinds.pop("sliding_attention", 0) or not model.get("layer_types")) and model.get("sliding_window"):
        yield (
            f"Sliding attention: layers see the last {model['sliding_window']} tokens. Paged attention keeps the "
            "window only where OpenVINO recognises its mask in the graph. Compare both back ends on a longer prompt."
        )
    for kind, count in kinds.items():
        yield (
            f"Other layers: {count} are of the type {kind}. Check that paged attention can hold their state, and that "
            "a chat does not trim it as if it were keys and values."
        )
    if start := model.get("scales_queries_from"):
        yield (
            f"Position-dependent attention: layers without rotary positions scale their queries from token {start} "
            "on. Compare both back ends on a longer prompt."
        )
    rope = model.get("rope", {}).get("rope_parameters") or model.get("rope", {}).get("rope_scaling") or {}
    if (kind := rope.get("rope_type") or rope.get("type")) in ("dynamic", "longrope"):
        yield (
            f"Length-dependent positions: {kind} changes its frequencies once a sequence outgrows the trained length. "
            "Compare the export and both back ends on a longer prompt."
        )


def _language_inputs(analysis: Analysis, closest: Match) -> Iterator[str]:
    if extra := [name for name in analysis.extra_language_inputs if name not in closest.family.extra_language_inputs]:
        yield (
            f"Extra language-model inputs: {', '.join(extra)}. The inputs embedder must supply them for the prompt, "
            "and the decode loop of each back end for every later step."
        )
    if analysis.position_axes > 1 and analysis.position_axes != closest.family.position_axes:
        yield (
            "Custom positions: position_ids has several axes, so a plain counter will not do. The offset that an "
            "image leaves must be carried into decoding and into later turns."
        )
    if not analysis.sub_models["language"].stateful:
        yield "The language model is not stateful, and GenAI needs it to be. Export it without --disable-stateful."


def _images(analysis: Analysis, closest: Match) -> Iterator[str]:
    if parts := [part for part in analysis.sub_models if part not in (*STANDARD_PARTS, *closest.family.extra_parts)]:
        yield f"Sub-models that {closest.model_type} does not load: {', '.join(parts)}."
    inputs = [port.name for port in analysis.sub_models["vision_embeddings"].inputs]
    if extra := [name for name in inputs if name not in closest.family.vision_inputs]:
        yield f"Vision inputs that {closest.model_type} does not compute: {', '.join(extra)}."
    if analysis.preprocessing is None:
        yield "Preprocessing could not be inspected, so its gaps are unknown."
    elif analysis.preprocessing != FIXED:
        counts = ", ".join(
            "{} for {} x {}".format(each["placeholders"], *each["size"]) for each in analysis.processor["samples"]
        )
        yield (
            f"Tiling and resizing: {analysis.processor['image_processor']} makes {analysis.preprocessing}. Its choice "
            f"of sizes, its rounding and its order must be matched exactly. Placeholders: {counts}."
        )


def _prompt(analysis: Analysis, closest: Match) -> Iterator[str]:
    if new := [token for token in analysis.image_tokens if token not in closest.family.image_tokens]:
        more = f" and {len(new) - 5} more" if len(new) > 5 else ""
        yield f"Image tokens that normalize_prompt must write: {', '.join(new[:5])}{more}."
    yield from analysis.prompt_warnings
    if not analysis.ir.chat_template:
        yield "There is no chat template, so the port must build the prompt as the processor does."
    elif re.search(r"\|\s*capitalize\b", analysis.ir.chat_template):
        yield "The chat template uses the capitalize filter, which the template engine of GenAI 2026.4 lacks."


def _reference(analysis: Analysis, closest: Match) -> Iterator[str]:
    if not exported_by_optimum(analysis.ir):
        yield (
            f"optimum-intel can neither export nor run {analysis.model_type}. vlm-enabler exports it, and transformers "
            "is the reference, since nothing else runs the model independently of the candidate."
        )
