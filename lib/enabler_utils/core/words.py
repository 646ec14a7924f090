"""Numbers in sentences."""


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun if count == 1 else _plural(noun)}"


def _plural(noun: str) -> str:
    return noun + ("es" if noun.endswith(("ch", "s", "x")) else "s")


def some_of(count: int, total: int, noun: str) -> str:
    """Such as "3 of 8 tiles", "all 8 tiles" or "the only tile"."""
    if count != total:
        return f"{count:,} of {counted(total, noun)}"
    return {1: f"the only {noun}", 2: f"both {_plural(noun)}"}.get(total, f"all {counted(total, noun)}")


def amount(error: float) -> str:
    """A relative error. A large one reads better as a percentage."""
    return f"{error:.0%}" if 0.1 <= error < 10 else f"{error:.1%}" if 0.01 <= error < 0.1 else f"{error:.1e}"


def near_one(low: float, high: float) -> str:
    """A range of ratios, with the digits that it takes to tell its ends from 1."""
    apart = max(abs(low - 1), abs(high - 1))
    digits = next((digits for digits in range(3, 8) if apart >= 10.0 ** (2 - digits)), 8)
    return " to ".join(dict.fromkeys(f"{value:.{digits}g}" for value in (low, high)))
