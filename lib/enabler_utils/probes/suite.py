"""The full suite: probes that provoke the faults which one square image and a short prompt miss."""

import math
from dataclasses import replace

import numpy as np

from enabler_utils.models.files import ModelFiles
from enabler_utils.models.video import fixed_frame_count, takes_video, video_settings, video_token_id
from enabler_utils.probes.geometry import Geometry, Size, geometry_of
from enabler_utils.probes.images import card
from enabler_utils.probes.probe import Message, Picture, Probe, Turn
from enabler_utils.probes.spans import declared_limits
from enabler_utils.probes.video import moving_card

STOP_PROBE = "stop-id"
_QUESTION = "Describe this image."
_TINY = ((1, 1), (499, 1), (64, 3))
_EXTREME_RATIO = 23
_WORDS = ("the", "red", "and", "green", "sea", "is", "near", "a", "blue", "house", "with", "one", "small", "door")
_LONG_PROMPT_WORDS, _WIDEST_WINDOW = 300, 4096
_HISTORY = (Message("user", ("Name a colour.",)), Message("assistant", ("Blue, like the sea.",)))
_SYSTEM = (Message("system", ("Answer in one word.",)),)
_PENALTY, _PENALTY_TOKENS = 2.0, 16  # enough tokens for one to come twice


def full_suite(files: ModelFiles, max_new_tokens: int) -> list[Probe]:
    """A name means the same case for every model. Cases that a model's configuration rules out are absent."""
    geometry = geometry_of(files)
    sized = [
        Probe.ask(name, card(*size), _QUESTION, max_new_tokens=max_new_tokens)
        for name, size in suite_sizes(geometry).items()
    ]
    return [*sized, *_conversations(files, geometry, max_new_tokens), *video_suite(files, max_new_tokens)]


def stop_probe(ids: list[int], probe: Probe) -> Probe | None:
    """The probe again, to be stopped midway by one of the `ids` that the reference generates for it.

    None when the reference's answer is too short to be cut.
    """
    first_uses = [step for step, token in enumerate(ids[:-1]) if token not in ids[:step]]
    if not first_uses:
        return None
    step = min(first_uses, key=lambda step: abs(step - len(ids) // 2))
    return replace(probe, name=STOP_PROBE, turns=probe.turns[:1], stop_ids=(ids[step],))


def suite_sizes(geometry: Geometry) -> dict[str, Size]:
    width, height = geometry.native
    long = min(3 * max(width, height) + 1, geometry.largest_side)
    short = max(long // _EXTREME_RATIO, 4)
    return {
        "native-size": geometry.native,
        "scaled-up": (max(width * 5 // 8 | 1, 5), max(height * 3 // 7 | 1, 5)),
        **_scaled_down(geometry),
        **_ties(geometry),
        "very-wide": (long, short),
        "very-tall": (short, long),
        **_tile_boundaries(geometry),
        **_pixel_limits(geometry),
        **{f"tiny-{w}x{h}": (w, h) for w, h in _TINY},
    }


def _scaled_down(geometry: Geometry) -> dict[str, Size]:
    if geometry.max_pixels:  # below the limit, only the rounding to whole units shrinks an image
        excess = geometry.unit // 3
        return {"scaled-down": (geometry.native[0] + 5 * geometry.unit + excess, geometry.native[1] + excess)}
    side = min(geometry.limit_side * 7 // 4, geometry.largest_side)
    return {"scaled-down": (side | 1, side * 5 // 7 | 1)}


def _ties(geometry: Geometry) -> dict[str, Size]:
    """Rounding half up and half to even differ at the even tie. The odd one tells both from cutting off."""
    if not geometry.fixed:
        even = max((geometry.native[0] // geometry.unit - 1) // 2 * 2, 2)
        return {
            name: (geometry.tie(multiple), geometry.tie(max(multiple - 2, multiple % 2)))
            for name, multiple in (("tie-even", even), ("tie-odd", even - 1))
        }
    # One side is exactly halved, which leaves the other at a whole number and a half.
    if geometry.longest_edge:
        halved, even = min(geometry.longest_edge, geometry.largest_side // 2), geometry.native[1] // 2 * 2
    else:
        halved, even = geometry.native[0], geometry.native[1] * 2 // 3 * 2
    return {"tie-even": (2 * halved, 2 * even + 1), "tie-odd": (2 * halved, 2 * even + 3)}


def _tile_boundaries(geometry: Geometry) -> dict[str, Size]:
    if geometry.most_tiles == 1:
        return {}
    width, height = geometry.native
    row = min(geometry.longest_edge or 2 * width, geometry.largest_side)
    full = min(geometry.limit_side, geometry.largest_side)
    return {
        "tile-boundary": (row, height),
        "tile-boundary-over": (row, height + 1),
        "tile-boundary-under": (height - 1, row),
        "most-tiles": (full, full),
    }


def _pixel_limits(geometry: Geometry) -> dict[str, Size]:
    sizes = {}
    if geometry.min_pixels:
        side = math.isqrt(geometry.min_pixels)
        sizes["below-min-pixels"] = (max(side * 9 // 10, 4), max(side * 6 // 10, 4))
    if geometry.max_pixels:
        side = min(geometry.limit_side * 13 // 12, geometry.largest_side)
        sizes["above-max-pixels" if side > geometry.limit_side else "large"] = (side * 5 // 4, side * 4 // 5)
    return sizes


def plain_cards(geometry: Geometry) -> tuple[Picture, Picture, Picture]:
    """Two wide ones and a tall one. In whole units, so that a fault in rounding fails only its own probes."""
    long = max(geometry.native[0] // geometry.unit, 2) * geometry.unit
    short = max(long // (4 if geometry.longest_edge and geometry.fixed else 2) // geometry.unit, 1) * geometry.unit
    return card(long, short), card(long, short, seed=1), card(short, long + geometry.unit, seed=2)


def _conversations(files: ModelFiles, geometry: Geometry, tokens: int) -> list[Probe]:
    wide, other, tall = plain_cards(geometry)
    request = Turn((wide, _QUESTION), tokens)
    text = Turn(("What is the capital of France?",), tokens)
    chat = (
        Turn((wide, "Describe this image in detail."), min(tokens, 3)),
        Turn(("Which colours did you see?",), tokens),
        Turn((tall, "How does this one differ?"), tokens),
    )
    # transformers looks up each prompt token among the logits to penalise it, and fails on one that lies beyond them.
    has_logit = (files.image_token_id or 0) < (files.text_config.get("vocab_size") or math.inf)
    penalised = Turn((request if has_logit else text).parts, max(tokens, _PENALTY_TOKENS))
    lengths = {name: limit + 16 for name, limit in declared_limits(files).items() if limit <= _WIDEST_WINDOW}
    texts = {
        name: " ".join(np.random.RandomState(0).choice(_WORDS, length))
        for name, length in (lengths or {"long-prompt": _LONG_PROMPT_WORDS}).items()
    }
    return [
        Probe.ask("two-images-equal", wide, other, "Compare the two images.", max_new_tokens=tokens),
        Probe.ask("two-images-different", wide, tall, "Compare the two images.", max_new_tokens=tokens),
        Probe.ask("text-before-image", "Look at this.", wide, "What is it?", max_new_tokens=tokens),
        Probe.ask("outer-whitespace", wide, f" {_QUESTION} \n", max_new_tokens=tokens),
        Probe("text-image-text", (text, request, text)),
        Probe("chat-three-turns", chat, chat=True),
        Probe("system-prompt", (replace(request, earlier=_SYSTEM),)),
        Probe("given-history", (replace(request, earlier=_HISTORY),)),
        Probe("repeated-request", (request, request)),
        *(Probe.ask(name, wide, words, max_new_tokens=tokens) for name, words in texts.items()),
        Probe("two-beams", (request,), num_beams=2),
        Probe("repetition-penalty", (penalised,), repetition_penalty=_PENALTY),
    ]


def _frame_size(files: ModelFiles, geometry: Geometry) -> Size:
    """One that needs no resizing, so that a fault in resizing fails its own probes and not all of them."""
    if geometry.fixed:
        return geometry.native
    settings = video_settings(files)
    least = settings.get("min_pixels") or (settings.get("size") or {}).get("shortest_edge") or 0
    rows = max(math.ceil(math.sqrt(max(least, geometry.min_pixels or 0)) / geometry.unit), 3)
    return (rows + 1) * geometry.unit, rows * geometry.unit


def video_suite(files: ModelFiles, tokens: int) -> list[Probe]:
    # A model with a video token needs a template that writes it. The others' processors do that themselves.
    if not takes_video(files) or (video_token_id(files) is not None and "video" not in (files.chat_template or "")):
        return []
    ask, (width, height) = "Describe this video.", _frame_size(files, geometry_of(files))
    clip, picture = moving_card(width, height, 4, fps=2), card(height, width, seed=1)
    videos = {
        "video": clip,
        "video-odd-frames": moving_card(width, height, 5, fps=2),
        "video-sampling": moving_card(width, height, 22 + fixed_frame_count(files), fps=7.5),
        "video-timestamps": moving_card(width, height, 4, fps=0.04),  # past a minute
        "video-scaled": moving_card(width * 9 // 4 | 1, height * 7 // 4 | 1, 4, fps=2),
        "video-small": moving_card(max(width // 3 | 1, 9), max(height // 3 | 1, 9), 4, fps=2),
    }
    chat = (Turn((clip, ask), min(tokens, 3)), Turn(("What moves in it?",), tokens))
    return [
        *(Probe.ask(name, video, ask, max_new_tokens=tokens) for name, video in videos.items()),
        Probe.ask("two-videos", clip, moving_card(width, height, 4, 2, seed=2), "Compare them.", max_new_tokens=tokens),
        Probe.ask("image-and-video", picture, clip, "Compare them.", max_new_tokens=tokens),
        Probe.ask("video-before-image", clip, picture, "Compare them.", max_new_tokens=tokens),
        Probe("video-chat", chat, chat=True),
    ]
