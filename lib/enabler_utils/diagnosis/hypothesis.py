"""A cause with its meaning, its tests and its repairs, and how all causes are found."""

import importlib
import inspect
import pkgutil
import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from functools import cache
from typing import Any, Self

from enabler_utils.diagnosis import hypotheses
from enabler_utils.diagnosis.case import Case, Explanation
from enabler_utils.diagnosis.mend import Mend
from enabler_utils.diagnosis.places import OF_THE_FAMILY
from enabler_utils.runners.traces.turn import Stage

Test = Callable[..., Explanation | None]  # None rules the cause out; one that cannot tell raises `Untestable`
Repair = Callable[[Case], Iterable[Mend]]


@dataclass(frozen=True)
class Hypothesis:
    """One test of a cause."""

    cause: str
    stages: tuple[Stage, ...]
    check: Test
    prototype: str = ""  # the likely place to fix it in a family file
    genai: str = ""  # and in GenAI, under src/cpp/src, in the form that `places.in_genai` reads
    settings: tuple[str, ...] = ()  # words in the keys of image settings. If those differ, their file is the place
    applies: Callable[[Case], object] = bool  # where it does not, the cause is neither tested nor listed
    given: Callable[[Case], object] | None = None  # an analysis for `check`'s second argument; None rules the cause out
    refines: tuple[str, ...] = ()  # broader causes that hold whenever this one does, and give way to it
    costly: bool = False  # reruns or replays, and so is tried only when no other holds
    overrules: bool = False  # is tried first. If it holds, other causes or a layer could only describe its error
    either_side: bool = False  # is also tried where the reference raised

    def test(self, case: Case) -> Explanation | None:
        if self.given is None:
            return self.check(case)
        return None if (found := self.given(case)) is None else self.check(case, found)


@dataclass(eq=False)
class Cause:
    name: str
    meaning: str  # one sentence, for the manual
    repairs: Sequence[Repair] = ()  # what `--repair` tries for it, in order
    harmless: bool = False
    tests: list[Hypothesis] = field(default_factory=list)  # none for a cause that the judge names

    @property
    def stages(self) -> tuple[Stage, ...]:
        return tuple(stage for stage in Stage if any(stage in one.stages for one in self.tests))

    def test(self, *stages: Stage, **options: Any) -> "Callable[[Test], Cause]":
        """Adds a test, with the options of `Hypothesis`. Its places are those of the first test, unless it gives some.

        Without `genai`, the place there is that of `prototype`, and a method that it starts with is the family's own.
        """
        if "prototype" in options:
            options.setdefault("genai", re.sub(r"^`\w+`", rf"\g<0> in {OF_THE_FAMILY}", options["prototype"]))
        places = {name: getattr(one, name) for one in self.tests[:1] for name in ("prototype", "genai", "settings")}

        def added(check: Test) -> Cause:
            self.tests.append(Hypothesis(self.name, stages, check, **places | options))
            return self

        return added

    def repair(self, repair: Repair) -> Self:
        self.repairs = (*self.repairs, repair)
        return self


def hypothesis(*stages: Stage, repairs: Sequence[Repair] = (), **options: Any) -> Callable[[Test], Cause]:
    """Declares a cause by its first test, which gives it its name. The docstring's first paragraph is its meaning."""

    def declared(check: Test) -> Cause:
        meaning = " ".join((inspect.getdoc(check) or "").split("\n\n")[0].split())
        return Cause(check.__name__, meaning, repairs).test(*stages, **options)(check)

    return declared


@cache
def declared_causes() -> tuple[Cause, ...]:
    """Those that a module of `hypotheses` holds, alone or in a tuple."""
    names = sorted(found.name for found in pkgutil.walk_packages(hypotheses.__path__, f"{hypotheses.__name__}."))
    values = [value for name in names for value in vars(importlib.import_module(name)).values()]
    values = [one for value in values for one in (value if isinstance(value, tuple) else [value])]
    return tuple(dict.fromkeys(value for value in values if isinstance(value, Cause)))


def all_causes() -> dict[str, Cause]:
    """In the order of their first stages, and then of their names."""
    first = {cause: next(map(list(Stage).index, cause.stages), len(Stage)) for cause in declared_causes()}
    return {cause.name: cause for cause in sorted(first, key=lambda cause: (first[cause], cause.name))}


def all_hypotheses() -> list[Hypothesis]:
    return [one for cause in declared_causes() for one in cause.tests]
