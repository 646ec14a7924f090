"""The lengths beyond which a language model attends or counts otherwise, by the probe that passes each."""

from enabler_utils.models.files import ModelFiles


def declared_limits(files: ModelFiles) -> dict[str, int]:
    config = files.text_config
    rope = config.get("rope_parameters") or config.get("rope_scaling") or {}
    trained = rope.get("original_max_position_embeddings") or config.get("original_max_position_embeddings")
    by_kind = {"longrope": trained, "dynamic": config.get("max_position_embeddings")}
    limits = {
        "past-sliding-window": config.get("use_sliding_window") is not False and config.get("sliding_window"),
        "past-attention-chunk": config.get("attention_chunk_size"),
        "past-query-scaling": config.get("attn_temperature_tuning") and config.get("floor_scale"),
        "past-trained-length": by_kind.get(str(rope.get("rope_type") or rope.get("type"))),
    }
    return {name: limit for name, limit in limits.items() if type(limit) is int and limit > 0}
