"""A pair of texts: one text to most of rung, and two to an encoder that compares them."""

from collections.abc import Sequence


class TextPair(str):
    """Two cells as one text, which remembers where the ``first`` of them ends."""

    first: int

    @classmethod
    def of(cls, cells: Sequence[str]) -> "TextPair":
        pair = cls("\n".join(cells))
        pair.first = len(cells[0])
        return pair

    def __str__(self) -> str:
        return self


def halves(text: str) -> tuple[str, str]:
    """The two cells of a pair. Any other text is cut at its first line break."""
    if isinstance(text, TextPair):
        return text[: text.first], text[text.first + 1 :]
    return text.partition("\n")[::2]
