"""Causes that the judge, the audit or a replay on a device names. They need no test here."""

from collections.abc import Iterator

from enabler_utils.diagnosis.case import Case
from enabler_utils.diagnosis.hypothesis import Cause
from enabler_utils.diagnosis.mend import Mend
from enabler_utils.runners.runner import STRICT

unknown = Cause("unknown", "No cause was proven, so the evidence says where the error lies and what it looks like.")
compression = Cause(
    "compression",
    "The difference comes from compressed weights alone, and is `close` within the quality gate's limits.",
)
compression_unproven = Cause("compression_unproven", "Compressed weights could not be held against their originals.")
device = Cause("device", "The candidate passes on the CPU, and differs on its own device.")
runtime_setting = Cause("runtime_setting", "The error goes when a runtime setting returns to f32.")


@runtime_setting.repair
def _strict_setting(case: Case) -> Iterator[Mend]:
    given = case.candidate.properties
    loose = [name for name in STRICT if given.get(name, STRICT[name]) != STRICT[name]]
    for names in [*([name] for name in loose), *[loose] * (len(loose) > 1)]:
        strict = {name: STRICT[name] for name in names}
        python = f"pipeline = openvino_genai.VLMPipeline(folder, device, **properties | {strict!r})"
        yield Mend(
            f"Return {' and '.join(names)} to strict", parameters={"ov_config": {**given, **strict}}, python=python
        )


resize_rounding = Cause("resize_rounding", "Two correct resizes differ by about one 8-bit level.", harmless=True)
near_tie = Cause("near_tie", "The logits agree, and the two best tokens lie within their noise.", harmless=True)
float_noise = Cause("float_noise", "The difference is no larger than rounding in float32 makes it.", harmless=True)
position_shift = Cause(
    "position_shift", "All positions are shifted by one constant, which rotary embeddings do not see.", harmless=True
)
special_token_dropped = Cause(
    "special_token_dropped", "Both sides generate a special token, and GenAI's text drops it.", harmless=True
)

ignored_weights = Cause("ignored_weights", "The folder holds weights that the model does not load.")
overwritten_weights = Cause("overwritten_weights", "Loading puts other values in the place of stored weights.")
made_up_weights = Cause("made_up_weights", "The model needs weights that the folder lacks, and makes them up.")
ignored_setting = Cause("ignored_setting", "A file holds a setting that the loaded model does not have.")
