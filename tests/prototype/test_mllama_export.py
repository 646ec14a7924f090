import subprocess
import sys
import textwrap

import pytest
import torch
from transformers import AutoConfig, AutoProcessor, MllamaForConditionalGeneration

from enabler_utils.errors import BadInput
from enabler_utils.families.mllama.export.parts import TextEmbeddingsPart
from enabler_utils.families.mllama.export.weights import load_part
from enabler_utils.models.declarations import inspect_ir, weight_format_of
from enabler_utils.models.files import ModelFiles
from support import tiny
from support.prototype import Candidate, Reference, error, linked_copy, picture, reference, tag

PROMPT, IMAGES = f"Look: {tag(0)}What is it?", [picture(90, 100)]


def export_in_a_child(checkpoint, target):
    """Returns how far the export raised the child's resident memory, in bytes."""
    script = """
        import sys, threading, time
        from pathlib import Path
        import psutil
        from enabler_utils.families.mllama.export.convert import convert_checkpoint

        def resident():
            return psutil.Process().memory_info().rss

        def watch():
            while True:
                seen.append(resident())
                time.sleep(0.02)

        seen = [resident()]
        threading.Thread(target=watch, daemon=True).start()
        convert_checkpoint(Path(sys.argv[1]), Path(sys.argv[2]), "fp32")
        print(max(seen) - seen[0])
    """
    command = [sys.executable, "-c", textwrap.dedent(script), checkpoint, target]
    return int(subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout.split()[-1])


def first_logits_error(folder, theirs):
    ours = Candidate(folder)
    ours.generate(PROMPT, IMAGES, max_new_tokens=1)
    return error(ours.seen["language.out.logits"], theirs.generate(PROMPT, IMAGES, max_new_tokens=1)[1][:, :, None])


def test_the_export_has_optimums_files_and_a_stateful_language_model_with_named_states():
    files = ModelFiles(tiny.export("mllama"))
    parts = inspect_ir(files)
    assert set(parts) == {"vision_embeddings", "text_embeddings", "language"}
    assert parts["language"].stateful
    states = {f"cross_{kind}.{layer}" for kind in ("key", "value") for layer in (1, 3)}
    assert states == {port.name for port in parts["vision_embeddings"].outputs}
    assert states < {port.name for port in parts["language"].inputs}
    assert weight_format_of(files) == "fp32"
    assert files.chat_template and files.stop_ids and files.preprocessor_config


# Each limit is 8 rounding steps of the format. Unrelated logits are about 1.4 apart.
@pytest.mark.parametrize(("weight_format", "limit"), [("fp16", 8 / 2**11), ("int8", 8 / 2**8), ("int4", 8 / 2**4)])
def test_compressed_exports_hold_that_format_and_stay_near_transformers(weight_format, limit):
    folder = tiny.export("mllama", weight_format)
    assert weight_format_of(ModelFiles(folder)) == weight_format
    assert 0 < first_logits_error(folder, reference("mllama")) < limit
    paged, stateful = (Candidate(folder, backend=name).generate(PROMPT, IMAGES) for name in ("paged", "stateful"))
    assert paged.token_ids == stateful.token_ids


def test_an_fp32_export_of_a_bf16_checkpoint_is_fp32_throughout():
    folder = tiny.export("mllama", dtype="bfloat16")
    assert not any("bf16" in part.constant_bytes for part in inspect_ir(ModelFiles(folder)).values())
    ours = Candidate(folder)
    ours.assert_matches(ours.generate(PROMPT, IMAGES), reference("mllama", dtype="bfloat16").generate(PROMPT, IMAGES))


def test_genai_gets_the_processors_template_where_the_tokenizer_has_another(tmp_path):
    import openvino_genai

    from enabler_utils.models.export.own.weights import save_description

    checkpoint, target = linked_copy(tiny.checkpoint("mllama"), tmp_path / "checkpoint"), tmp_path / "export"
    (checkpoint / "chat_template.json").write_text('{"chat_template": "{{ messages[0].content }}!"}')
    target.mkdir()
    save_description(ModelFiles(checkpoint), target, False)
    assert openvino_genai.Tokenizer(target).chat_template == "{{ messages[0].content }}!"


def test_missing_weights_are_named(tmp_path):
    with pytest.raises(BadInput, match=r"lack .*embed_tokens"):
        load_part(linked_copy(tiny.checkpoint("mllama"), tmp_path, ["model.safetensors"]), TextEmbeddingsPart, "fp32")


@pytest.mark.slow
def test_the_11b_image_geometry_with_few_layers_in_about_one_copy_of_the_weights(tmp_path):
    small = tiny.checkpoint("mllama")
    checkpoint = tmp_path / "checkpoint"
    processor, config = AutoProcessor.from_pretrained(small), AutoConfig.from_pretrained(small)
    processor.image_processor.size = {"height": 560, "width": 560}
    processor.save_pretrained(checkpoint)
    vision = {
        "image_size": 560,
        "patch_size": 14,
        "hidden_size": 1280,
        "intermediate_size": 5120,
        "attention_heads": 16,
    }
    layers = {"num_hidden_layers": 2, "intermediate_layers_indices": [0], "vision_output_dim": 2560}
    config.vision_config.update({**vision, **layers, "initializer_range": 0.02})
    text = {"hidden_size": 4096, "intermediate_size": 14336, "num_attention_heads": 32, "num_key_value_heads": 8}
    rope = {
        "rope_type": "llama3",
        "factor": 8.0,
        "low_freq_factor": 1.0,
        "high_freq_factor": 4.0,
        "original_max_position_embeddings": 8192,
    }
    config.text_config.update({**text, "num_hidden_layers": 3, "cross_attention_layers": [1], "head_dim": 128})
    config.text_config.update(
        {"rope_scaling": rope, "rope_theta": 5e5, "max_position_embeddings": 131072, "initializer_range": 0.02}
    )
    torch.manual_seed(0)
    model = MllamaForConditionalGeneration(config)
    for name, parameter in model.named_parameters():
        if parameter.numel() == 1 and "gate" in name:
            parameter.data.fill_(0.7)
    weights = 4 * model.num_parameters()
    model.to(torch.bfloat16).save_pretrained(checkpoint, max_shard_size="500MB")  # as the real one is stored
    del model

    assert export_in_a_child(checkpoint, tmp_path / "ir") < 1.25 * weights
    images = [picture(900, 1000)]
    expected = Reference(checkpoint).generate(PROMPT, images, max_new_tokens=4)
    for backend in ("stateful", "paged"):
        ours = Candidate(tmp_path / "ir", backend=backend)
        result = ours.generate(PROMPT, images, max_new_tokens=4)
        ours.assert_matches(result, expected)
        assert ours.seen["vision_embeddings.in.aspect_ratio_mask"][0].all()
        assert ours.seen["language.in.cross_key.1"][0].shape == (1, 8, 4 * 1601, 128)
