"""The gaps of step 1 that no comparison with the real GenAI has closed."""

from collections.abc import Sequence
from dataclasses import dataclass

from enabler_utils.models.files import ModelFiles
from enabler_utils.port.outcome import Outcome
from enabler_utils.probes.spans import declared_limits
from enabler_utils.verdict.records import ComparisonRecord

_SUITE = "the gaps of pictures, prompts and further inputs"
_OF_THE_SUITE = {"very-wide", "two-images-different", "chat-three-turns", "two-beams"}


@dataclass(frozen=True, kw_only=True)
class Gaps(Outcome):
    title = "Gaps of step 1"
    closed: dict[str, bool]

    def facts(self) -> dict[str, str]:
        return {gap: "closed" if is_closed else "open" for gap, is_closed in self.closed.items()}


def check_gaps(files: ModelFiles, in_genai: Sequence[ComparisonRecord]) -> Gaps:
    """`in_genai` are the comparisons of steps that have passed. A word is at least one token."""
    probes = [probe for comparison in in_genai for probe in comparison["probes"] if not probe["blocker"]]
    names = {probe["name"] for probe in probes}
    longest = max((len(prompt.split()) for probe in probes for prompt in probe["prompts"]), default=0)
    closed = {_SUITE: names >= _OF_THE_SUITE}
    problems = [f"The full suite closes {_SUITE}, and GenAI has not run it. Set probes to full."] * (not closed[_SUITE])
    for name, limit in declared_limits(files).items():
        closed[name] = name in names or longest > limit
        if not closed[name]:
            problems.append(
                f"The language model changes after {limit} tokens, and no prompt in GenAI was that long ({name}). "
                f"Run the full suite on the twin, or add a prompt of over {limit} words to text_prompts."
            )
    return Gaps(closed=closed, problems=tuple(problems))
