"""The entries of `accepted_differences`. Parameters are checked with this, so it is quick to import."""

import json
from collections.abc import Iterator, Mapping, Sequence
from fnmatch import fnmatchcase
from typing import Annotated, Any

from pydantic import BaseModel, ConfigDict, Discriminator, Field, Tag

from enabler_utils.runners.traces.turn import Stage

Reason = Annotated[str, Field(pattern=r"\S")]
Difference = tuple[Stage, str]  # with its cause


class Acceptance(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid")

    stage: Stage
    cause: Reason
    reason: Reason


def _form(value: Any) -> str:
    return "list" if isinstance(value, list | tuple) else "entry" if isinstance(value, dict | Acceptance) else "text"


# A reason alone accepts the check of that name, such as `size-sweep`, and nothing of a probe.
Entry = Annotated[
    Annotated[Reason, Tag("text")] | Annotated[Acceptance, Tag("entry")] | Annotated[list[Acceptance], Tag("list")],
    Discriminator(_form),
]


def _for_probe(accepted: Mapping[str, Entry], probe: str) -> Iterator[tuple[str, Acceptance]]:
    for name, entry in accepted.items():
        if (name == probe or fnmatchcase(probe, name)) and not isinstance(entry, str):
            yield from ((name, one) for one in (entry if isinstance(entry, list) else [entry]))


def has_entry(accepted: Mapping[str, Entry], probe: str) -> bool:
    return any(_for_probe(accepted, probe))


def excuses(accepted: Mapping[str, Entry], probe: str, differences: Sequence[Difference]) -> dict[str, str]:
    """The reasons by the names of their entries. Empty unless each difference has one."""
    given = {(one.stage, one.cause): (name, one.reason) for name, one in _for_probe(accepted, probe)}
    return dict(given[one] for one in differences) if all(one in given for one in differences) else {}


def reason_for(accepted: Mapping[str, Entry], check: str) -> str | None:
    return entry if isinstance(entry := accepted.get(check), str) else None


def entry_for(probe: str, differences: Sequence[Difference], reason: str = "YOUR REASON") -> str:
    """What to write into `accepted_differences`. It is both JSON and YAML."""
    entries = [{"stage": stage.value, "cause": cause, "reason": reason} for stage, cause in differences]
    return json.dumps({probe: entries if entries[1:] else entries[0]}, ensure_ascii=False)
