"""Faults planted in the real GenAI and in the prototype: each is found at its own stage, and only there."""

import json
import re
import shutil

import pytest

from enabler_utils.probes.images import card
from enabler_utils.probes.probe import Probe
from enabler_utils.runners.bench import Bench
from enabler_utils.runners.traces.turn import Stage
from enabler_utils.verdict.checks import Check, StageResult, Verdict
from enabler_utils.verdict.judge.isolation import isolate
from enabler_utils.verdict.runners import compare_probe, compare_runners
from support import tiny
from support.bench import runner, shared_bench
from support.command import write_family

PROBE = Probe.ask("image", card(200, 130), "what is it", max_new_tokens=5)


def compared(reference, candidate, probe=PROBE):
    with shared_bench() as bench:
        return compare_runners(bench, reference, candidate, [probe]).probes[0]


def origins(result):
    return {stage.stage.value: stage.origin for stage in result.stages[:-1] if stage.verdict == "diverged"}


@pytest.mark.parametrize("name", ["genai", "genai-sdpa"])
def test_a_wrong_mean_in_genai_is_inherited_by_all_later_stages(tmp_path, name):
    folder = shutil.copytree(tiny.export("llava"), tmp_path / "é wrong")
    config = json.loads((folder / "preprocessor_config.json").read_bytes())
    (folder / "preprocessor_config.json").write_text(json.dumps(config | {"image_mean": [2, -1, 1.5]}))
    before = {path.name: path.stat().st_mtime_ns for path in folder.iterdir()}
    result = compared(runner("optimum", "llava"), runner(name, "llava", folder=folder))
    assert origins(result) == {
        "processor": "own",
        "vision": "inherited",
        "lm_inputs": "inherited",
        "logits": "inherited",
    }
    assert before == {path.name: path.stat().st_mtime_ns for path in folder.iterdir()}

    # The answers part, so the logits come from a pass that was forced through GenAI's own loop.
    wanted, forced = result.reference.turns[0].ids, result["logits"].trace.turns[0]
    assert result.candidate.turns[0].ids != wanted
    assert (forced.ids, len(forced.tensors["logits/values"])) == (wanted, len(wanted))


def test_two_independent_faults_are_found_in_one_run(tmp_path):
    family = write_family(tmp_path / "f.py", vision="pixels = pixels + 0.1", text="embeds = embeds * 1.01")
    result = compared(runner("optimum", "idefics3"), runner("prototype", "idefics3", family_file=family))
    assert origins(result) == {"processor": "own", "vision": "inherited", "lm_inputs": "own", "logits": "inherited"}


ONE_LEVEL = "pixels[..., ::3, ::2] += self.settings['rescale_factor'] / self.settings['image_std'][0]"


def test_rounding_is_close_but_hides_no_smaller_fault_behind_it(tmp_path):
    reference = runner("optimum", "idefics3")
    honest = write_family(tmp_path / "a" / "f.py", vision=ONE_LEVEL)
    result = compared(reference, runner("prototype", "idefics3", family_file=honest))
    assert (result.verdict, result["logits"].harmless) == ("close", "resize_rounding")

    hidden = write_family(tmp_path / "b" / "f.py", vision=ONE_LEVEL, text="embeds = embeds * 1.0003")
    assert result["lm_inputs"].decisive.error > 3e-4
    result = compared(reference, runner("prototype", "idefics3", family_file=hidden))
    assert result.first_divergence.stage == "lm_inputs"


@pytest.mark.parametrize(
    ("of_inputs", "of_logits", "with_equal_inputs", "verdict"),
    [
        (3.3e-6, 5e-4, Verdict.MATCH, "close"),  # as measured on a sound Qwen3.5
        (3.3e-6, 5e-4, Verdict.DIVERGED, "diverged"),
        (1e-7, 5e-4, Verdict.MATCH, "diverged"),
        (9e-5, 2e-2, Verdict.MATCH, "diverged"),
    ],
)
def test_an_error_of_the_inputs_excuses_only_a_small_one_that_goes_with_it(
    of_inputs, of_logits, with_equal_inputs, verdict
):
    def results(logits):
        checks = {stage: Check(stage.value, Verdict.MATCH, "", of_inputs) for stage in Stage}
        checks[Stage.LOGITS] = Check("logits", logits, "", of_logits)
        return {stage: StageResult.of(stage, [check]) for stage, check in checks.items()}

    judged = isolate(results(Verdict.DIVERGED), lambda keys: results(with_equal_inputs), free_running=False)
    assert judged[Stage.LOGITS].verdict == verdict


def test_a_fault_in_decoding_alone_is_found(tmp_path):
    family = write_family(tmp_path / "f.py", text="embeds = embeds * (1.01 if ids.shape[1] == 1 else 1)")
    result = compared(runner("optimum", "idefics3"), runner("prototype", "idefics3", family_file=family))
    assert result.first_divergence.stage == "lm_inputs"


def test_a_fault_of_the_first_request_alone_is_no_near_tie(tmp_path):
    once = "embeds = embeds if hasattr(self, 'warm') else embeds[..., ::-1].copy(); self.warm = True"
    candidate = runner("prototype", "idefics3", family_file=write_family(tmp_path / "f.py", text=once))
    with shared_bench() as bench:
        wanted = bench.trace(runner("optimum", "idefics3"), PROBE)
    with Bench(tmp_path / "bench") as bench:
        result = compare_probe(bench, runner("optimum", "idefics3"), candidate, PROBE, wanted)
    assert result.candidate.turns[0].ids != wanted.turns[0].ids
    assert (result.verdict, result.first_divergence.stage) == ("diverged", "lm_inputs")


def test_a_placeholder_count_that_differs_from_the_rows_gives_both_numbers(tmp_path):
    family = write_family(tmp_path / "f.py")
    with family.open("a") as file:
        file.write("\n    def expand_image(self, image):\n        tiles = image.grid[0] * image.grid[1] + 1\n")
        file.write(
            "        return super().expand_image(type(image)(image.grid, [0] * (len(image.embeddings) + tiles)))\n"
        )
    result = compared(runner("optimum", "idefics3"), runner("prototype", "idefics3", family_file=family))
    tensors = result.reference.turns[0].tensors
    rows, tiles = len(tensors["vision/embeds"]), len(tensors["processor/pixels"])
    assert result.first_divergence.stage == "placement"
    check = result.first_divergence.decisive
    assert (check.name, re.findall(r"\d+", check.detail)) == ("placement/count", [str(rows + tiles), str(rows)])
