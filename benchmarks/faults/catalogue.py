"""All cases."""

from benchmarks.faults import in_exports, in_prototype
from benchmarks.faults.trial import BEAMS, CHAT, IMAGE, PHOTOGRAPH, REQUESTS, TEXT, TWO, UNSCALED, Trial

_CLEAN = {
    ("idefics3", "prototype"): (TEXT, IMAGE, PHOTOGRAPH, TWO, CHAT, REQUESTS),
    ("idefics3", "prototype-paged"): (IMAGE, CHAT),
    ("mistral3", "prototype"): (TEXT, IMAGE, PHOTOGRAPH, REQUESTS),  # optimum-intel raises on two images
    ("mllama", "prototype"): (TEXT, IMAGE, TWO, BEAMS),
    ("llava", "genai"): (TEXT, IMAGE, PHOTOGRAPH, TWO),
    ("llava", "genai-sdpa"): (IMAGE, CHAT),
    ("gemma3", "genai"): (TEXT, IMAGE, PHOTOGRAPH),
    ("qwen2_vl", "genai"): (TEXT, UNSCALED),
}
_QUICK = {("idefics3", "prototype", IMAGE), ("idefics3", "prototype", CHAT), ("llava", "genai", PHOTOGRAPH)}

PLANTED = [*in_prototype.FAULTS, *in_exports.FAULTS, *in_exports.AGAINST_THE_CHECKPOINT]
FOUND_IN_GENAI = in_exports.FOUND_IN_GENAI
SOUND = [
    *(
        Trial(f"clean, {probe.name}", family, runner, probe=probe, quick=(family, runner, probe) in _QUICK)
        for (family, runner), probes in _CLEAN.items()
        for probe in probes
    ),
    *(Trial("clean, the export", family, "optimum", against="transformers") for family in ("llava", "gemma3")),
    *in_prototype.HARMLESS,
    *in_exports.HARMLESS,
]
TRIALS = [*PLANTED, *FOUND_IN_GENAI, *SOUND]


# Those that lie in an export's settings, tokenizer or template, which `--repair` is to remove.
IN_FILES = [
    trial
    for trial in PLANTED
    if trial.runner != "prototype"
    and (trial.stage in ("tokens", "processor", "generation") or trial.cause == "window_mask")
]
