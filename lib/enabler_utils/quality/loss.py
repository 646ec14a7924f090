"""Where a deployment's loss comes from: each sub-model, runtime setting and layer, with nothing else changed."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Literal

from enabler_utils.core.links import link
from enabler_utils.core.progress import announce, track
from enabler_utils.core.storage import file_digest, locked, staged_folder, write_record
from enabler_utils.core.store.listing import DERIVED_MARKER
from enabler_utils.core.store.values import ANSWERS, DERIVED, place_of, remembered
from enabler_utils.errors import Blocked
from enabler_utils.models.files import ModelFiles
from enabler_utils.quality.answers import Answers, Expected
from enabler_utils.quality.evaluation import Evaluation
from enabler_utils.quality.layer_costs import MeasureLayers
from enabler_utils.quality.samples import Sample, kl_divergence_of
from enabler_utils.quality.weights import Matrix, narrowest, rounded_matrices
from enabler_utils.runners.bench import WorkerFailed, probe_task
from enabler_utils.runners.runner import STRICT, Runner

MOST_SAMPLES = 8  # each cause costs one more run over them


@dataclass(frozen=True)
class Cause:
    kind: Literal["pipeline", "sub-model", "setting"]
    name: str
    kl_divergence: float | None  # with this cause alone; None if that gave no numbers
    failure: str | None = None


@dataclass(frozen=True)
class LayerCost:
    matrix: Matrix
    kl_divergence: float  # estimated, if it alone is rounded to the export's fewest bits


@dataclass(frozen=True)
class Loss:
    samples: tuple[str, ...]  # the names of those that it was measured on
    held_out: tuple[str, ...]  # and of those that share no picture with them
    kl_divergence: float | None  # on `samples`, as deployed
    causes: tuple[Cause, ...]  # the largest first
    layers: tuple[LayerCost, ...]  # likewise
    notes: tuple[str, ...]

    @property
    def narrow_layers(self) -> list[LayerCost]:
        """Those that this export does store in its fewest bits."""
        fewest = min((layer.matrix.rounding.bits for layer in self.layers), default=0)
        return [layer for layer in self.layers if layer.matrix.rounding.bits == fewest]


def split_samples(samples: Sequence[Sample]) -> tuple[list[Sample], list[Sample]]:
    """At most half, spread over the dataset, and those that share no picture with them."""
    groups = defaultdict(list)
    for sample in samples:
        media = sample.expected.probe.media
        groups[media[0].digest if media else sample.name].append(sample)
    listed = list(groups.values()) if len(groups) > 1 else [[sample] for sample in samples]
    taken = listed[:: max(len(listed) // MOST_SAMPLES, 2)][:MOST_SAMPLES]
    names = {sample.name for group in taken for sample in group[: MOST_SAMPLES // len(taken)]}
    chosen = [sample for sample in samples if sample.name in names]
    seen = {part.digest for sample in chosen for part in sample.expected.probe.media if len(groups) > 1}
    rest = [s for s in samples if s.name not in names and not seen & {part.digest for part in s.expected.probe.media}]
    return chosen, rest


def explain_loss(answers: Answers, evaluation: Evaluation, uncompressed: Path | None) -> Loss:
    """`uncompressed` is an fp32 export of the model."""
    chosen, held_out = split_samples(evaluation.samples)
    expected, runner = [sample.expected for sample in chosen], evaluation.observed
    causes, layers, notes = list[Cause](), list[LayerCost](), []
    if not uncompressed or set(ModelFiles(uncompressed).ir_parts) != set(runner.files.ir_parts):
        notes.append("The sub-models were not told apart, for want of an fp32 export with the same sub-models.")
    else:
        causes += _sub_models(answers, runner.moved("CPU", {}), expected, uncompressed)
    try:
        causes += _settings(answers, runner, expected)
    except Blocked as error:
        notes.append(f"The runtime settings were not told apart: {error}")
    try:
        layers = rank_layers(answers, evaluation.reference, runner, expected)
    except (Blocked, WorkerFailed) as error:
        notes.append(f"The layers were not ranked: {str(error).rstrip('.')}.")
    total = kl_divergence_of(chosen)
    return Loss(
        tuple(sample.name for sample in chosen),
        tuple(sample.name for sample in held_out),
        total.value if total else None,
        tuple(sorted(causes, key=lambda cause: -(float("inf") if cause.failure else cause.kl_divergence or 0))),
        tuple(layers),
        tuple(notes),
    )


def _measured(answers: Answers, cause: Cause, runner: Runner, expected: Sequence[Expected]) -> Cause:
    try:
        given = answers.of_candidate(runner, expected, f"{runner.name} with only this: {cause.name}", free=False)
    except Blocked as error:
        return replace(cause, failure=str(error))
    samples = list(map(Sample, expected, given))
    if any("nan" in sample.flags for sample in samples):
        return replace(cause, failure="The logits hold Inf or NaN.")
    if not all(answer.top_ids for answer in given) or not (found := kl_divergence_of(samples)):
        return replace(cause, failure=next((one.raised for one in given if one.raised), "No logits were seen."))
    return replace(cause, kl_divergence=found.value)


def _sub_models(answers: Answers, strict: Runner, expected: Sequence[Expected], uncompressed: Path) -> Iterator[Cause]:
    def content(path: Path) -> list[str]:
        return [file_digest(path.with_suffix(suffix)) for suffix in (".xml", ".bin")]

    originals = ModelFiles(uncompressed).ir_parts
    changed = [part for part, path in strict.files.ir_parts.items() if content(path) != content(originals[part])]
    for kept in (None, *changed):
        folder = _mixed(answers.bench.folder, strict.folder, [originals[part] for part in changed if part != kept])
        cause = Cause("sub-model", kept, None) if kept else Cause("pipeline", "the pipeline in fp32", None)
        yield _measured(answers, cause, replace(strict, folder=folder), expected)


def _mixed(work: Path, export: Path, replacements: Sequence[Path]) -> Path:
    """Links to the export's files, with these sub-models in place of its own."""
    files = {path.name: path for path in export.iterdir() if path.is_file()}
    files.pop(DERIVED_MARKER, None)
    files |= {path.name: path for part in replacements for path in (part, part.with_suffix(".bin"))}
    content = [[str(path.absolute()), file_digest(path)] for path in files.values()]
    folder = place_of(work, DERIVED, "mixed", content)
    with locked(folder):
        if not folder.is_dir():
            with staged_folder(folder) as staging:
                for name, path in files.items():
                    link(path, staging / name)
                write_record(staging / DERIVED_MARKER, {"files": dict.fromkeys(files, "")})
    return folder


def _settings(answers: Answers, deployed: Runner, expected: Sequence[Expected]) -> list[Cause]:
    """Against the same export under strict settings, since compression would drown them against the reference."""
    given, base = dict(deployed.properties), dict(deployed.moved(deployed.device, {}).properties)
    trials = {deployed.device: base} if deployed.device != "CPU" else {}
    for name in (name for name in base if given.get(name) != STRICT[name]):
        others = {key: value for key, value in base.items() if key != name}
        label = f"{name}={given[name]}" if name in given else f"{name} at its default"
        trials[label] = others | {key: value for key, value in given.items() if key == name}
    if rest := {name: value for name, value in given.items() if name not in base}:
        trials[", ".join(rest)] = base | rest
    if not trials:
        return []
    own = answers.of_reference(deployed.moved("CPU", {}), [one.probe for one in expected], "with strict settings")
    if raised := next((one.answer.raised for one in own if one.answer.raised), None):
        raise Blocked(f"under strict settings, {deployed.name} fails too: {raised}")
    return [
        _measured(answers, Cause("setting", label, None), replace(deployed, properties=properties), own)
        for label, properties in trials.items()
    ]


def rank_layers(
    answers: Answers, reference: Runner, candidate: Runner, expected: Sequence[Expected]
) -> list[LayerCost]:
    if not (matrices := rounded_matrices(candidate.files.ir_parts["language"])):
        raise Blocked("the language model stores none of them as int8 or int4")
    if reference.kind.runs_ir:
        raise Blocked("that takes gradients, and so needs the checkpoint as the model")
    announce("Ranking the layers")
    modules, rounding, costs = [matrix.module for matrix in matrices], narrowest(matrices), Counter[str]()
    for one in track(expected, "Ranking the layers"):
        task = MeasureLayers(probe_task(one.probe), one.answer.ids, modules, rounding)
        key = [reference.fingerprint(), one.probe.content(), one.answer.ids, modules, rounding]
        measure = partial(answers.bench.make, replace(reference, logits_only=True), task)
        costs.update(remembered(place_of(answers.bench.folder, ANSWERS, "layers", key), dict[str, float], measure))
    tokens = sum(len(one.answer.ids) for one in expected)
    layers = (LayerCost(matrix, costs[matrix.module] / tokens) for matrix in matrices if matrix.module in costs)
    return sorted(layers, key=lambda layer: -layer.kl_divergence)
