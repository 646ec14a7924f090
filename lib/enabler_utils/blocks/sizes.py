"""Size rules: the height and width to which a picture is scaled first."""

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass

from enabler_utils.blocks import rules
from enabler_utils.blocks.host import Encoder
from enabler_utils.blocks.settings import PATCH, Key, Read, Rounding, Rule, Settings, Size, sides


class SizeRule(ABC):
    @abstractmethod
    def rule(self) -> Rule: ...

    def apply(self, encoder: Encoder, height: int, width: int) -> Size:
        return self.rule()(encoder.read, height, width)

    @property
    def token_factors(self) -> tuple[Key, ...]:
        return ()

    def token_side(self, read: Settings) -> int:
        """The pixels along one token, for a rule that gives whole tokens, and else 1."""
        return math.prod(map(read, self.token_factors))


@dataclass(frozen=True)
class Unchanged(SizeRule):
    """The picture keeps its size."""

    def rule(self) -> Rule:
        return Rule(rules.unchanged)


@dataclass(frozen=True)
class FixedSize(SizeRule):
    """The picture is stretched to one size."""

    size: str = "size"

    def rule(self) -> Rule:
        return Rule(rules.fixed_size, sides(self.size))


@dataclass(frozen=True)
class ShortestEdge(SizeRule):
    """The shorter side gets a set length."""

    edge: Key = "size.shortest_edge"
    rounding: Rounding = "down"

    def rule(self) -> Rule:
        return Rule(rules.shortest_edge, (Read(self.edge), self.rounding))


@dataclass(frozen=True)
class FitInside(SizeRule):
    """The picture is scaled until it just fits a box."""

    size: str = "size"
    rounding: Rounding = "half_even"

    def rule(self) -> Rule:
        return Rule(rules.inside, (*sides(self.size), self.rounding))


@dataclass(frozen=True)
class LongestEdge(SizeRule):
    """The longer side gets a set length."""

    edge: Key = "size.longest_edge"
    rounding: Rounding = "down"
    multiple: int = 1  # of the shorter side
    cap: int | None = None  # a longer side that the processor never passes, whatever its file says
    otherwise: str | None = None  # a fixed size, for a file that gives no edge

    def rule(self) -> Rule:
        return Rule(
            rules.longest_edge,
            (
                Read(self.edge, is_optional=bool(self.otherwise)),
                *sides(self.otherwise, True),
                self.multiple,
                self.cap or 0,
                self.rounding,
            ),
        )


@dataclass(frozen=True)
class WholeTokens(SizeRule):
    """A large picture shrinks to a limit, and each side is rounded to whole tokens."""

    edge: Key = "size.longest_edge"
    patch: Key = PATCH
    merge: Key = 1
    rounding: Rounding = "up"
    otherwise: str | None = None  # a limit for each side, for a file that gives no edge

    @property
    def token_factors(self) -> tuple[Key, ...]:
        return self.patch, self.merge

    def rule(self) -> Rule:
        return Rule(
            rules.whole_tokens,
            (
                Read(self.edge, is_optional=bool(self.otherwise)),
                *sides(self.otherwise, True),
                Read(self.patch),
                Read(self.merge),
                self.rounding,
            ),
        )


@dataclass(frozen=True)
class AreaLimits(SizeRule):
    """Each side is rounded to whole tokens, within limits on the area."""

    least: Key = "min_pixels"
    most: Key = "max_pixels"
    patch: Key = "patch_size"
    merge: Key = "merge_size"
    rounding: Rounding = "half_even"
    most_ratio: int | None = None  # a picture whose sides differ more is refused

    @property
    def token_factors(self) -> tuple[Key, ...]:
        return self.patch, self.merge

    def rule(self) -> Rule:
        return Rule(
            rules.area_limits,
            (*map(Read, (self.least, self.most, self.patch, self.merge)), self.most_ratio or 0, self.rounding),
        )


@dataclass(frozen=True)
class ToCanvas(SizeRule):
    """The picture is scaled until it just fits the grid that `PaddedTiles` chooses."""

    rounding: Rounding = "up"
    enlarges: bool = True  # otherwise a picture grows only as far as one tile

    def rule(self) -> Rule:
        return Rule(rules.to_canvas, (self.enlarges, self.rounding))

    def apply(self, encoder: Encoder, height: int, width: int) -> Size:
        tile = encoder.read(encoder.blocks.framing.tile)
        return self.rule()(encoder.read, height, width, tile, encoder.tile_grid(height, width, tile))
