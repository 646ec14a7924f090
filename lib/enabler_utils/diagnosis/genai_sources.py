"""Which function of GenAI 2026.4 does each job, by a family's folder in src/cpp/src/visual_language.

A job has the name of the method that does it in a family file, or else of the method that GenAI's classes share.
"""

from dataclasses import dataclass, field

_IMAGE_JOBS = ("target_size", "resize", "normalize", "preprocess", "patch_positions")
_SHARED = {"get_position_ids": "inputs_embedder.cpp"}  # unless a family overrides it


@dataclass(frozen=True)
class _Folder:
    """`functions` is by job. One that lies elsewhere is written `file:function`."""

    functions: dict[str, str] = field(default_factory=dict)
    parent: str | None = None  # the folder whose classes it derives from


def _all_in(function: str, **others: str) -> dict[str, str]:
    return dict.fromkeys(_IMAGE_JOBS[:4], function) | others


def _own(*methods: str) -> dict[str, str]:
    return {method: method for method in methods}


_MERGE = "../utils.cpp:merge_text_and_image_embeddings_llava"
_MERGER = "run_video_image_embeddings_merger"
_POSITIONS = _own("get_position_ids")
_SAMPLING = {"encode_videos": "fill_video_metadata"}
_FOLDERS = {
    "llava": _Folder(_all_in("preprocess_clip_image_llava", merge=_MERGE)),
    "llava_next": _Folder(
        _all_in(
            "clip.cpp:get_image_patches",
            target_size="clip.cpp:select_best_resolution",
            normalize="llava/classes.cpp:preprocess_clip_image_llava",
            merge="pack_image_features_llava_next",
        )
    ),
    "nanollava": _Folder(_all_in("preprocess_clip_image_nanollava", merge="merge_text_and_image_embeddings_nanollava")),
    "internvl_chat": _Folder(
        _all_in(
            "split_image_internvl",
            normalize="get_pixel_values_internvl",
            merge="merge_text_and_image_embeddings_internvl",
        )
    ),
    "minicpm": _Folder(
        _all_in(
            "slice_image",
            target_size="find_best_resize",
            normalize="encode",
            patch_positions="prepare_vis_position_ids",
        )
    ),
    "phi3_vision": _Folder(_all_in("patch_image_preprocess_into_vision_encoder_model", target_size="HD_transform")),
    "phi4mm": _Folder(
        _all_in(
            "create_image_preprocessors", target_size="get_target_sizes", patch_positions="calculate_patch_position_ids"
        )
    ),
    "gemma3": _Folder(_all_in("preprocess_clip_image_gemma3", merge=_MERGE, **_POSITIONS)),
    "gemma3n": _Folder(_all_in("preprocess_clip_image_gemma3n", merge=_MERGE, **_POSITIONS)),
    "gemma4": _Folder(
        _all_in("encode_with_config", target_size="get_aspect_ratio_preserving_size", merge=_MERGE, **_SAMPLING)
    ),
    "qwen2vl": _Folder(
        {
            "target_size": "smart_resize",
            "resize": "create_bicubic_resize",
            "normalize": "create_normalization",
            "preprocess": "patch_preprocess_into_model",
            "patch_positions": "get_rotary_pos_emb",
            "embed": _MERGER,
            "merge": "merge_text_and_video_image_embeddings",
            **_POSITIONS,
        }
    ),
    "qwen2_5_vl": _Folder({"embed": _MERGER}, parent="qwen2vl"),
    "qwen3_vl": _Folder({"embed": _MERGER, **_own("get_inputs_embeds"), **_SAMPLING}, parent="qwen2vl"),
    "qwen3_5": _Folder(parent="qwen3_vl"),
}


def source_of(folder: str, job: str) -> tuple[str, str]:
    """The file under visual_language, and the function in it. An unlisted folder has the methods of every family."""
    known = _FOLDERS.get(folder, _Folder())
    if job in known.functions:
        file, _, function = known.functions[job].rpartition(":")
        return file or f"{folder}/classes.cpp", function
    if known.parent:
        return source_of(known.parent, job)
    function = "encode" if job in (*_IMAGE_JOBS, "embed") else "get_inputs_embeds" if job == "merge" else job
    return _SHARED.get(job, f"{folder}/classes.cpp"), function
