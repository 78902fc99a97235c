"""Elements, with every attribute and text escaped."""

from collections.abc import Iterable

from markupsafe import Markup, escape

COLOURS = 7
_SHAPES = ("", "M-3-3h6v6h-6z", "M0-4.2l4 7h-8z", "M0-4.4l4 4.4-4 4.4-4-4.4z", "M0 4.2l4-7h-8z")
DISTINCT = COLOURS * len(_SHAPES)


def element(name: str, look: str = "", inside: Iterable[str] = (), **attributes: object) -> Markup:
    """An SVG element. ``look`` is the class, a float a percentage, and an underscore a hyphen."""
    pairs = [f' class="{escape(look)}"'] if look else []
    for key, value in attributes.items():
        text = f"{value:z.2f}%" if isinstance(value, float) else escape(value)
        pairs.append(f' {key.replace("_", "-")}="{text}"')
    return Markup(f"<{name}{''.join(pairs)}>{''.join(map(escape, inside))}</{name}>")


def picture(look: str, title: str, marks: Iterable[Markup]) -> Markup:
    """An ``<svg>`` with its accessible title.

    With no title, it only repeats the text beside it, and screen readers skip it.
    """
    if not title:
        return element("svg", look, marks, aria_hidden="true")
    return element("svg", look, [element("title", inside=[title]), *marks], role="img")


def path_box(marks: Iterable[Markup]) -> Markup:
    """A box of 100 by 100 for paths, which take no percentages. It also clips them."""
    return element("svg", "", marks, viewBox="0 0 100 100", preserveAspectRatio="none")


def colour(series: int) -> str:
    """The CSS class of a series' colour."""
    return f"c{series % COLOURS}"


def marker(x: float, y: float, look: str, series: int = 0) -> Markup:
    """A point's marker. Series differ in shape as well as in colour."""
    if shape := _SHAPES[series % len(_SHAPES)]:
        return element("svg", look, [element("path", d=shape)], x=x, y=y)
    return element("circle", look, cx=x, cy=y, r=3)


def line_swatch(look: str) -> Markup:
    """A line's sample in a legend."""
    return picture("swatch", "", [element("line", f"line {look}", x2=100.0, y1=50.0, y2=50.0)])


def marker_swatch(look: str, series: int = 0) -> Markup:
    """A marker's sample in a legend."""
    return picture("swatch narrow", "", [marker(50.0, 50.0, look, series)])


def meter(share: float, look: str = "c0") -> Markup:
    """A share of the whole, inside a table."""
    width = 100 * min(float(share), 1.0) if share > 0 else 0.0
    return picture("meter", "", [element("rect", f"solid {look}", width=width, height=100.0)])
