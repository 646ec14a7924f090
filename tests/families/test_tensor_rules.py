"""A family file's rules reach every runner of a real export."""

from enabler_utils.playbook.parameters import parse_parameters
from enabler_utils.playbook.session import Session
from enabler_utils.probes.images import card
from enabler_utils.probes.probe import Probe
from enabler_utils.runners.bench import Substitution
from enabler_utils.runners.traces.trace import Trace
from support import tiny

RULES = """
from enabler_utils.blocks import TensorRule
TENSOR_RULES = [
    TensorRule("vision_embeddings_merger.in.rotary_pos_emb", "flat"),
    TensorRule("vision_embeddings_merger.in.attention_mask", "ignored"),
    TensorRule("*.out.deepstack_*", handed_over_as="my_*"),
]
"""
ANGLES = "vision/vision_embeddings_merger.in.rotary_pos_emb"


def test_the_rules_of_a_family_file_shape_the_stages_and_stay_with_the_trace(tmp_path):
    (file := tmp_path / "mine.py").write_text(RULES)
    given = {"model_id": tiny.export("qwen3_vl"), "output_dir": tmp_path, "candidate": "genai", "family_file": file}
    session, probe = Session(parse_parameters(given)), Probe.ask("image", card(64, 96), "what", max_new_tokens=1)
    with session.bench as bench:
        trace = bench.trace(session.candidate, probe)
        fed = bench.trace(session.candidate, probe, substitution=Substitution(trace, trace, (ANGLES,), jitter=1))
    tensors = Trace.load(trace.folder).turns[0].tensors
    assert tensors[ANGLES].shape[1] == 1
    assert not [key for key in tensors if key.endswith("merger.in.attention_mask")]
    assert [key for key in tensors if key.startswith("vision/my_deepstack")]
    assert len(tensors["lm_inputs/deepstack_visual_embeds"]) == len(tensors["lm_inputs/visual_pos_masks"])
    assert 0 < abs(fed.turns[0].tensors[ANGLES] - tensors[ANGLES]).max() < 1e-5
    assert session.reference.tensor_rules == session.candidate.tensor_rules
