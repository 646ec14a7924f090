"""Which number types a model declares, stores, is asked to run in, and was seen to use."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np

from enabler_utils.models.declarations import Declaration, inspect_ir, weight_format_of
from enabler_utils.models.files import ModelFiles
from enabler_utils.runners.runner import Runner
from enabler_utils.runners.traces.trace import Trace
from enabler_utils.runners.traces.turn import Stage, stage_of_part
from enabler_utils.verdict.judge.probe import FIX_CAST
from enabler_utils.verdict.results import Comparison

FP16_LIMIT = 65504.0
_NEAR_LIMIT = FP16_LIMIT / 4  # only tensors between sub-models are seen, and those inside are often larger
_HALF_TYPES = ("f16", "bf16")
_ACTIVATION_TYPES = ("f32", "f64", "i32", "i64")  # no decompression of weights starts from these
_NOT_ACTIVATIONS = ("mask", "logits/values")  # masks hold huge values by design, and those logits are a sketch
_OUR_RANKING = "logits/top_ids"  # no tensor of the model


@dataclass(frozen=True)
class SubModelPrecision:
    runner: str
    part: str
    declared: str  # by the configuration; empty if it is silent
    weight_format: str
    constant_bytes: dict[str, int]
    conversions: dict[str, int]
    runtime_options: dict[str, str]  # that the IR itself asks for
    requested: dict[str, str]  # by the runner
    in_force: dict[str, str]  # read back from the compiled model; empty where the runner hides that


@dataclass(frozen=True)
class StagePrecision:
    runner: str
    stage: str
    dtypes: tuple[str, ...]
    peak: float | None  # the largest finite magnitude; None without floats
    peak_tensor: str
    finite: bool


@dataclass(frozen=True)
class PrecisionAudit:
    declared: dict[str, str]  # by the path of the field in config.json
    sub_models: tuple[SubModelPrecision, ...]
    stages: tuple[StagePrecision, ...]
    problems: tuple[str, ...]
    warnings: tuple[str, ...]

    @property
    def passed(self) -> bool:
        return not self.problems

    def as_dict(self) -> dict[str, Any]:
        return {"passed": self.passed, **asdict(self)}


def audit_precision(comparison: Comparison, declared: ModelFiles, requested_format: str | None) -> PrecisionAudit:
    """`declared` is the checkpoint where there is one, since an export rewrites the types in its configuration.

    `requested_format` was asked of the first side that runs an IR. It is None for a folder of the user's.
    """
    dtypes = dict(_declared_dtypes(declared.config))
    same_name = comparison.reference.name == comparison.candidate.name
    sub_models: list[SubModelPrecision] = []
    stages: list[StagePrecision] = []
    problems: list[str] = []
    warnings: list[str] = []
    for role in ("reference", "candidate"):
        runner, traces = getattr(comparison, role), [getattr(compared, role) for compared in comparison.probes]
        name = f"{runner.name} ({role})" if same_name else runner.name
        stages += _seen(name, traces)
        if not runner.kind.runs_ir:
            continue
        parts = [_sub_model(name, runner, traces, part, ir, dtypes) for part, ir in inspect_ir(runner.files).items()]
        asked = None if sub_models else requested_format
        sub_models += parts
        problems += [
            f"{problem[0].upper()}{problem[1:]}. {FIX_CAST}" for problem in narrowings(runner, asked == "fp32").values()
        ]
        warnings += _ignored_settings(parts)
        if asked not in (None, "fp32", "original") and asked != (stored := weight_format_of(runner.files)):
            warnings.append(f"{runner.folder.name} was asked for as {asked}, but its weights are {stored}.")
    stages.sort(key=lambda seen: list(Stage).index(Stage(seen.stage)))
    warnings += _range_warnings(stages)
    return PrecisionAudit(dtypes, tuple(sub_models), tuple(stages), tuple(dict.fromkeys(problems)), tuple(warnings))


def narrowings(runner: Runner, asked_as_fp32: bool) -> dict[Stage, str]:
    """Where the runner's graphs have 16 bits that nobody asked for, by the stage that each feeds."""
    return {
        stage: f"in {runner.folder.name}, {problem}"
        for part, ir in inspect_ir(runner.files).items()
        for problem in _problems(part, ir, asked_as_fp32)
        if (stage := stage_of_part(part))
    }


def listed(mapping: Mapping[str, object]) -> str:
    return ", ".join(f"{key}: {value}" for key, value in mapping.items())


def _declared_dtypes(config: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, str]]:
    for key, value in config.items():
        if key in ("dtype", "torch_dtype") and isinstance(value, str):
            yield prefix + key, value
        elif isinstance(value, dict):
            yield from _declared_dtypes(value, f"{prefix}{key}.")


def _sub_model(
    name: str, runner: Runner, traces: list[Trace], part: str, ir: Declaration, dtypes: dict[str, str]
) -> SubModelPrecision:
    tower = part.split("_")[0]
    sections = ("text_config.", "llm_config.", "language_config.") if tower in ("language", "text") else (tower,)
    nested = [dtype for path, dtype in dtypes.items() if path.startswith(sections)]
    declared = next(iter(nested), dtypes.get("dtype") or dtypes.get("torch_dtype", ""))
    read_back = [trace.info["settings"][part] for trace in traces if part in trace.info.get("settings", ())]
    in_force = read_back[0] if read_back else {}
    stored = (ir.weight_format, ir.constant_bytes, ir.conversions, ir.runtime_options)
    return SubModelPrecision(name, part, declared, *stored, dict(runner.properties), in_force)


def _problems(part: str, ir: Declaration, asked_as_fp32: bool) -> Iterator[str]:
    halves = {dtype: f"{ir.constant_bytes[dtype]:,} bytes" for dtype in _HALF_TYPES if dtype in ir.constant_bytes}
    if asked_as_fp32 and (halves or ir.weight_format != "fp32"):
        holds = f"{ir.weight_format} weights" if ir.weight_format != "fp32" else f"constants in {listed(halves)}"
        yield f"the {part} model was asked for as fp32, but holds {holds}"
    kinds = (f"{source}->{target}" for source in _ACTIVATION_TYPES for target in _HALF_TYPES)
    if casts := {kind: ir.conversions[kind] for kind in kinds if kind in ir.conversions}:
        yield f"the {part} model casts activations to 16 bits inside its graph ({listed(casts)})"


def _ignored_settings(parts: list[SubModelPrecision]) -> Iterator[str]:
    for sub in parts:
        for setting, value in sub.in_force.items():
            if str(sub.requested.get(setting, value)) != value:
                yield f"{sub.runner} runs the {sub.part} model with {setting}={value}, not {sub.requested[setting]}."


def _seen(runner: str, traces: list[Trace]) -> Iterator[StagePrecision]:
    for stage in Stage:
        dtypes: set[str] = set()
        peaks: dict[str, float] = defaultdict(float)
        finite = True
        for turn in (turn for trace in traces for turn in trace.turns):
            for key in (key for key in turn.names(stage) if key != _OUR_RANKING):
                dtype = turn.origins[key].dtype if key in turn.origins else ""
                dtypes.add(dtype)
                if "float" in dtype and not any(word in key for word in _NOT_ACTIVATIONS):
                    usable = np.isfinite(values := turn.tensors[key])
                    finite &= bool(usable.all())
                    peaks[key] = max(peaks[key], float(np.abs(values).max(initial=0, where=usable)))
        if dtypes := dtypes - {""}:
            tensor = max(peaks, key=peaks.__getitem__, default="")
            yield StagePrecision(runner, stage.value, tuple(sorted(dtypes)), peaks.get(tensor), tensor, finite)


def _range_warnings(stages: list[StagePrecision]) -> Iterator[str]:
    for seen in stages:
        if not seen.finite:
            yield f"{seen.runner} has Inf or NaN at the {seen.stage} stage."
        if seen.peak and seen.peak >= _NEAR_LIMIT:
            yield (
                f"{seen.peak_tensor} reaches {seen.peak:,.0f} in {seen.runner}, "
                f"{'beyond' if seen.peak > FP16_LIMIT else 'near'} fp16's limit of {FP16_LIMIT:,.0f}. "
                "In f16, as on a GPU, set ACTIVATIONS_SCALE_FACTOR or INFERENCE_PRECISION_HINT=f32."
            )
