"""Rank GenAI's families by how much a model has in common with each."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from statistics import fmean

from enabler_utils.models.traits import STANDARD_INPUTS, STANDARD_PARTS, InGenAI
from enabler_utils.port.analysis.inspection import Analysis


@dataclass(frozen=True)
class Likeness:
    score: float  # from 0, nothing in common, to 1
    reason: str


@dataclass(frozen=True)
class Match:
    model_type: str
    family: InGenAI
    criteria: dict[str, Likeness]

    @property
    def score(self) -> float:
        """What a processor does with a picture is most of a port's code. Names of parts and ports say less."""
        weights = [4 if name == "Preprocessing" else 1 for name in self.criteria]
        return fmean([likeness.score for likeness in self.criteria.values()], weights)


def rank(analysis: Analysis, families: Mapping[str, InGenAI]) -> list[Match]:
    """The closest first. A model's own family leads, whatever it scores."""
    matches = [Match(name, family, _criteria(analysis, family)) for name, family in families.items()]
    return sorted(matches, key=lambda match: (match.model_type != analysis.model_type, -match.score))


def _criteria(analysis: Analysis, family: InGenAI) -> dict[str, Likeness]:
    def language_inputs(extra: Iterable[str], axes: int) -> list[str]:
        return [*STANDARD_INPUTS, *extra, *([f"positions on {axes} axes"] if axes > 1 else [])]

    vision = _overlap([port.name for port in analysis.sub_models["vision_embeddings"].inputs], family.vision_inputs)
    same_kind = analysis.preprocessing == family.preprocessing
    kind = f"both make {family.preprocessing}"
    if not same_kind:
        made = analysis.preprocessing or "what could not be inspected"
        kind = f"the model makes {made}, the family {family.preprocessing}"
    return {
        "Sub-model layout": _overlap(analysis.sub_models, [*STANDARD_PARTS, *family.extra_parts]),
        "Language-model inputs": _overlap(
            language_inputs(analysis.extra_language_inputs, analysis.position_axes),
            language_inputs(family.extra_language_inputs, family.position_axes),
        ),
        "Preprocessing": Likeness((2 * same_kind + vision.score) / 3, f"{kind}; of the vision inputs, {vision.reason}"),
        "Special tokens": _overlap(analysis.image_tokens, family.image_tokens),
    }


def _overlap(of_model: Iterable[str], of_family: Iterable[str]) -> Likeness:
    """The share of names that both have."""
    model, family = set(of_model), set(of_family)
    groups = {"both have": model & family, "only the model has": model - family, "only the family has": family - model}
    reason = "; ".join(f"{label} {_some(names)}" for label, names in groups.items() if names)
    return Likeness(len(model & family) / len(model | family), reason)


def _some(names: set[str], most: int = 6) -> str:
    return ", ".join(sorted(names)[:most]) + (f" and {len(names) - most} more" if len(names) > most else "")
