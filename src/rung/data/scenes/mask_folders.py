"""Images and their masks in paired folders, or side by side as ``1.jpg`` and ``1_mask.png``."""

import posixpath
import re

import numpy as np

from rung.core.errors import RungError
from rung.data.images.opening import open_image
from rung.data.scenes.layout import ANNOTATION_WORDS, FolderLayout, kin_of, stem_of
from rung.data.scenes.mask_names import read_legend
from rung.data.scenes.record import Annotations, Entry, Scenes, count_note, scenes_of
from rung.data.trees import is_image_name

_SUFFIX = re.compile(rf"[ _.-](?:{ANNOTATION_WORDS}|gtfine_labelids|l|m|lab|p)$")
_IMAGE_SUFFIX = re.compile(r"[ _.-](?:image|img|sat|rgb|leftimg8bit)$")
_LOOKED_AT, _FLAT = 5, 0.6


def _key(name: str) -> str:
    return _IMAGE_SUFFIX.sub("", _SUFFIX.sub("", stem_of(name)))


def _is_instances(name: str) -> bool:
    """Pascal VOC's second set of masks, which numbers objects and not classes."""
    return "segmentationobject" in name.casefold()


def _pair(layout: FolderLayout, sure: bool = False) -> tuple[list[str], list[str], dict[str, str]]:
    """The photos, the masks, and which belongs to which."""
    files = [name for name in layout.everything if is_image_name(name)]
    files = [name for name in files if not _is_instances(name)]
    if not files:
        return [], [], {}
    shared = len(posixpath.commonpath([posixpath.dirname(name) for name in files]))
    annotating = {
        n for n in files if re.search(ANNOTATION_WORDS, posixpath.dirname(n)[shared:].casefold())
    }
    annotating = annotating or {name for name in files if _SUFFIX.search(stem_of(name))}
    photos = [name for name in layout.images if name not in annotating and not _is_instances(name)]
    masks = [name for name in files if name in annotating]
    return photos, masks, layout.partners(photos, masks, _key, sure)


def holds_masks(layout: FolderLayout) -> bool:
    """Whether the layout pairs images with segmentation masks.

    Class folders called ``mask`` and ``none`` hold photos, where few pixels equal the next.
    ``images`` and ``masks`` are no classes, however rough the masks are.
    """
    _, masks, paired = _pair(layout)
    inside = [name for name in masks if name not in layout.beside]
    if not paired or 2 * len(paired) < len(inside):
        return False
    flat = []
    for name in list(paired.values())[:_LOOKED_AT]:
        try:
            values = np.asarray(open_image(layout.everything[name], layout.reading).convert("RGB"))
        except RungError:
            continue
        flat.append(np.mean((values[:, 1:] == values[:, :-1]).all(axis=2)))
    photo, mask = next(iter(paired.items()))
    twins = kin_of(photo) == kin_of(mask) and posixpath.dirname(photo) != posixpath.dirname(mask)
    return bool(flat) and (twins or float(np.median(flat)) > _FLAT)


def read_mask_folders(layout: FolderLayout) -> Scenes:
    """Pair each image with its mask, with notes on those that have no partner."""
    photos, masks, paired = _pair(layout, sure=True)
    if not paired:
        raise RungError(
            f"No image in {layout.source} has a mask. Give each mask its image's name, as in "
            "images/1.jpg and masks/1.png."
        )
    parts, notes = layout.parts([name for name in photos if name in paired], "segmentation")
    entries = [
        Entry(
            layout.id_of(name),
            layout.files[name],
            part,
            Annotations(mask=layout.everything[paired[name]]),
        )
        for name, part in parts.items()
    ]
    bare = [name for name in photos if name not in paired]
    notes += count_note(layout.source, bare, "images have no mask, and are left out", "warning")
    lone = sorted(set(masks) - {*paired.values(), *layout.beside})
    notes += count_note(layout.source, lone, "masks have no image of their name", "warning")
    legend = read_legend(layout)
    return scenes_of(layout.source, entries, notes, legend.values(), legend)


def mask_files(layout: FolderLayout) -> set[str]:
    """The images that are no photos to predict for: masks, and what rung has drawn."""
    masks = _pair(layout)[1] if holds_masks(layout) else []
    instances = [name for name in layout.images if _is_instances(name)]
    return {str(layout.everything[name]) for name in (*masks, *instances, *layout.drawings)}
