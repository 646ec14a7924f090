"""The entries of `accepted_differences`. Parameters are checked with this, so it is quick to import."""

import json
from collections.abc import Iterator, Mapping, Sequence
from fnmatch import fnmatchcase
from itertools import filterfalse
from typing import Annotated, Any

from pydantic import BaseModel, BeforeValidator, ConfigDict, Discriminator, Field, Tag

from enabler_utils.runners.traces.turn import Stage

Reason = Annotated[str, Field(pattern=r"\S")]
Difference = tuple[Stage, str]  # with its cause


class Acceptance(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid")

    stage: Stage
    cause: Reason
    reason: Reason


class Cases(BaseModel):
    """Some of the sizes, tokens or fields on which a check fails. A `*` stands for any text."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    only: Annotated[list[str], BeforeValidator(lambda names: [names] if isinstance(names, str) else names)]
    reason: Reason

    def covers(self, case: str) -> bool:
        return any(case == name or ("*" in name and fnmatchcase(case, name)) for name in self.only)


def _form(value: Any) -> str:
    if isinstance(value, Cases) or (isinstance(value, dict) and "only" in value):
        return "cases"
    return "list" if isinstance(value, list | tuple) else "entry" if isinstance(value, dict | Acceptance) else "text"


# A reason alone accepts a finding of the audit, or a check that has no cases, and nothing of a probe.
Entry = Annotated[
    Annotated[Reason, Tag("text")]
    | Annotated[Cases, Tag("cases")]
    | Annotated[Acceptance, Tag("entry")]
    | Annotated[list[Acceptance], Tag("list")],
    Discriminator(_form),
]


def _for_probe(accepted: Mapping[str, Entry], probe: str) -> Iterator[tuple[str, Acceptance]]:
    for name, entry in accepted.items():
        if (name == probe or fnmatchcase(probe, name)) and not isinstance(entry, str | Cases):
            yield from ((name, one) for one in (entry if isinstance(entry, list) else [entry]))


def has_entry(accepted: Mapping[str, Entry], probe: str) -> bool:
    return any(_for_probe(accepted, probe))


def excuses(accepted: Mapping[str, Entry], probe: str, differences: Sequence[Difference]) -> dict[str, str]:
    """The reasons by the names of their entries. Empty unless each difference has one."""
    given = {(one.stage, one.cause): (name, one.reason) for name, one in _for_probe(accepted, probe)}
    return dict(given[one] for one in differences) if all(one in given for one in differences) else {}


def reason_for(accepted: Mapping[str, Entry], check: str, cases: Sequence[str] = ()) -> str | None:
    """A check that fails on `cases` is accepted only by an entry that names them all."""
    entry = accepted.get(check)
    if cases:
        return entry.reason if isinstance(entry, Cases) and all(map(entry.covers, cases)) else None
    return entry if isinstance(entry, str) else None


def advice_on_cases(accepted: Mapping[str, Entry], check: str, cases: Sequence[str]) -> str:
    """For a check whose entry leaves some of its cases out."""
    entry = accepted.get(check)
    if not cases or not isinstance(entry, str | Cases):
        return ""
    reason, new = (entry, cases) if isinstance(entry, str) else (entry.reason, [*filterfalse(entry.covers, cases)])
    to_write = entry_for_cases(check, cases, reason)
    return f"accepted_differences does not name {', '.join(new)}. If your reason holds there, write: {to_write}"


def entry_for_cases(check: str, cases: Sequence[str], reason: str = "YOUR REASON") -> str:
    return json.dumps({check: {"only": list(cases), "reason": reason}}, ensure_ascii=False)


def entry_for(probe: str, differences: Sequence[Difference], reason: str = "YOUR REASON") -> str:
    """What to write into `accepted_differences`. It is both JSON and YAML."""
    entries = [{"stage": stage.value, "cause": cause, "reason": reason} for stage, cause in differences]
    return json.dumps({probe: entries if entries[1:] else entries[0]}, ensure_ascii=False)
