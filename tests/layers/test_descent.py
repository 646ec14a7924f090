"""Faults planted inside exported graphs: each is put down to its own module, and to no other."""

import numpy as np
import openvino.opset13 as ops
import pytest
from benchmarks.faults.tampering import node, splice

from enabler_utils import arrays
from enabler_utils.core.ir.modules import enclosing, match_paths
from enabler_utils.diagnosis.layers.descent import locate_layers
from enabler_utils.errors import BadInput
from enabler_utils.probes.images import card
from enabler_utils.probes.probe import Probe
from enabler_utils.report import plots, wording
from enabler_utils.runners.bench import Bench
from enabler_utils.runners.traces.streams import MASK, Point, Streams, mask_rows, seen_by_last
from enabler_utils.verdict.results import Comparison
from enabler_utils.verdict.runners import compare_probe
from support import tiny
from support.altered_export import scaled_output, with_graph, without_causal_mask
from support.bench import runner, shared_bench
from support.command import write_family
from support.reports import text_of

PROBE = Probe.ask("image", card(112, 112), "what is it", max_new_tokens=4)
TEXT, VISION, PROJECTOR = "model.language_model", "model.vision_tower", "model.multi_modal_projector"


@pytest.fixture(scope="module")
def search(tmp_path_factory):
    """The search has a bench of its own, so that PyTorch is loaded once."""

    def run(reference, candidate):
        with shared_bench() as bench:
            compared = compare_probe(bench, reference, candidate, PROBE, own.trace(reference, PROBE))
        return locate_layers(own, Comparison(reference, candidate, (compared,)))

    with Bench(tmp_path_factory.mktemp("search"), progress=lambda _: None) as own:
        yield run


def spoilt(tmp_path, part, change, family="llava", name="genai-sdpa"):
    return runner(name, family, folder=with_graph(tiny.export(family), tmp_path / "export", part, change))


def first(comparison):
    return comparison.as_dict()["first_divergence"]


def scaled(ending, factor=1.02):
    return lambda model: splice(node(model, ending).output(0), lambda out: ops.multiply(out, np.float32(factor)))


def with_epsilon(*norms):
    def change(model):
        for op in model.get_ordered_ops():
            if op.get_friendly_name().endswith(tuple(f"{norm}/aten::add/Add" for norm in norms)):
                op.input(1).replace_source_output(ops.constant(np.float32(1e-2)).output(0))

    return change


def without_residual(model):
    total = node(model, "layers.1/aten::add/Add_1")
    total.input(0).replace_source_output(node(model, "layers.0/aten::add/Add_1").output(0))


def cut_short_at(ending):
    """The module there is not at fault, though it is now the layer's last."""
    return lambda model: splice(node(model, "layers.0/aten::add/Add_1").output(0), lambda _: node(model, ending))


def attention_cut_short(model):
    total = node(model, "layers.1/aten::add/Add")
    total.input(1).replace_source_output(node(model, "layers.1.self_attn.q_proj/aten::linear/MatMul").output(0))


def in_decoding(model):
    def change(out):
        tokens = ops.gather(ops.shape_of(out), np.int64(1), np.int64(0))
        return ops.multiply(out, ops.select(ops.equal(tokens, np.int64(1)), np.float32(1.1), np.float32(1)))

    splice(node(model, "layers.1.mlp.up_proj/aten::linear/MatMul").output(0), change)


def in_every_attention(model):
    for layer in (0, 1):
        scaled(f"layers.{layer}.self_attn.q_proj/aten::linear/MatMul", 1.3)(model)


def in_the_shared_mask(model):
    splice(node(model, "ScaledDotProductAttention").input_value(3), lambda mask: ops.maximum(mask, np.float32(0)))


FAULTS = {
    "an epsilon": (
        "language",
        with_epsilon("layers.1.post_attention_layernorm"),
        f"{TEXT}.layers.1.post_attention_layernorm",
    ),
    "every epsilon": ("language", with_epsilon("layernorm"), f"{TEXT}.layers.0.input_layernorm"),
    "every attention": ("language", in_every_attention, f"{TEXT}.layers.0.self_attn"),
    "a residual": ("language", without_residual, f"{TEXT}.layers.1"),
    "a scale behind a layer": ("language", scaled("layers.0/aten::add/Add_1"), f"{TEXT}.layers.0"),
    "a layer cut short": ("language", cut_short_at("layers.0.mlp.down_proj/aten::linear/MatMul"), TEXT),
    "a layer cut short in a norm": (
        "language",
        cut_short_at("layers.0.post_attention_layernorm/aten::mul/Multiply"),
        TEXT,
    ),
    "an attention cut short": ("language", attention_cut_short, f"{TEXT}.layers.1"),
    "the rotation": ("language", scaled("rotary_emb/aten::cos/Cos"), f"{TEXT}.rotary_emb"),
    "the shared mask": ("language", in_the_shared_mask, TEXT),
    "decoding alone": ("language", in_decoding, f"{TEXT}.layers.1.mlp"),
    "a slight scale": (
        "vision_embeddings",
        scaled("layers.1.mlp.fc2/aten::linear/Add", 1.002),
        f"{VISION}.encoder.layers.1.mlp",
    ),
}


@pytest.mark.parametrize("fault", FAULTS)
def test_the_module_is_named_against_the_checkpoint(search, tmp_path, fault):
    part, change, layer = FAULTS[fault]
    found = first(search(runner("transformers", "llava"), spoilt(tmp_path, part, change)))
    assert found["layer"] == layer, found["layer_evidence"]
    assert ("only in decoding" in found["layer_evidence"]) == (fault == "decoding alone")


def test_the_embedding_table_is_named_though_its_graph_has_no_module(search, tmp_path):
    found = first(search(runner("transformers", "llava"), spoilt(tmp_path, "text_embeddings", scaled_output(1.01))))
    assert (found["stage"], found["layer"]) == ("lm_inputs", f"{TEXT}.embed_tokens")


@pytest.mark.parametrize(
    ("fault", "name"), [("every attention", "genai-sdpa"), ("decoding alone", "genai-sdpa"), ("an epsilon", "genai")]
)
def test_the_module_is_named_against_another_export(search, tmp_path, fault, name):
    part, change, layer = FAULTS[fault]
    found = first(search(runner("genai-sdpa", "llava"), spoilt(tmp_path, part, change, name=name)))
    assert found["layer"] == layer, found["layer_evidence"]


@pytest.mark.parametrize("reference", ["transformers", "optimum"])
@pytest.mark.parametrize(
    ("ending", "operation", "layer"),
    [
        ("layers.0/aten::add/Add", ops.subtract, f"{TEXT}.layers.0"),
        ("layers.1/aten::add/Add", ops.maximum, f"{TEXT}.layers.1"),
        # Two cosines: either may be the wrong one, so neither can be fed.
        ("rotary_emb/aten::sin/Sin", ops.cos, TEXT),
    ],
)
def test_no_neighbour_is_blamed_for_an_operation_without_a_name(search, tmp_path, reference, ending, operation, layer):
    def change(model):
        old = node(model, ending)
        splice(old.output(0), lambda _: operation(*old.input_values()))

    found = first(search(runner(reference, "llava"), spoilt(tmp_path, "language", change)))
    assert found["layer"] == layer, found["layer_evidence"]


@pytest.mark.parametrize("reference", ["transformers", "optimum"])
def test_no_norm_is_blamed_for_a_residual_without_a_name_on_the_models_input(search, tmp_path, reference):
    def change(model):
        old = node(model, "layers.0/aten::add/Add")
        splice(old.output(0), lambda _: ops.subtract(*old.input_values()))

    found = first(search(runner(reference, "gemma3"), spoilt(tmp_path, "language", change, "gemma3", "genai")))
    assert found["layer"] == f"{TEXT}.layers.0", found["layer_evidence"]


def test_no_norm_is_blamed_for_an_edge_that_skips_the_rest_of_the_tower(search, tmp_path):
    def change(model):
        normalised = node(model, "layers.0.layer_norm1/aten::layer_norm/MVN")
        node(model, "neck/aten::permute/Transpose").input(0).replace_source_output(normalised.output(0))

    candidate = spoilt(tmp_path, "vision_embeddings", change, "got_ocr2", "prototype")
    assert first(search(runner("optimum", "got_ocr2"), candidate))["layer"] == "model.model.vision_tower"


@pytest.mark.parametrize("reference", ["transformers", "optimum"])
def test_no_norm_is_blamed_for_an_edge_from_its_middle_past_the_last_layer(search, tmp_path, reference):
    def change(model):
        normalised = node(model, "layers.1.input_layernorm/aten::mul/Multiply").output(0)
        last = node(model, "language_model.norm/aten::mul/Multiply_1")
        port = next(port for port in last.inputs() if port.get_source_output().get_node().inputs())
        port.replace_source_output(normalised)

    found = first(search(runner(reference, "llava"), spoilt(tmp_path, "language", change)))
    assert found["layer"] == TEXT, found["layer_evidence"]


def test_the_only_module_of_a_part_is_not_blamed_for_the_operations_around_it(search, tmp_path):
    def change(model):
        splice(node(model, "aten::view/Reshape_1").output(0), ops.tanh)

    candidate = spoilt(tmp_path, "vision_embeddings", change, "qwen2_5_vl")
    found = first(search(runner("transformers", "qwen2_5_vl"), candidate))
    assert found["layer"] == "model.visual.patch_embed", found["layer_evidence"]


def replaced(ending, operation):
    """By an operation without a name."""

    def change(model):
        old = node(model, ending)
        splice(old.output(0), lambda _: operation(old.input_value(0)))

    return change


def past_the_activation(model):
    unbiased = node(model, "merger.mlp.0/aten::linear/MatMul").output(0)
    node(model, "merger.mlp.2/aten::linear/MatMul").input(0).replace_source_output(unbiased)


def past_the_tower(model):
    patches = node(model, "vision_tower/aten::numpy_T/Transpose").output(0)
    node(model, "multi_modal_projector.norm/aten::mul/Multiply_1").input(1).replace_source_output(patches)


@pytest.mark.parametrize(
    ("reference", "family", "part", "change", "layer"),
    [
        ("transformers", "mistral3", "multi_modal_projector", replaced("act/aten::gelu/Gelu", ops.relu), PROJECTOR),
        ("optimum", "gemma3", "language", replaced("rotary_emb/aten::cos/Cos", ops.sin), TEXT),
        ("transformers", "mistral3", "vision_embeddings", past_the_tower, "model"),
        ("optimum", "qwen2_5_vl", "vision_embeddings_merger", past_the_activation, "merger"),
    ],
    ids=["an activation without a name", "a cosine without a name", "an edge past all layers", "an edge past one"],
)
def test_a_fault_between_two_modules_is_put_down_to_neither(search, tmp_path, reference, family, part, change, layer):
    candidate = spoilt(tmp_path, part, change, family, "prototype" if family == "mistral3" else "genai")
    found = first(search(runner(reference, family), candidate))
    assert found["layer"] == layer, found["layer_evidence"]


def test_the_two_back_ends_are_held_against_each_other(search, tmp_path):
    """Paged attention makes its own mask, so the two differ on one and the same export."""
    stateful = spoilt(tmp_path, "language", without_causal_mask)
    paged = runner("genai", "llava", folder=stateful.folder)
    assert first(search(stateful, paged))["layer"] == f"{TEXT}.layers.1.self_attn"


@pytest.mark.parametrize("reference", ["transformers", "optimum"])
def test_no_attention_is_blamed_for_a_window_that_paged_attention_lost(search, tmp_path, reference):
    """The factor changes no mask, but hides the pattern in which OpenVINO finds the window."""
    candidate = spoilt(tmp_path, "language", scaled("aten::masked_fill/Select", 0.5), "gemma3", "genai")
    found = first(search(runner(reference, "gemma3"), candidate))
    window = candidate.files.text_config["sliding_window"]
    assert found["layer"] == TEXT, found["layer_evidence"]
    assert f"and {window} in the reference" in found["layer_evidence"]


@pytest.mark.parametrize(
    ("name", "ending", "layer"),
    [
        ("genai-sdpa", "layers.0.mlp.gate_proj/aten::linear/MatMul", "layers.0.mlp"),
        # Between the cache and the attention, so that GenAI falls back from paged attention.
        ("genai", "layers.0.self_attn/aten::reshape/Reshape", "layers.0.self_attn"),
    ],
)
def test_a_layer_is_reported_behind_an_earlier_fault(search, tmp_path, name, ending, layer):
    """On SDPA, GenAI has a fault of its own in Gemma 3's positions."""
    candidate = spoilt(tmp_path, "language", scaled(ending, -1), "gemma3", name)
    result = search(runner("optimum", "gemma3"), candidate).as_dict()
    assert (result["first_divergence"]["stage"], result["first_divergence"]["layer"]) == ("lm_inputs", None)
    assert [stage["layer"] for stage in result["stages"] if stage["stage"] == "logits"] == [f"{TEXT}.{layer}"]
    (further,) = wording.further_faults(result)
    assert further.observed.startswith(f"in {TEXT}.{layer}, the error")


def test_an_attention_whose_window_is_right_keeps_the_blame(search, tmp_path):
    def change(model):
        splice(node(model, "layers.0.self_attn.v_proj/aten::linear/MatMul").output(0), ops.relu)

    found = first(search(runner("transformers", "gemma3"), spoilt(tmp_path, "language", change, "gemma3", "genai")))
    assert found["layer"] == f"{TEXT}.layers.0.self_attn", found["layer_evidence"]


def test_keys_that_pytorch_drops_behind_its_window_put_no_blame_on_the_mask(search, tmp_path):
    change = scaled("layers.0.self_attn.v_proj/aten::linear/MatMul", -1)
    candidate = spoilt(tmp_path, "language", change, "gemma3", "optimum")
    found = first(search(runner("transformers", "gemma3"), candidate))
    assert found["layer"] == f"{TEXT}.layers.0.self_attn", found["layer_evidence"]


@pytest.mark.parametrize("padding", [0, 5])
@pytest.mark.parametrize(("window", "seen"), [(4, 4), (20, 10)])
def test_the_padding_of_a_static_cache_is_no_window(tmp_path, padding, window, seen):
    behind = np.arange(10)[:, None] - np.arange(10 + padding)
    streams, point = Streams(tmp_path), Point("attention", MASK)
    streams.append(point, 0, mask_rows((behind >= 0) & (behind < window)))
    assert seen_by_last(streams.at(point)[0], tokens=10) == seen


def test_a_module_that_the_exporter_rewrote_is_named_by_the_one_around_it(search, tmp_path):
    candidate = spoilt(tmp_path, "language", scaled("layers.1.output/aten::linear/MatMul", 1.2), "mllama", "prototype")
    assert first(search(runner("transformers", "mllama"), candidate))["layer"] == f"{TEXT}.layers.1"


def test_the_tower_is_not_blamed_for_a_module_beside_it_that_the_exporter_renamed(search, tmp_path):
    candidate = spoilt(tmp_path, "vision_embeddings", scaled("projector/aten::linear/MatMul"), "mllama", "prototype")
    assert first(search(runner("transformers", "mllama"), candidate))["layer"] == "model"


def test_a_factor_that_moved_from_one_module_to_the_next_is_no_fault(search, tmp_path):
    def change(model):
        scaled("layers.0.post_attention_layernorm/aten::mul/Multiply_1", 2)(model)
        for name in ("gate_proj", "up_proj"):
            product = node(model, f"layers.0.mlp.{name}/aten::linear/MatMul")
            halved = product.input_value(1).get_node().get_data() / 2
            product.input(1).replace_source_output(ops.constant(halved).output(0))
        scaled("layers.0/aten::add/Add_1")(model)

    found = first(search(runner("genai-sdpa", "llava"), spoilt(tmp_path, "language", change)))
    assert found["layer"] == f"{TEXT}.layers.0"


def test_no_layer_is_blamed_for_a_fault_outside_the_graphs(search, tmp_path):
    family = write_family(tmp_path / "f.py", text="embeds = embeds * 1.01")
    found = first(search(runner("prototype-paged", "idefics3"), runner("prototype", "idefics3", family_file=family)))
    assert found["layer"] is None
    assert "every layer of the IR is right" in found["layer_evidence"]


def test_a_graph_that_could_not_be_compared_is_not_called_right(search, tmp_path):
    """The reference's modules have no names, and its output has another one."""

    def anonymous(model):
        for number, op in enumerate(model.get_ordered_ops()):
            if op.get_type_name() != "Parameter":
                op.set_friendly_name(f"op{number}")
        model.output(0).set_names({"rows"})

    (tmp_path / "reference").mkdir()
    reference = spoilt(tmp_path / "reference", "vision_embeddings", anonymous)
    found = first(search(reference, spoilt(tmp_path, "vision_embeddings", scaled_output(1.1))))
    assert (found["stage"], found["layer"]) == ("vision", None)
    assert "openvino_vision_embeddings_model.xml could be matched" in found["layer_evidence"], found["layer_evidence"]


@pytest.fixture(scope="module")
def found(search, tmp_path_factory):
    change = scaled("layers.1.mlp.down_proj/aten::linear/MatMul", 1.5)
    return search(runner("genai-sdpa", "llava"), spoilt(tmp_path_factory.mktemp("found"), "language", change))


def test_the_heat_map_shows_each_layer_and_the_children_of_the_faulty_one(found):
    words = text_of(plots.layers(found))
    assert all(name in words for name in ("layers.0", "layers.1.self_attn", "layers.1.mlp", "decode step"))
    own = {name: errors.max() for name, errors in found.probes[0]["logits"].diagnosis.descent.errors}
    assert {name for name, error in own.items() if error > 1e-5} == {f"{TEXT}.layers.1", f"{TEXT}.layers.1.mlp"}


def test_a_layers_arrays_hold_its_own_error(found):
    reference, candidate = arrays(found, f"{TEXT}.layers.1.mlp.down_proj")
    assert reference.shape == arrays(found, "lm_inputs").reference.shape
    np.testing.assert_allclose(candidate, 1.5 * reference, atol=1e-5)
    np.testing.assert_allclose(*arrays(found, f"{TEXT}.norm"), atol=1e-5)


def test_a_stages_arrays_are_those_that_were_compared(found):
    for stage in ("processor", "vision", "lm_inputs", "tokens", "placement", "lm_inputs/position_ids"):
        np.testing.assert_array_equal(*arrays(found, stage))
    reference, candidate = arrays(found, "logits")
    error = (np.linalg.norm(candidate - reference, axis=1) / np.linalg.norm(reference, axis=1)).max()
    assert error == pytest.approx(found.probes[0]["logits"].checks[0].error, rel=1e-4)


@pytest.mark.parametrize(
    ("name", "options", "listed"),
    [
        ("visoin", {}, f"vision, .*lm_inputs/position_ids.*{TEXT}.layers.1"),
        ("vision", {"probe": "x"}, "choices: image"),
        ("vision", {"turn": 1}, "from 0 to 0"),
    ],
)
def test_a_wrong_name_gets_the_right_ones(found, name, options, listed):
    with pytest.raises(BadInput, match=listed):
        arrays(found, name, **options)
    with pytest.raises(BadInput, match="tokens, processor"):
        found["image"]["pixels"]


def test_paths_are_matched_by_their_endings_and_numbers():
    theirs = ["model.visual.blocks.0.attn.proj", "model.visual.patch_embed.proj", "model.norm", "model.layers.1.mlp"]
    assert match_paths(["proj", "wrapper.layers.1.mlp", "layers.1.norm", "layers.0.mlp"], theirs) == {
        "proj": "model.visual.patch_embed.proj",
        "wrapper.layers.1.mlp": "model.layers.1.mlp",
    }
    assert enclosing(["model.layers.1.mlp", "model.layers.10"]) == "model"
