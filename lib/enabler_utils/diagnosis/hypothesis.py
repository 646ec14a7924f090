"""A cause with its meaning, its tests and its repairs, and how all causes are found."""

import importlib
import inspect
import pkgutil
import re
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from functools import cache
from typing import Any, Self, TypedDict

from enabler_utils.diagnosis import hypotheses
from enabler_utils.diagnosis.case import Case
from enabler_utils.diagnosis.mend import Mend
from enabler_utils.diagnosis.places import OF_THE_FAMILY
from enabler_utils.runners.traces.turn import Stage


@dataclass(frozen=True)
class Explanation:
    """A hypothesis holds: undoing its cause removes the error."""

    evidence: str
    residual: float | None = 0.0  # the relative error left: 0 where ids or counts become equal, None if not measured
    also: Mapping[str, str] = field(default_factory=dict)  # the evidence of each cause that was undone with it
    fix: str = ""  # where the case shows more than the hypothesis's own place to fix


class Places(TypedDict):
    """Where to fix a cause, for those that share it."""

    prototype: str
    genai: str


Test = Callable[..., Explanation | None]  # None rules the cause out; one that cannot tell raises `Untestable`
Repair = Callable[[Case], Iterable[Mend]]


@dataclass(frozen=True)
class Hypothesis:
    """One test of a cause."""

    cause: str
    stages: tuple[Stage, ...]
    check: Test
    prototype: str  # the likely place to fix it in a family file
    genai: str  # and in GenAI, under src/cpp/src, in the form that `places.in_genai` reads
    given: Callable[[Case], object] | None = None  # an analysis for `check`'s second argument; None rules the cause out
    refines: tuple[str, ...] = ()  # broader causes that hold whenever this one does, and give way to it
    costly: bool = False  # reruns or replays, and so is tried only when no other holds
    overrules: bool = False  # is tried first, and if it holds, others could only say what its error looks like
    either_side: bool = False  # is also tried where the reference raised

    def test(self, case: Case) -> Explanation | None:
        if self.given is None:
            return self.check(case)
        return None if (found := self.given(case)) is None else self.check(case, found)


@dataclass(eq=False)
class Cause:
    name: str
    meaning: str  # one sentence, for the manual
    prototype: str = ""
    genai: str = ""
    harmless: bool = False
    tests: list[Hypothesis] = field(default_factory=list)  # none for a cause that the judge names
    repairs: list[Repair] = field(default_factory=list)

    @property
    def stages(self) -> tuple[Stage, ...]:
        return tuple(stage for stage in Stage if any(stage in one.stages for one in self.tests))

    def test(self, *stages: Stage, prototype: str = "", genai: str = "", **options: Any) -> "Callable[[Test], Cause]":
        """Adds a test, with the options of `Hypothesis`. Its places are those of the first test, unless it gives some.

        Without `genai`, the place there is that of `prototype`, and a method that it starts with is the family's own.
        """
        genai = genai or re.sub(r"^`\w+`", rf"\g<0> in {OF_THE_FAMILY}", prototype)
        self.prototype, self.genai = self.prototype or prototype, self.genai or genai

        def added(check: Test) -> Cause:
            places = prototype or self.prototype, genai or self.genai
            self.tests.append(Hypothesis(self.name, stages, check, *places, **options))
            return self

        return added

    def repair(self, *repairs: Repair) -> Self:
        """Adds what `--repair` tries for this cause, in order. It keeps a mend only if the comparison improves."""
        self.repairs += repairs
        return self


def hypothesis(cause: str, *stages: Stage, **options: Any) -> Callable[[Test], Cause]:
    """Declares a cause by its first test. The first paragraph of the docstring is the cause's meaning."""

    def declared(check: Test) -> Cause:
        meaning = " ".join((inspect.getdoc(check) or "").split("\n\n")[0].split())
        return Cause(cause, meaning).test(*stages, **options)(check)

    return declared


@cache
def declared_causes() -> tuple[Cause, ...]:
    names = sorted(found.name for found in pkgutil.walk_packages(hypotheses.__path__, f"{hypotheses.__name__}."))
    values = [value for name in names for value in vars(importlib.import_module(name)).values()]
    values += [one for value in values if isinstance(value, tuple) for one in value]
    return tuple(dict.fromkeys(value for value in values if isinstance(value, Cause)))


def all_causes() -> dict[str, Cause]:
    """In the order of their first stages, and then of their names."""

    def place(cause: Cause) -> tuple[int, str]:
        return next(map(list(Stage).index, cause.stages), len(Stage)), cause.name

    return {cause.name: cause for cause in sorted(declared_causes(), key=place)}


def all_hypotheses() -> list[Hypothesis]:
    return [one for cause in declared_causes() for one in cause.tests]
