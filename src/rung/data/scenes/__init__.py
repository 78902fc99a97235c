"""Images with boxes, masks or points, in the layouts that labelling tools export."""

from rung.data.scenes.finding import infer_kind, kind_of, read_boxes, read_masks, read_points
from rung.data.scenes.record import Annotations, Box, Scenes

__all__ = [
    "Annotations",
    "Box",
    "Scenes",
    "infer_kind",
    "kind_of",
    "read_boxes",
    "read_masks",
    "read_points",
]
