"""Causes that the judge, the audit or a replay on a device names. They need no test here."""

from collections.abc import Iterator

from enabler_utils.diagnosis.case import Case
from enabler_utils.diagnosis.hypothesis import Cause
from enabler_utils.diagnosis.mend import Mend
from enabler_utils.runners.runner import STRICT


def _strict_setting(case: Case) -> Iterator[Mend]:
    given = case.candidate.properties
    loose = [name for name in STRICT if given.get(name, STRICT[name]) != STRICT[name]]
    for names in [*([name] for name in loose), *[loose] * (len(loose) > 1)]:
        strict, what = {name: STRICT[name] for name in names}, f"Return {' and '.join(names)} to strict"
        yield Mend(what, parameters={"ov_config": {**given, **strict}}, python=f"properties |= {strict!r}")


_HARMLESS = {
    "resize_rounding": "Two correct resizes differ by about one 8-bit level.",
    "routing_tie": "Rounding picked another of two experts, or attended tokens. With the same pick, PyTorch agrees.",
    "near_tie": "The logits agree, and the two best tokens lie within their noise.",
    "float_noise": "The difference is no larger than rounding in float32 makes it.",
    "position_shift": "All positions are shifted by one constant, which rotary embeddings do not see.",
    "special_token_dropped": "Both sides generate a special token, and GenAI's text drops it.",
}
CAUSES = (
    *(Cause(name, meaning, harmless=True) for name, meaning in _HARMLESS.items()),
    Cause(
        "compression",
        "The difference comes from compressed weights alone, and is `close` within the quality gate's limits.",
    ),
    Cause("compression_unproven", "Compressed weights could not be held against their originals."),
    Cause("device", "The candidate passes on the CPU, and differs on its own device."),
    Cause("runtime_setting", "The error goes when a runtime setting returns to f32.", [_strict_setting]),
    Cause("ignored_weights", "The folder holds weights that the model does not load."),
    Cause("overwritten_weights", "Loading puts other values in the place of stored weights."),
    Cause("made_up_weights", "The model needs weights that the folder lacks, and makes them up."),
    Cause("ignored_setting", "A file holds a setting that the loaded model does not have."),
    Cause("sampling", "The two sides sample from other distributions, though their logits are the same."),
    Cause("response_format", "The answer under a request's schema is not valid."),
    Cause("system_prompt", "A server's count of prompt tokens is off only with a system message."),
    Cause("picture_ignored", "A server counts as many prompt tokens with a picture as without."),
    Cause("picture_tokens", "A server makes another number of tokens of a picture."),
)
