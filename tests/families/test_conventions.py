"""The ways in which runners of the families with their own code lay out the same thing, on a small model of our own.

Each runner here makes the calls that its namesake makes, in the same shapes and types.
"""

import json
import re

import numpy as np
import pytest

from enabler_utils.core.ir.parts import EMBEDS, LOGITS, MASK
from enabler_utils.errors import BadInput
from enabler_utils.models.files import ModelFiles
from enabler_utils.models.traits import TensorRule
from enabler_utils.probes.images import card
from enabler_utils.probes.probe import Probe, Turn
from enabler_utils.runners.tensor_rules import tensor_rules
from enabler_utils.runners.traces.assembly import PROMPT_IDS, assemble_turn
from enabler_utils.runners.traces.recorder import Recorder
from enabler_utils.runners.traces.rows import Substitute, from_rows, rule_for
from enabler_utils.runners.traces.stored import Recording
from enabler_utils.runners.traces.trace import Trace
from enabler_utils.verdict.evidence import Evidence
from enabler_utils.verdict.judge.probe import judge_probe
from enabler_utils.verdict.traces import measure_traces

RANDOM = np.random.default_rng(0)
TABLE = RANDOM.normal(size=(40, 16)).astype(np.float32)
UNK, ANSWER, ROWS = 39, 7, 4
PICTURE = card(8, 8)
CHAT = Probe("chat", (Turn((PICTURE, "a"), 1), Turn(("b",), 1), Turn((PICTURE, "c"), 1)), chat=True)
TWO = Probe.ask("two", PICTURE, PICTURE, "a", max_new_tokens=1)


class Picture:
    def __init__(self, *tile_lengths):
        self.tiles = [RANDOM.normal(size=(3, 2, 2 * length)).astype(np.float32) for length in tile_lengths]
        self.rows = RANDOM.normal(size=(ROWS * len(tile_lengths), 16)).astype(np.float32)


FIRST, SECOND = Picture(3), Picture(3)
# The whole context at each turn: stretches of ids, and pictures.
CONTEXTS = [
    [[1, 2], FIRST, [3, 4]],
    [[1, 2], FIRST, [3, 4, ANSWER, 5, 6]],
    [[1, 2], FIRST, [3, 4, ANSWER, 5, 6, ANSWER, 8], SECOND, [9]],
]


def pictures_in(context):
    return [part for part in context if isinstance(part, Picture)]


def ids_with(placeholders):
    """One call, in which `placeholders(number, picture)` stands for each picture."""

    def embed(context):
        numbers = {picture: number for number, picture in enumerate(pictures_in(context), 1)}
        return [
            np.concatenate([part if isinstance(part, list) else placeholders(numbers[part], part) for part in context])
        ]

    return embed


NUMBERED = ids_with(lambda number, picture: [-number] * len(picture.rows))
SINGLE = ids_with(lambda number, picture: [-200])
WIDENED = ids_with(lambda number, picture: [-200] * len(picture.rows))
UNKNOWNS = ids_with(lambda number, picture: [UNK] * len(picture.rows))


def text_only(context):
    return [np.array(part) for part in context if isinstance(part, list)]


def plain_vision(see, pictures):
    for picture in pictures:
        see("vision_embeddings.in.pixel_values", np.stack(picture.tiles))
        see("vision_embeddings.out.last_hidden_state", picture.rows[None])


def embeddings(context):
    return np.concatenate([TABLE[part] if isinstance(part, list) else part.rows for part in context])


def after(context, cached):
    """The part of the context that follows this many rows."""
    rest = []
    for part in context:
        length = len(embeddings([part]))
        if cached < length:
            rest.append(part[cached:] if cached else part)
        cached = max(cached - length, 0)
    return rest


def run(folder, name, contexts, embed, vision=plain_vision, rules=()):
    """optimum starts each turn anew. GenAI keeps its cache, and under paged attention still embeds all the text."""
    turns, cached, encoded = [], 0, 0
    for context in contexts:
        recorder, rows, pictures = Recorder(), embeddings(context), pictures_in(context)
        vision(recorder.see, pictures if name == "optimum" else pictures[encoded:])
        for ids in embed(after(context, cached) if name == "genai-sdpa" else context):
            recorder.see("text_embeddings.in.input", ids[None])
        axis = int(name == "genai")
        recorder.see(EMBEDS, np.expand_dims(rows[cached:], axis))
        recorder.see("language.in.position_ids", np.expand_dims(np.arange(cached, len(rows)), axis))
        if name != "genai":
            recorder.see(MASK, np.ones((1, len(rows)), np.int64))
        recorder.see(LOGITS, (np.arange(len(rows)) @ rows @ TABLE.T)[None, None].astype(np.float32))
        turns.append(Recording(recorder.calls, [ANSWER], "x", bool(turns), len(pictures) > encoded, rules=rules))
        cached, encoded = len(rows) * (name != "optimum"), len(pictures)
    return Trace.store(folder / name, name, "probe", turns, {"backend": "paged" if name == "genai" else "sdpa"}, None)


@pytest.fixture
def compare(tmp_path):
    def compare(model_type, probe, reference, candidate, rules=()):
        (tmp_path / "config.json").write_text(json.dumps({"model_type": model_type}))
        (tmp_path / "added_tokens.json").write_text(json.dumps({"<unk>": UNK, "<|endoftext10|>": UNK}))
        stored = list(map(vars, rules))
        wanted, found = run(tmp_path, "optimum", *reference, rules=stored), run(tmp_path, *candidate, rules=stored)
        return judge_probe(
            Evidence(probe, wanted, found, measure_traces(probe, ModelFiles(tmp_path), wanted, found, found))
        )

    return compare


PROMPTS = pytest.mark.parametrize(
    ("model_type", "theirs", "ours"),
    [("phi3_v", NUMBERED, text_only), ("phi4mm", UNKNOWNS, text_only), ("llava-qwen2", SINGLE, WIDENED)],
)
BACK_ENDS = pytest.mark.parametrize("name", ["genai", "genai-sdpa"])


@PROMPTS
@BACK_ENDS
def test_a_chat_matches_at_every_stage(compare, model_type, theirs, ours, name):
    result = compare(model_type, CHAT, (CONTEXTS, theirs), (name, CONTEXTS, ours))
    assert {stage.verdict for stage in result.stages} == {"match"}


@PROMPTS
@BACK_ENDS
def test_a_wrong_id_in_a_later_turn_is_found(compare, model_type, theirs, ours, name):
    wrong = [*CONTEXTS[:2], [*CONTEXTS[2][:-1], [10]]]
    first = compare(model_type, CHAT, (CONTEXTS, theirs), (name, wrong, ours)).first_divergence
    assert (first.stage, first.decisive.turn) == ("tokens", 2)


@BACK_ENDS
def test_an_image_in_the_wrong_place_is_found_though_no_id_shows_it(compare, name):
    right, wrong = [[[1, 2], FIRST, [3], SECOND, [4]]], [[[1], FIRST, [2, 3], SECOND, [4]]]
    assert compare("phi3_v", TWO, (right, NUMBERED), (name, wrong, text_only)).first_divergence.stage == "placement"


def test_another_number_of_image_rows_is_found_though_no_id_shows_it(compare):
    right, wrong = PAIR, [[[1], Picture(3, 3), [2], Picture(3, 3), [3]]]
    result = compare("phi3_v", TWO, (right, NUMBERED), ("genai", wrong, text_only))
    assert result["placement"].summary == "16 image rows against 8"


def test_a_runner_that_is_fed_other_ids_keeps_its_own_placeholders():
    fed = from_rows(rule_for("text_embeddings.in.input"), np.array([5, -1, 7]), np.array([[5, -200, 6]]))
    assert fed.tolist() == [[5, -200, 7]]


SLICED = [[[1], Picture(3, 5, 5), [2], Picture(6, 4), [3]]]


def resampling(together, first_position=1, hides_padding=True):
    """optimum pads all tiles to the longest, with boolean masks. GenAI goes by picture, then by tile, with floats."""

    def vision(see, pictures):
        for group in [pictures] if together else [[picture] for picture in pictures]:
            tiles = [tile for picture in group for tile in picture.tiles]
            lengths = np.array([tile.shape[-1] // 2 for tile in tiles])
            real, kind = np.arange(lengths.max()) < lengths[:, None], bool if together else np.float32
            pixels = np.stack([np.pad(t, [(0, 0), (0, 0), (0, 2 * lengths.max() - t.shape[-1])]) for t in tiles])
            features = pixels[:, :, 0, ::2].transpose(0, 2, 1) + 1
            places = (real[..., None] * TABLE[first_position:][: lengths.max()]).transpose(1, 0, 2)
            rows = np.concatenate([picture.rows for picture in group]).reshape(len(tiles), ROWS, -1)
            see("vision_embeddings.in.pixel_values", pixels)
            see("vision_embeddings.in.patch_attention_mask", real[:, None].astype(kind))
            see("vision_embeddings.in.position_ids", real * np.arange(lengths.max()))
            see("vision_embeddings.out.last_hidden_state", features)
            for part in [slice(None)] if together else [slice(index, index + 1) for index in range(len(tiles))]:
                see("resampler.in.image_feature", features[part])
                see("resampler.in.pos_embed", places[:, part])
                see("resampler.in.key_padding_mask", (~real[part] & hides_padding).astype(kind))
                see("resampler.out.last_hidden_state", rows[part])

    return vision


@pytest.mark.parametrize(
    ("fault", "tensor"), [({}, None), ({"first_position": 2}, "pos_embed"), ({"hides_padding": False}, "key_padding")]
)
def test_tiles_of_unequal_length_are_compared_without_their_padding(compare, fault, tensor):
    reference = SLICED, UNKNOWNS, resampling(together=True)
    result = compare("minicpmv", TWO, reference, ("genai", SLICED, UNKNOWNS, resampling(together=False, **fault)))
    if tensor:
        assert result.first_divergence.stage == "vision"
        assert tensor in result.first_divergence.summary
    else:
        assert {stage.verdict for stage in result.stages} == {"match"}


def with_input(label, array):
    def vision(see, pictures):
        see(label, array)
        plain_vision(see, pictures)

    return vision


PAIR = [[[1], FIRST, [2], SECOND, [3]]]


def test_a_mask_of_minus_infinity_can_be_compared(compare):
    apart = np.where(np.kron(np.eye(2), np.ones((3, 3))), 0, -np.inf)[None].astype(np.float32)
    reference = PAIR, UNKNOWNS, with_input("vision_embeddings.in.attention_mask", apart)
    for mask, verdict in ((apart, "match"), (np.zeros_like(apart), "diverged")):
        candidate = "genai", PAIR, UNKNOWNS, with_input("vision_embeddings.in.attention_mask", mask)
        assert compare("qwen3_omni_moe", TWO, reference, candidate).verdict == verdict


@pytest.mark.parametrize(
    ("theirs", "ours"),
    [
        ((UNKNOWNS,), (text_only,)),
        (
            (UNKNOWNS, with_input("vision_embeddings.in.a", TABLE)),
            (UNKNOWNS, with_input("vision_embeddings.in.a", TABLE.T)),
        ),
        ((UNKNOWNS, with_input("mixer.in.a", TABLE)), (UNKNOWNS, with_input("mixer.in.a", TABLE[::-1]))),
    ],
    ids=["unknown placeholder", "other shape", "other order"],
)
def test_tensors_that_no_rule_maps_block_and_hide_no_fault(compare, theirs, ours):
    result = compare("unheard_of", TWO, (PAIR, *theirs), ("genai", PAIR, *ours))
    assert (result.verdict, result.first_divergence) == ("blocked", None)
    assert "cannot be compared" in result.blocker
    wrong = [[*PAIR[0][:-1], [4]]]
    assert compare("unheard_of", TWO, (PAIR, *theirs), ("genai", wrong, *ours)).verdict == "diverged"


@pytest.mark.parametrize("label", ["vision_embeddings.in.a", "mixer.in.a"])
def test_the_rule_that_a_blocker_gives_lines_the_tensor_up_and_hides_no_fault(compare, label, tmp_path):
    def compared(values, rules=()):
        ours = "genai", PAIR, UNKNOWNS, with_input(label, values.reshape(20, 32))
        return compare("phi4mm", TWO, (PAIR, UNKNOWNS, with_input(label, TABLE)), ours, rules)

    if label.startswith("mixer"):  # between two vision parts, another shape alone blocks nothing
        advice = ["from enabler_utils.blocks import TensorRule", f"TENSOR_RULES = [TensorRule({label!r}, 'flat')]"]
    else:
        advice = re.findall("`(.*TensorRule.*?)`", compared(TABLE * 1.5).blocker.replace(", then ", "\n"))
    assert compared(TABLE).verdict == "match"  # the same values need no rule
    (file := tmp_path / "mine.py").write_text("\n".join(advice))
    rules = tensor_rules("phi4mm", file, tmp_path)
    assert compared(TABLE, rules).verdict == "match"
    assert compared(TABLE * 1.5, rules).verdict == "diverged"


@pytest.mark.parametrize(
    "fields", [{"rows": "flatt"}, {"axis": 1}, {"label": "*", "rows": "ignored"}, {"label": EMBEDS, "rows": "ignored"}]
)
def test_a_rule_that_cannot_act_is_refused(fields):
    with pytest.raises(BadInput):
        TensorRule(**{"label": "mixer.in.a", **fields})


def test_no_rule_blinds_the_language_model_s_stages(compare):
    wrong, blind = [[[1], FIRST, [2], FIRST, [3]]], [TensorRule("*", "zero_count")]
    assert compare("phi4mm", TWO, (PAIR, UNKNOWNS), ("genai", wrong, UNKNOWNS), blind).verdict == "diverged"


def filled_up(see, pictures):
    """As Phi's processors do it: each picture gets blank tiles, up to a fixed number."""
    tiles = np.concatenate([np.pad(picture.tiles, [(0, 2), (0, 0), (0, 0), (0, 0)]) for picture in pictures])
    see("vision_embeddings.in.pixel_values", tiles)
    see("vision_embeddings.out.last_hidden_state", np.concatenate([picture.rows for picture in pictures])[None])


def test_blank_tiles_that_fill_a_batch_are_left_out(compare):
    assert compare("phi3_v", TWO, (PAIR, NUMBERED, filled_up), ("genai", PAIR, text_only)).verdict == "match"


def test_other_pixels_are_fed_around_blank_tiles():
    recorder, label = Recorder(), "vision_embeddings.in.pixel_values"
    recorder.begin_turn(substitutes={label: Substitute(rule_for(label), np.stack([SECOND.tiles[0], FIRST.tiles[0]]))})
    blank = np.zeros_like(FIRST.tiles[0])
    fed = recorder.see(label, np.stack([FIRST.tiles[0], blank, SECOND.tiles[0]]))
    np.testing.assert_array_equal(fed, [SECOND.tiles[0], blank, FIRST.tiles[0]])


def test_a_token_that_follows_a_failed_prefill_is_no_part_of_the_prompt():
    recorder = Recorder()
    for ids in ([1, 2, 3], [ANSWER]):
        recorder.see("text_embeddings.in.input", np.array([ids]))
        recorder.see(EMBEDS, TABLE[ids][None])
    assert assemble_turn(recorder.calls, None, None, False, False, None).tensors[PROMPT_IDS].tolist() == [1, 2, 3]
