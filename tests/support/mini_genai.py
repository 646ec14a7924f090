"""A miniature git checkout with the layout of openvino.genai, and two made-up families."""

import subprocess

from enabler_utils.port.checkout import Checkout
from enabler_utils.port.listings import CHAT_EVALUATOR, MODEL_NOTES, NATIVE_TAGS, PREPROCESSORS, USE_CASES
from enabler_utils.port.pull_request import TEMPLATE

SOURCES = "src/cpp/src"
VLM = f"{SOURCES}/visual_language"
SUITE = "tests/python_tests/test_vlm_pipeline.py"
TABLE = "site/docs/supported-models/_components/vlm-models-table/models.ts"
WORKFLOWS = [f".github/workflows/test_matrices/{name}/wheel_tests.yml" for name in ("linux", "manylinux", "windows")]


def _factory(base, subject, action):
    chains = "".join(
        f"""
void from_{source}() {{
    if ({subject} == VLMModelType::APPLE) {{
        {action} std::make_shared<{base}Apple>({source}, device);
    }} else if ({subject} == VLMModelType::PEAR_VL) {{
        {action} std::make_shared<{base}PearVL>({source}, device);
    }} else {{
        fail();
    }}
}}
"""
        for source in ("folder", "memory")
    )
    return f'#include "visual_language/apple/classes.hpp"\n#include "visual_language/pearvl/classes.hpp"\n{chains}'


_VIRTUALS = "".join(
    f"        virtual Any {name}();\n"
    for name in (
        *("encode_videos", "normalize_prompt", "get_inputs_embeds", "get_position_ids", "finish_chat"),
        *("get_generation_phase_position_ids", "has_token_type_ids", "get_inputs_embeds_with_token_type_ids"),
    )
)
_SUITE = """\
import pytest

from versions import is_transformers_version

VIDEO_MODEL_IDS: list[str] = []

MODEL_IDS: list[str] = []
if is_transformers_version("<", "5.0"):
    MODEL_IDS = [
        "orchard/tiny-apple",
        *VIDEO_MODEL_IDS  # naïve: no comma
    ]
else:
    MODEL_IDS = ["orchard/tiny-pear", *VIDEO_MODEL_IDS]

IMAGE_TAG_GENERATOR_BY_MODEL = {
    "orchard/tiny-apple": lambda idx: "<apple>",
}
VIDEO_TAG_GENERATOR_BY_MODEL = {}
RESOLUTION_BY_MODEL = {"orchard/tiny-apple": 8}


def _maybe_skip_unsupported_model_export(model_id):
    if model_id == "orchard/tiny-quince":
        pytest.skip("out of season")


@pytest.mark.parametrize("model_id", MODEL_IDS)
def test_vlm_pipeline(model_id):
    _maybe_skip_unsupported_model_export(model_id)
    assert IMAGE_TAG_GENERATOR_BY_MODEL[model_id](0)
"""

_VERSIONS = """\
import os

from packaging.specifiers import Specifier


def is_transformers_version(comparison, bound):
    return os.environ.get("PRETEND_TRANSFORMERS", "4.57.6") in Specifier(comparison + bound)
"""

_JOBS = f"""\
- name: VLM
  cmd: |-
    python -m pytest ./{SUITE} -k "not quince" -m "not old"
  timeout: 5

- name: VLM (apple)
  cmd: |-
    python -m pip install transformers==4.50.0
    python -m pytest {SUITE} --override-ini cache_dir=/mount/cache/ -k "apple"
  timeout: 5

- name: Other
  cmd: echo done
"""

FILES = {
    ".gitignore": "build/\n",
    f"{VLM}/vlm_config.hpp": "enum class VLMModelType {\n    APPLE,\n    PEAR_VL  // the newest\n};\n",
    f"{VLM}/vlm_config.cpp": (
        'Names names = {\n    {"apple", VLMModelType::APPLE},\n    {"pear_vl", VLMModelType::PEAR_VL},\n};'
    ),
    f"{VLM}/inputs_embedder.hpp": (
        "class InputsEmbedder {\n    friend class InputsEmbedderApple;\n    friend class InputsEmbedderPearVL;\n};\n"
    ),
    f"{VLM}/inputs_embedder.cpp": _factory("InputsEmbedder", "config.model_type", "m_impl ="),
    f"{VLM}/vision_encoder.cpp": _factory("VisionEncoder", "model_type", "return"),
    f"{VLM}/apple/classes.hpp": "class InputsEmbedderApple {};\n",
    f"{VLM}/pearvl/classes.hpp": "class InputsEmbedderPearVL {};\n",
    f"{VLM}/pruner/pruner.hpp": "class Pruner {};\n",
    "src/python/bindings.cpp": "void bind();\n",
    SUITE: _SUITE,
    "tests/python_tests/versions.py": _VERSIONS,
    "tests/python_tests/requirements.txt": "sentence-transformers==3.0.0\ntransformers==5.0.0\n",
    TABLE: "export const VLM_MODELS: Row[] = [\n  {\n    architecture: 'Apple',\n    models: [],\n  }\n];\n",
    **dict.fromkeys(WORKFLOWS, _JOBS),
    MODEL_NOTES: ":::warning VLM Models Notes\n#### Apple {#apple-notes}\n\nPeel it.\n:::\n",
    NATIVE_TAGS: "A native image tag:\n1. Apple: `<apple>`\n\nA native video tag:\n1. Pear: `<pear>`\n",
    f"{PREPROCESSORS}/__init__.py": 'from .apple import A\n\nMODEL_TYPE_TO_CLS_MAPPING = {\n    "apple": A,\n}\n',
    CHAT_EVALUATOR: 'full_chat_types = [\n    "apple",\n]\n',
    USE_CASES: 'CASES = UseCaseVLM(\n    [\n        "apple",\n    ]\n)\n',
    TEMPLATE: "<!-- Hi -->\n## Description\n\nCVS-###\n\n- [ ] Tests have been run\n- [ ] See the documentation.\n",
}

# A made-up engine that has only the names on which the Llama 3.2 Vision port hangs its edits.
_SCHEDULER_PHASES = "".join(
    f"    void _schedule_{phase}(Groups& all) {{\n        size_t num_running_seqs = 1;\n    }}\n"
    for phase in ("prompt_phase_dynamic_split_fuse", "generate_phase_dynamic_split_fuse", "prompt_phase_vllm")
)
ENGINE = {
    "lm_encoding.hpp": '#include "openvino/genai/llm_pipeline.hpp"\n\nvoid get_lm_encoded_results(int fruit = 0);\n',
    "lm_encoding.cpp": """\
void get_lm_encoded_results(
    int fruit
) {
    auto active_sequence_groups = harvest(fruit);
    while (ripe()) {
        update_attention_mask_with_beams(fruit);
    }
}
""",
    "sequence_group.hpp": """\
#include "generation_stream.hpp"

class SequenceGroup;
class SequenceGroup : Basket {
    ov::Tensor m_per_layer_inputs;

    void add_sequence(Fruit fruit) {}
};
""",
    "sequence_group.cpp": "size_t Sequence::_make_hash(Fruit fruit) {\n    const char* data = peel(fruit);\n}\n",
    "continuous_batching/pipeline_impl.cpp": """\
void take() {
    auto places = m_inputs_embedder->get_position_ids();
    group = make_shared<SequenceGroup>(fruit,
                                       lm_extra_inputs, places);
    other = make_shared<SequenceGroup>(fruit);
}
""",
    "continuous_batching/model_runner.hpp": (
        "ov::Tensor forward(Groups& all) {\n    _set_block_indices(all);\n}\nvoid _set_block_indices(Groups& all) {}\n"
    ),
    "continuous_batching/scheduler.hpp": (
        "class Scheduler {\n    bool m_dynamic_memory_allocation = true;\n\n    Output schedule(Groups& all) {}\n"
        f"{_SCHEDULER_PHASES}}};\n"
    ),
    "sampling/sampler.cpp": """\
void ban() {
    tokens[banned_token].drop();
}

void Sampler::sample(Groups& all) {
    LogitProcessor lp(sampling_params, sequence_group->get_prompt_ids(), fruit);
}
""",
    "visual_language/pipeline.cpp": """\
void answer() {
    bool use_full_history = ripe();
    utils::trim_kv_cache(fruit);
    if (needs_full_reset) {
        peel();
    }
    get_lm_encoded_results(pick(fruit));
}

bool requires_sdpa(const std::filesystem::path& models_dir) {
    return false;
}
""",
    "visual_language/vision_encoder.hpp": "struct EncodedImage {\n    size_t num_image_tokens = 7;\n};\n",
    "visual_language/inputs_embedder.hpp": """\
#include "lm_encoding.hpp"

class InputsEmbedder {
    Map get_lm_extra_inputs() const;
    Callback get_per_layer_embeddings_callback();

    class IInputsEmbedder {
        virtual Map get_lm_extra_inputs() const;
VIRTUALS    };

    friend class InputsEmbedderApple;
    friend class InputsEmbedderPearVL;
};
""".replace("VIRTUALS", _VIRTUALS),
    "visual_language/inputs_embedder.cpp": (
        FILES[f"{VLM}/inputs_embedder.cpp"] + "\nMap InputsEmbedder::get_lm_extra_inputs() const {}\n"
    ),
}


def git(root, *arguments):
    settings = ["user.name=test", "user.email=test@example.invalid", "commit.gpgsign=false", "core.autocrlf=false"]
    command = [
        "git",
        "-C",
        str(root),
        *(part for setting in settings for part in ("-c", setting)),
        *map(str, arguments),
    ]
    return subprocess.run(command, check=True, capture_output=True, encoding="utf-8").stdout


def make_checkout(root, newline="\n"):
    for path, text in (FILES | {f"{SOURCES}/{path}": text for path, text in ENGINE.items()}).items():
        (root / path).parent.mkdir(parents=True, exist_ok=True)
        (root / path).write_text(text, encoding="utf-8", newline=newline)
    git(root, "init", "--initial-branch=master")
    commit(root)
    return Checkout.open(root)


def commit(root):
    git(root, "add", "--all")
    git(root, "commit", "--message", "Save")


def snapshot(checkout):
    """Every file and folder outside .git, with each file's content and time."""
    paths = (path for path in checkout.root.rglob("*") if ".git" not in path.parts)
    return {path: path.is_file() and (path.read_bytes(), path.stat().st_mtime_ns) for path in paths}


def edit(checkout, path, old, new):
    text = checkout.read(path)
    assert old in text
    (checkout.root / path).write_bytes(text.replace(old, new, 1).encode())
