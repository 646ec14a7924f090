"""Video files for tests, and tiny models whose templates take videos."""

import shutil
from dataclasses import replace
from inspect import getsource

import av

from enabler_utils.core.storage import cache_dir, digest, locked, staged_folder
from enabler_utils.models.files import ModelFiles
from enabler_utils.models.video import video_token
from enabler_utils.port.family import native_tag
from enabler_utils.probes.video import moving_card
from enabler_utils.runners.identity import folder_digest
from support import bench
from support.tiny.copies import edit_json
from support.tiny.parts import with_video


def frames(count, width=96, height=64, seed=0):
    return moving_card(width, height, count, 1, seed).read(range(count))


def write_video(path, pictures, fps=10, codec="libx264rgb", pixel_format="rgb24", **options):
    """Without loss, unless another codec is asked for."""
    with av.open(str(path), "w") as container:
        stream = container.add_stream(codec, rate=fps, options=options or {"crf": "0", "preset": "ultrafast"})
        for index, picture in enumerate(pictures):
            if not index:
                stream.height, stream.width, stream.pix_fmt = *picture.shape[:2], pixel_format
            container.mux(stream.encode(av.VideoFrame.from_ndarray(picture, format="rgb24")))
        container.mux(stream.encode())
    return path


def _prepare(folder):
    files = ModelFiles(folder)
    if "'video'" not in files.chat_template:
        (folder / "chat_template.jinja").write_text(with_video(files.chat_template, native_tag(files, "video")))
    if files.model_type in ("qwen2_vl", "qwen2_5_vl"):  # small frames, within the limits that GenAI applies
        small = files.processor_config["video_processor"] | {"size": files.preprocessor_config["size"]}
        edit_json(folder / "processor_config.json", video_processor=small)
    if "video_seq_length" in files.config:  # optimum-intel takes fewer tokens than this for an unexpanded tag
        edit_json(folder / "config.json", video_seq_length=1)
        for name in ("chat_template.jinja", "openvino_tokenizer.xml"):  # as in the real model, the tokenizer adds BOS
            if (path := folder / name).exists():
                path.write_text(path.read_text().replace("{{ bos_token }}", ""))


def runner(name, family, **changes):
    """As `support.bench.runner`, on a copy of the tiny model that is set up for short videos."""
    made = bench.runner(name, family, **changes)
    if video_token(made.files) is None:
        return made
    folder = (
        cache_dir() / "tiny-video" / f"{made.folder.name}-{digest([folder_digest(made.folder), getsource(_prepare)])}"
    )
    with locked(folder):
        if not folder.exists():
            with staged_folder(folder) as staging:
                _prepare(shutil.copytree(made.folder, staging, dirs_exist_ok=True))
    return replace(made, folder=folder)
