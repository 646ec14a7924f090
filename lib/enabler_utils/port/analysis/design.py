"""The plan for bringing a model to GenAI: its closest family, the files to change and the gaps."""

from dataclasses import dataclass

from enabler_utils.core import storage
from enabler_utils.models.registry import genai_families
from enabler_utils.models.traits import InGenAI
from enabler_utils.port.analysis.gaps import find_gaps
from enabler_utils.port.analysis.inspection import Analysis
from enabler_utils.port.analysis.markdown import bullets, code, table, text
from enabler_utils.port.analysis.ranking import Match, rank
from enabler_utils.port.checkout import SOURCES, TYPE_NAMES, VLM_SOURCES
from enabler_utils.port.suite_file import SUITE
from enabler_utils.port.wiring import ENUM, FACTORIES, FRIENDS

HEADING = "## GenAI Enablement Design"
_SHOWN_FAMILIES = 5


@dataclass(frozen=True)
class Design:
    genai_supported: bool
    status: list[str]
    ranking: list[Match]
    changes: dict[str, str]  # by path in a GenAI checkout
    gaps: list[str]

    @property
    def closest(self) -> str:
        return self.ranking[0].model_type

    def markdown(self) -> str:
        criteria = self.ranking[0].criteria
        scores = [
            [
                code(match.model_type),
                f"{match.score:.2f}",
                *(f"{each.score:.2f}" for each in match.criteria.values()),
            ]
            for match in self.ranking[:_SHOWN_FAMILIES]
        ]
        changes = [[code(path), text(change)] for path, change in self.changes.items()]
        blocks = [
            HEADING,
            *map(text, self.status),
            f"### Closest GenAI family: {code(self.closest)}",
            bullets(f"{name}: {likeness.reason}." for name, likeness in criteria.items()),
            "Each criterion runs from 0 (nothing in common) to 1, and the score is their mean, "
            "in which preprocessing counts four times.",
            table(["Family", "Score", *criteria], scores),
            "### Required changes",
            table(["File", "Change"], changes) if changes else "None.",
            "### Gaps",
            bullets(self.gaps),
        ]
        return "\n\n".join(blocks) + "\n"

    def _repr_markdown_(self) -> str:
        return self.markdown()


def design_for(
    analysis: Analysis, genai_supported: bool, genai_message: str, checkout_families: list[str] | None = None
) -> Design:
    """`genai_supported` and `genai_message` are the installed GenAI's own answer to loading the model."""
    in_checkout = {name: family for name, family in genai_families().items() if name in (checkout_families or [])}
    ranking = rank(analysis, in_checkout or genai_families())
    if genai_supported:
        status = (
            "The installed GenAI loads this model, so no port is needed. Steps 2 and 3 check that it runs correctly."
        )
        return Design(True, [status], ranking, {}, [])
    closest = ranking[0]
    sentences = [f"The installed GenAI does not load this model: {genai_message.strip()[-300:]}"]
    registered = analysis.model_type in (checkout_families or [closest.model_type])
    if registered:
        where = "The checkout" if checkout_families else "GenAI 2026.4"
        sentences.append(
            f"{where} already has the model type {analysis.model_type}: use a build of it, and check the export."
        )
    changes = {} if registered else _changes(analysis, closest.family)
    return Design(False, sentences, ranking, changes, find_gaps(analysis, closest))


def _changes(analysis: Analysis, closest: InGenAI) -> dict[str, str]:
    folder = f"{VLM_SOURCES}/{storage.safe_name(analysis.model_type)}"
    changes = {
        f"{folder}/classes.hpp": f"New: declare a vision encoder and an inputs embedder, as in {closest.folder}/.",
        f"{folder}/classes.cpp": "New: encode images, normalize the prompt and build the model's inputs.",
        ENUM: "Add a value to VLMModelType.",
        TYPE_NAMES: f"Map the model type {analysis.model_type} to that value.",
        FRIENDS: "Declare the inputs embedder a friend class.",
        **dict.fromkeys(FACTORIES.values(), "Add the include, and a branch to both dispatch chains."),
    }
    if set(analysis.extra_language_inputs) - set(closest.extra_language_inputs):
        changes[f"{SOURCES}/lm_encoding.cpp"] = "Update the extra inputs at each step of stateful decoding."
        changes[f"{SOURCES}/continuous_batching/model_runner.hpp"] = "Feed the extra inputs under paged attention."
    return changes | {
        SUITE: "Add a tiny model, its image tag and its resolution.",
        ".github/workflows/test_matrices/*/wheel_tests.yml": "Add an entry if none pins a fitting transformers.",
        "site/docs/supported-models/": "List the architecture.",
    }
