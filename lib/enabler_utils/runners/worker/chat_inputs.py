"""A question as transformers' processors take it: messages of parts, with the media in them."""

from typing import Any

from enabler_utils.models.tagged import ToolText
from enabler_utils.probes.probe import Video
from enabler_utils.runners.worker.adapter import Question
from enabler_utils.runners.worker.failures import Unsupported


def _messages(request: Question, images: list[Any]) -> list[dict[str, Any]]:
    waiting = iter(images)

    def described(part: Any) -> dict[str, Any]:
        if isinstance(part, str):
            return {"type": "text", "text": part}
        return (
            {"type": "video", "video": part.frames()}
            if isinstance(part, Video)
            else {"type": "image", "image": next(waiting)}
        )

    messages = []
    for message in request.messages:
        role, parts, fields = message.role, message.parts, message.fields
        is_string = (role == "tool" or "tool_calls" in fields) and all(isinstance(part, str) for part in parts)
        content = ToolText("".join(map(str, parts))) if is_string else list(map(described, parts))
        messages.append({"role": role, "content": content, **fields})
    return messages


def _metadata(clip: Video) -> dict[str, Any]:
    count, (width, height) = len(clip.taken), clip.size
    return {
        **{"total_num_frames": count, "fps": clip.fps, "duration": count / clip.fps},
        **{"height": height, "width": width, "frames_indices": list(range(count))},
    }


def process_with_template(processor: Any, request: Question, images: list[Any]) -> Any:
    clips = request.videos()
    # The processor gets these too, and would take a name such as `size` for a setting of its own.
    arguments = {
        name: v for name, v in request.probe.template_arguments.items() if name in str(processor.chat_template)
    }

    def process(**options: Any) -> Any:
        options |= {"video_metadata": list(map(_metadata, clips))} if clips else {}
        options |= {"add_generation_prompt": True, "tokenize": True, "return_dict": True, "return_tensors": "pt"}
        return processor.apply_chat_template(_messages(request, images), **arguments | options)

    if clips and getattr(processor, "video_processor", None) is None:
        raise Unsupported(f"transformers has no video processor for this model in {type(processor).__name__}.")
    inputs = process(**_fewer_frames(processor.video_processor, clips) if clips else {})
    if clips and images and "pixel_values_videos" not in inputs:
        raise Unsupported(
            f"transformers' {type(processor).__name__} drops a video that comes with images, so there is no reference "
            "for the two together. Give only one kind."
        )
    if "second_per_grid_ts" in inputs and not processor.video_processor.do_sample_frames and not _reads_rate():
        return process(fps=[clip.fps for clip in clips], do_sample_frames=False)
    return inputs


def _fewer_frames(settings: Any, clips: list[Video]) -> dict[str, int]:
    """A processor that samples a fixed number raises on a shorter video, of which GenAI takes every frame."""
    fixed = settings.num_frames if settings.do_sample_frames and not settings.fps else None
    shortest = min(len(clip.taken) for clip in clips)
    return {"num_frames": shortest} if fixed and shortest < fixed else {}


def _reads_rate() -> bool:
    """Before version 5, Qwen2.5-VL's processor assumes 2 frames per second, whatever the metadata says."""
    from transformers.video_utils import VideoMetadata

    return hasattr(VideoMetadata, "sampled_fps")
