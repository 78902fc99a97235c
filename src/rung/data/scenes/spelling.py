"""One class for the labels of boxes that people spelled in several ways: Dog, dog and DOG."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

from rung.core.errors import listing
from rung.core.records import Finding
from rung.data.reading import level_key
from rung.data.scenes.record import Scenes


def spelling_key(label: str) -> str:
    """What a label's spellings share. A lone letter keeps its case: a and A may be classes."""
    return label if len(label) == 1 else level_key(label).removesuffix(".")


def unify_spellings(scenes: Scenes, known: Sequence[str]) -> Scenes:
    """Give each class of boxes one spelling.

    A ``known`` spelling wins, or else the commonest. Classes that the source declares as different
    ones stay so.
    """
    counts = Counter(box.label for marks in scenes.marks for box in marks.boxes)
    spellings = {spelling_key(label): label for label in reversed(known)}
    exact, declared, changes = set(known), set(scenes.names), {}
    for label, _ in counts.most_common():
        if label not in exact:
            key = spelling_key(label)
            usual = (
                spellings.get(key, label) if label in declared else spellings.setdefault(key, label)
            )
            if usual != label:
                changes[label] = usual
    if not changes:
        return scenes
    respelled = tuple(
        replace(
            image, boxes=tuple(replace(b, label=changes.get(b.label, b.label)) for b in image.boxes)
        )
        for image in scenes.marks
    )
    source = scenes.listing.table.source
    message = (
        f"In {source}, {sum(map(counts.__getitem__, changes)):,} labels spelled "
        f"{listing(changes)} were read as {listing(changes.values())}."
    )
    return replace(scenes, marks=respelled).noting([Finding("input", "note", source, message)])
