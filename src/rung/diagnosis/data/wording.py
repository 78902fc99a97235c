"""Figures and flags as the findings write them."""

from collections.abc import Iterable

from rung.core.errors import shell_quote


def percent(share: float) -> str:
    """A share as a percentage.

    A share that is not quite none or all is never rounded to either.
    """
    if 0 < share < 0.001:
        return "under 0.1%"
    if 0.999 < share < 1:
        return "over 99.9%"
    return f"{share:.1%}" if 0 < share < 0.1 or 0.97 < share < 1 else f"{share:.0%}"


def flags(flag: str, names: Iterable[str]) -> str:
    """A flag for each name, quoted for a shell: ``--drop a --drop 'b c'``."""
    return " ".join(f"{flag}{'=' if name[:1] == '-' else ' '}{shell_quote(name)}" for name in names)
