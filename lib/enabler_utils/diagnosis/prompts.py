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
    def edits(self) -> list[tuple[int, list[int], list[int]]]:
        """Where each starts in the reference, with the reference's ids and the candidate's."""
        opcodes = SequenceMatcher(None, self.reference, self.candidate, autojunk=False).get_opcodes()
        return [(a, self.reference[a:b], self.candidate[c:d]) for tag, a, b, c, d in opcodes if tag != "equal"]

    def __str__(self) -> str:
        pieces = self.pair.vocabulary.pieces
        listed = [f"at position {at}, {pieces(b[:12])} against {pieces(a[:12])}" for at, a, b in self.edits]
        return "; ".join(listed[:3]) + (f"; and {len(listed) - 3} more" if listed[3:] else "")


@once_per_case
def wrong_prompts(case: Case) -> Prompts | None:
    return Prompts(case.pair, *(ids.tolist() for ids in comparable_ids(case.pair))) if case.fails(PROMPT_IDS) else None


def converted_differently(case: Case, stem: str) -> bool:
    """Whether both folders have this tokenizer IR, with other constants. Its XML also holds the chat template."""
    files = [side.folder / f"{stem}.bin" for side in (case.reference, case.candidate)]
    return all(path.is_file() for path in files) and len(set(map(file_digest, files))) > 1


def conversion_fix(case: Case, stem: str, until_then: str) -> str:
    """For a tokenizer IR that does not do what its tokenizer does."""
    if converted_differently(case, stem):
        return f"The candidate's {stem}.xml and .bin are not the reference's. Copy those, or export again"
    return (
        f"In the conversion that made {stem}.xml. Unless the tokenizer's files were edited after the export, the same "
        f"openvino-tokenizers will make the same file: try a newer one, or report it there. Until then, {until_then}"
    )
