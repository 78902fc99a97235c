"""Columns that are no inputs unless the user asks: those that identify people, and the records
that a labelling tool keeps of its own work.

A model learns a number for each value of an input, so a run would hold each person's outcome.
"""

import re
import unicodedata
from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from rung.data.reading import kinds, label_studio, prodigy
from rung.data.reading.cells import as_numpy
from rung.data.reading.gathering import Levels
from rung.data.reading.numbers import Numbers

ANNOTATION = "is a labelling tool's record, which new examples will not have"
_DOCCANO = frozenset({"id", "Comments"})
_APPROVER = "annotation_approver"
_OLD_DOCCANO = frozenset({"id", "user", "comments", "comment_count", _APPROVER})

_EMAIL = r"(?:[^<>@]{0,60}<)?(?:mailto:)?[^\s<>@]+@[^\s<>@]+\.[^\s<>@,;]{2,}>?"
_STREET = (
    "street|st|road|rd|avenue|ave|lane|ln|drive|dr|boulevard|blvd|way|court|ct|place|pl|terrace"
    "|close|crescent|highway|hwy|parkway|pkwy"
)
_BY_CELLS = {
    "email addresses": rf"(?:{_EMAIL}[,;]? ?)+",
    "phone numbers": rf"{kinds.E164}|0\d(?:[ .]\d\d){{4}}"
    r"|\+\d{1,3}[ .(-]+\d{1,4}[ .)-]+\d[\d .-]{3,}\d"
    r"|(?:1[ .-])?(?:\(\d{3}\) ?|\d{3}[.-])\d{3}[.-]\d{4}(?: ?x\d+)?|0\d{2,4}[ /]\d{3,4} ?\d{3,4}",
    "social security numbers": r"\d{3}-\d\d-\d{4}",
    "network addresses": r"[12]?\d\d(?:\.[12]?\d?\d){3}"
    r"|(?:[\da-f]{2}[:-]){5}[\da-f]{2}|(?:[\da-f]{1,4}:){2}(?:[\da-f]{0,4}:){1,5}[\da-f]{1,4}",
    "street addresses": rf"\d{{1,6}}[a-z]?,? (?:\S+ ){{1,4}}(?:{_STREET})\.?"
    r"(?:(?:,| (?-i:[A-Z#\d]))[^!?]{0,60})?"
    r"|(?:\S+ )?\S*(?:stra(?:ß|ss)e|str\.|weg|gasse|straat) \d{1,4}[^!?]{0,60}"
    r"|\d{1,4},? (?:rue|avenue|boulevard) [^!?]{1,60}",
}
_PERSON = (
    "first|last|full|given|family|middle|maiden|sur|fore|user|customer|client|patient|employee"
    "|student|member|passenger|contact|person"
)
# The words of a column's name, joined by spaces, and what its cells must then look like.
_BY_NAME = {
    "phone numbers": (
        r"(?:.* )?(?:(?:tele|cell|mobile)?phone|tel|telefono?|whatsapp|"
        r"mobile|cell|fax|msisdn)(?: ?number| no| nr)?",
        r"\+?(?:[ .()/-]*\d){7,15}(?: ?x\d+)?",
    ),
    "personal numbers": (
        r"(?:.* )?(?:ssn|iban|passport|social security|national id|nhs|mrn|credit card)"
        r"(?: number| no| nr)?|(?:.* )?card (?:number|no)",
        r"[a-z]{0,3}(?:[ a-z-]*\d){6,}[a-z]?",
    ),
    "addresses": (r"(?:.* )?(?:address|addr|adresse)(?: line)?", r".*\d.*"),
    "people's names": (rf"(?:.* )?(?:{_PERSON}) ?name", r".*[^\d.].*"),
    "names": ("name|nom|nombre|nome", r"(?-i:\p{Lu})[\pL'.,-]*(?: [\pL'.,()\"-]+){1,5}"),
}
_VERSIONS = re.compile("version|build|release|firmware")  # 10.2.0.1 is no address there
_MIN_SHARE = 0.3  # of the distinct cells
_LIKE_PROSE, _PROSE_SHARE = ("street addresses", "names"), 0.8  # "2 TB hard drive" is no address
_FEW_VALUES, _FEW_ROWS = 15, 20


def annotation_columns(header: Sequence[str]) -> frozenset[str]:
    """Those that Label Studio, Prodigy or doccano adds to an export."""
    if label_studio.is_flat_export(header):
        return label_studio.BOOKKEEPING
    if prodigy.is_export(header):
        return prodigy.BOOKKEEPING
    if _APPROVER in header:
        return _OLD_DOCCANO
    is_doccano = set(header) >= _DOCCANO and not {"label", "cats", "entities"}.isdisjoint(header)
    return _DOCCANO if is_doccano and {"text", "data", "filename"} & {*header} else frozenset()


def personal_data(name: str, content: Numbers | Levels) -> str | None:
    """What the column holds, such as "email addresses", if that identifies people."""
    words = re.sub(r"[\u0300-\u036f]", "", unicodedata.normalize("NFKD", name))
    words = " ".join(kinds.words_of(words))
    shapes = {
        what: cells for what, (title, cells) in _BY_NAME.items() if re.fullmatch(title, words)
    }
    if isinstance(content, Numbers):
        if not shapes:
            return None
        content = Levels.of_numbers(content.values)
    distinct = len(content.cells)
    if not distinct or (distinct < _FEW_VALUES and content.counts.min() > _FEW_ROWS):
        return None  # such as a firm's branches, or its mailboxes
    if distinct < _FEW_VALUES:
        shapes = {}
    # Of the distinct cells, since "none given" may fill most of the rows.
    places = np.linspace(0, len(content.cells) - 1, min(len(content.cells), 100)).astype(int)
    sample = content.cells.take(places).cast(pa.string())
    coded = pc.any(pc.match_substring_regex(sample, r"@|[ +]\d|\d[^\d.]|\d\.\d+\.")).as_py()
    by_cells = _BY_CELLS if coded and not _VERSIONS.search(words) else {}
    for what, shape in (*by_cells.items(), *shapes.items()):
        matches = pc.match_substring_regex(sample, f"(?is)^(?:{shape})$")
        if np.mean(as_numpy(matches)) >= (_PROSE_SHARE if what in _LIKE_PROSE else _MIN_SHARE):
            return what
    return None
