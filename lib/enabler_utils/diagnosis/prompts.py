"""The two prompts of a divergence in tokens, as ids, as text and as a list of edits."""

import re
from dataclasses import dataclass
from difflib import SequenceMatcher
from functools import cached_property

from enabler_utils.core.storage import file_digest
from enabler_utils.diagnosis.case import Case, once_per_case
from enabler_utils.runners.traces.assembly import PROMPT_IDS
from enabler_utils.verdict.pair import TurnPair
from enabler_utils.verdict.stages.tokens import comparable_ids


@dataclass(frozen=True)
class Edit:
    start: int  # in the reference
    wanted: list[int]
    found: list[int]


@dataclass(frozen=True)
class Prompts:
    pair: TurnPair
    reference: list[int]
    candidate: list[int]

    @cached_property
    def texts(self) -> tuple[str, str]:
        """With each run of placeholders collapsed, even where a tokenizer has split them."""
        theirs, ours = (self.pair.vocabulary.text(ids) for ids in (self.reference, self.candidate))
        if token := self.pair.files.image_token:
            theirs, ours = (re.sub(f"({re.escape(token)})+", r"\1", text) for text in (theirs, ours))
        return theirs, ours

    @cached_property
    def edits(self) -> list[Edit]:
        opcodes = SequenceMatcher(None, self.reference, self.candidate, autojunk=False).get_opcodes()
        return [Edit(a, self.reference[a:b], self.candidate[c:d]) for tag, a, b, c, d in opcodes if tag != "equal"]

    def __str__(self) -> str:
        pieces = self.pair.vocabulary.pieces
        listed = [f"at position {e.start}, {pieces(e.found[:12])} against {pieces(e.wanted[:12])}" for e in self.edits]
        return "; ".join(listed[:3]) + (f"; and {len(listed) - 3} more" if listed[3:] else "")


@once_per_case
def wrong_prompts(case: Case) -> Prompts | None:
    if not case.fails(PROMPT_IDS):
        return None
    reference, candidate = comparable_ids(case.pair)
    return Prompts(case.pair, reference.tolist(), candidate.tolist())


def converted_differently(case: Case, stem: str) -> bool:
    """Whether both folders have this tokenizer IR, and not the same."""
    files = [(case.reference.folder / name, case.candidate.folder / name) for name in (f"{stem}.xml", f"{stem}.bin")]
    return any(a.is_file() and b.is_file() and file_digest(a) != file_digest(b) for a, b in files)


def conversion_fix(case: Case, stem: str, until_then: str) -> str:
    """For a tokenizer IR that does not do what its tokenizer does."""
    if converted_differently(case, stem):
        return f"The candidate's {stem}.xml and .bin are not the reference's. Copy those, or export again"
    return (
        f"In the conversion that made {stem}.xml. Unless the tokenizer's files were edited after the export, the same "
        f"openvino-tokenizers will make the same file: try a newer one, or report it there. Until then, {until_then}"
    )
