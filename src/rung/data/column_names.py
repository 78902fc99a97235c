"""What a column's name says of its part in a split. A name only tips a doubtful case."""

import re

from rung.data.reading.kinds import DATE_WORDS, KEY_WORDS


def _words(text: str) -> frozenset[str]:
    return frozenset(text.split())


SUBJECTS = _words("patient subject subj participant volunteer animal mouse rat speaker talker")
"""Those who take part in a study. Their days and weeks count from their own start."""
INDIVIDUALS = SUBJECTS | _words(
    "customer client user userid person individual student child childid employee driver author "
    "writer household account session video recording machine device sensor pid uid"
)
ORDINARY = _words(
    "category type class kind brand make model color colour city town state country county region "
    "district area zip zipcode postcode postal neighborhood neighbourhood occupation job title "
    "department dept industry store shop branch product item sku genre language"
)
"""Categories whose values a model usually meets again."""
PERIODS = DATE_WORDS | _words("week wk period epoch unixtime ts")
"""A number so named is a point in time, in whatever order the rows are."""
TIME = PERIODS | _words("time t step year yr quarter month mnth day days hour hr minute season")
NOT_TIME = _words("age birth born dob birthday birthdate built build visit trial cycle expiry")
STARTS = _words(
    "hire hired join joined registration registered signup manufactured manufacture founded "
    "release released since opened enrolled"
)
"""Such a date says how old something is, unless the file is a log that is sorted by it."""


def words_of(name: str) -> frozenset[str]:
    """The words of a column's name, in lower case."""
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name)
    return frozenset(re.findall(r"[^\W\d_]+", spaced.lower()))


def names_individual(words: frozenset[str]) -> bool:
    """Whether a name means an individual: ``CustomerID`` does, and ``customer_age`` does not."""
    others = words - INDIVIDUALS - KEY_WORDS - _words("no nr num number code name")
    return bool(words & INDIVIDUALS) and not others


def names_id(words: frozenset[str]) -> bool:
    """Whether a name means an individual or a key."""
    return names_individual(words) or bool(words & KEY_WORDS)
