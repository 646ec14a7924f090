"""A comparison as JSON: what `--json` prints, checkpoints store and reports read.

A key that is not required is absent from checkpoints of older formats.
"""

from typing import Any, NotRequired, TypedDict


class CauseRecord(TypedDict):
    cause: str
    evidence: str
    residual: float | None
    fix: str


class DivergenceRecord(CauseRecord):
    stage: str
    observed: str
    probe: str
    layer: NotRequired[str | None]
    layer_evidence: NotRequired[str | None]
    also: NotRequired[list[CauseRecord]]
    ruled_out: NotRequired[list[str]]
    untested: NotRequired[dict[str, str]]


class StageRecord(TypedDict):
    stage: str
    verdict: str
    detail: str
    error: float | None
    tolerance: float | None
    noise: NotRequired[float | None]
    origin: str | None
    cause: str | None
    fix: NotRequired[str]
    layer: NotRequired[str | None]


class ProbeRecord(TypedDict):
    name: str
    prompts: list[str]
    verdict: str
    first_divergence: DivergenceRecord | None
    blocker: str | None
    accepted: str | None
    to_accept: NotRequired[str | None]  # the entry of accepted_differences that would
    stages: list[StageRecord]
    answers: dict[str, list[str | None]]  # by side, as are the seconds
    traces: list[str]
    seconds: dict[str, float | None]


class CoverageRecord(TypedDict):
    covers: list[str]
    not_covered: list[str]


class ComparisonRecord(TypedDict):
    verdict: str
    reference: str
    candidate: str
    first_divergence: DivergenceRecord | None
    stages: list[StageRecord]
    blocker: str | None
    warnings: list[str]
    probes: list[ProbeRecord]
    provenance: dict[str, dict[str, Any]]  # by side; each runner reports its own facts
    coverage: NotRequired[CoverageRecord]
    tolerance: NotRequired[float | None]  # only if the user set it
    exercised: NotRequired[list[str]]  # the kinds of request among its probes
    beyond_the_model: NotRequired[list[str]]  # the probes of the full suite that the reference cannot take
    conditions: NotRequired[list[dict[str, str]]]  # of serving
    checks: NotRequired[list[dict[str, str]]]  # these three are in the record of a whole result
    reasons: NotRequired[list[str]]
    other_comparisons: NotRequired[list["ComparisonRecord"]]
    label: NotRequired[str]
    role: NotRequired[str]
