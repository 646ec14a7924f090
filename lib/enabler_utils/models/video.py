"""What a model's files say about video."""

from typing import Any

from enabler_utils.models.files import ModelFiles


def video_token_id(files: ModelFiles) -> int | None:
    """The placeholder of video content, for a model that does not use the image's for frames too."""
    sources = (files.config, files.config.get("thinker_config") or {})
    found = (source.get(key) for source in sources for key in ("video_token_id", "video_token_index"))
    return next((value for value in found if isinstance(value, int)), None)


def placeholder_ids(files: ModelFiles) -> tuple[int, int] | None:
    """For image and for video, where the model has both."""
    image, video = files.image_token_id, video_token_id(files)
    return None if image is None or video is None else (image, video)


def video_token(files: ModelFiles) -> str | None:
    wanted = video_token_id(files)
    return next((token for token, token_id in files.added_tokens.items() if token_id == wanted), None)


def _own_video_settings(files: ModelFiles) -> dict[str, Any]:
    return files.processor_config.get("video_processor") or files.json("video_preprocessor_config.json")


def video_settings(files: ModelFiles) -> dict[str, Any]:
    """The video processor's. Without a file of its own, it reads the image processor's."""
    return _own_video_settings(files) or files.preprocessor_config


def fixed_frame_count(files: ModelFiles) -> int:
    """How many frames the model samples from any video, or 0 if that depends on the video."""
    settings = video_settings(files)
    return (settings.get("num_frames") or 0) if settings.get("do_sample_frames") and not settings.get("fps") else 0


def takes_video(files: ModelFiles) -> bool:
    return (
        video_token_id(files) is not None
        or bool(_own_video_settings(files))
        or "video_sampling" in files.preprocessor_config
        or "video" in files.model_type
    )


def video_tag(files: ModelFiles) -> str | None:
    """What a template writes for a video. SmolVLM's files do not say, since its processor replaces it with text."""
    if not takes_video(files):
        return None
    named = files.processor_config.get("video_token") or files.tokenizer_config.get("video_token")
    return video_token(files) or (named if isinstance(named, str) else "<video>")
