"""Each added token alone, through the Hugging Face tokenizer and through the converted one."""

from collections.abc import Sequence
from dataclasses import dataclass

from enabler_utils.errors import Blocked
from enabler_utils.runners.bench import Bench, WorkerFailed
from enabler_utils.runners.runner import Runner
from enabler_utils.runners.worker.requests import Tokenize
from enabler_utils.verdict.checks import Check, Verdict

NAME = "token-audit"


@dataclass(frozen=True)
class AuditedToken:
    token: str
    declared: int
    hugging_face: list[int]
    openvino: list[int]

    @property
    def agrees(self) -> bool:
        return self.hugging_face == self.openvino

    def __str__(self) -> str:
        return (
            f"{self.token!r} (id {self.declared}) becomes {self.openvino} in OpenVINO's tokenizer, "
            f"and {self.hugging_face} in Hugging Face's"
        )


def audit_tokens(bench: Bench, hugging_face: Runner, genai: Runner) -> list[AuditedToken]:
    """The added tokens include every image and chat token."""
    declared = dict(sorted(hugging_face.files.added_tokens.items(), key=lambda item: item[1]))
    try:
        converted = bench.ask(genai, Tokenize(list(declared)))
        original = bench.ask(hugging_face, Tokenize(list(declared)))
    except WorkerFailed as error:
        raise Blocked(f"The special tokens cannot be audited: {error}") from error
    return [AuditedToken(*row) for row in zip(declared, declared.values(), original, converted, strict=True)]


def token_check(audited: Sequence[AuditedToken]) -> Check:
    if wrong := [token for token in audited if not token.agrees]:
        detail = " ".join(f"The token {one}." for one in wrong[:3]) + f" So do {len(wrong) - 3} more." * bool(wrong[3:])
        return Check(NAME, Verdict.DIVERGED, detail, cases=tuple(one.token for one in wrong))
    return Check(NAME, Verdict.MATCH, f"All {len(audited)} added tokens get the same ids.")
