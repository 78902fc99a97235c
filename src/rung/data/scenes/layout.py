"""The files of a folder or archive of scenes: which split each is in, and which belong together."""

import os
import posixpath
import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Self

from rung.core.errors import RungError, listing
from rung.core.records import Finding
from rung.data.class_folders import TRAIN, part_named
from rung.data.images.saving import is_signed
from rung.data.text.files import read_lines
from rung.data.trees import (
    File,
    Folder,
    Tree,
    files_of,
    is_image_name,
    is_tree,
    open_tree,
    portable_name,
    printable,
)
from rung.settings import Reading

ANNOTATION_WORDS = (
    r"masks?|annot(?:ation)?s?|labels?|ground[ _-]?truths?|segmentation(?:class|s)?|trimaps?"
    r"|(?<![a-z])(?:gt(?:fine)?|anns?|segs?|xmls?)(?![a-z])"
)
_FILLERS = re.compile(rf"{ANNOTATION_WORDS}|(?:jpeg|png)?images?|leftimg8bit|imgs?|photos?|[\W_]")


def stem_of(name: str) -> str:
    """A file's name without its folders and suffix, in lower case."""
    return posixpath.splitext(posixpath.basename(name))[0].casefold()


def part_of(name: str) -> int | None:
    """The split that the innermost of a path's folders speaks of, as in ``valannot/1.png``."""
    folders = re.sub(rf"(?i){ANNOTATION_WORDS}|images?", " ", posixpath.dirname(name)).split("/")
    return next(
        (part for step in reversed(folders) if (part := part_named(step)) is not None), None
    )


def kin_of(name: str) -> str:
    """What the folders of an image and of its annotation have in common."""
    return _FILLERS.sub("", posixpath.dirname(name).casefold())


@dataclass(frozen=True, eq=False)
class FolderLayout:
    """The images and annotation files of a folder or an archive.

    ``files`` are by their paths in ``tree``. ``beside`` are annotations from outside it.
    """

    source: str
    tree: Tree
    files: dict[str, File]
    beside: dict[str, File]
    reading: Reading

    @classmethod
    def of(cls, path: Path, reading: Reading) -> Self:
        tree = open_tree(path, reading)
        return cls(str(path), tree, files_of(tree), {}, reading)

    @classmethod
    def around(cls, path: Path, reading: Reading) -> tuple[Self, str | None]:
        """That of a folder or an archive, or else of the folder that a file annotates, and the
        file's name in it."""
        if is_tree(path):
            return cls.of(path, reading), None
        apart = re.fullmatch(ANNOTATION_WORDS, path.absolute().parent.name.casefold())
        root = Path(os.path.normpath(path.parent / "..")) if apart else path.parent
        name = Path(os.path.relpath(path, root)).as_posix()
        layout = cls.of(root, reading)
        return replace(layout, source=str(path), files=layout.files | {name: path}), name

    def widened(self) -> Self:
        """With the annotations of a folder of images that lie where exports put them: in
        ``labels`` beside ``images``, ``testannot`` beside ``test``, or ``labels/val``."""
        if not isinstance(self.tree, Folder):
            return self
        path, beside = self.tree.path.absolute(), dict[str, File]()
        kin = _FILLERS.sub("", path.name.casefold())
        homes = [
            home
            for home in _annotation_folders(path.parent)
            if _FILLERS.sub("", home.name.casefold()) == kin
        ]
        above = _FILLERS.sub("", path.parent.name.casefold())
        uncles = _annotation_folders(path.parent.parent)
        homes += [
            uncle / path.name
            for uncle in uncles
            if _FILLERS.sub("", uncle.name.casefold()) == above
        ]
        for home in (folder for folder in homes if folder.is_dir() and folder != path):
            beside |= {f"labels/{name}": file for name, file in Folder(home).walk()}
        return replace(self, beside=beside)

    @cached_property
    def images(self) -> list[str]:
        return [name for name in self.files if is_image_name(name) and name not in self.drawings]

    @cached_property
    def drawings(self) -> set[str]:
        """What rung has drawn of the other images here, and named after them. It writes whole
        folders, so the first file of a kind says whether to look at the rest."""
        namesakes, kinds = defaultdict(list), defaultdict(list)
        for name in filter(is_image_name, self.files):
            namesakes[stem_of(name)].append(name)
        for name in (name for alike in namesakes.values() if alike[1:] for name in alike):
            kinds[posixpath.dirname(name), posixpath.splitext(name)[1]].append(name)
        suspects = (names for names in kinds.values() if is_signed(self.files[names[0]]))
        signed = {name for names in suspects for name in names if is_signed(self.files[name])}
        return {name for name in signed if not signed.issuperset(namesakes[stem_of(name)])}

    @cached_property
    def photos(self) -> list[str]:
        """The images, less the masks that Pascal VOC keeps beside its boxes."""
        homes = ((name, posixpath.basename(posixpath.dirname(name))) for name in self.images)
        return [n for n, home in homes if "segmentation" not in home.casefold()] or self.images

    @cached_property
    def everything(self) -> dict[str, File]:
        return self.files | self.beside

    def ending(self, *suffixes: str) -> list[str]:
        return [name for name in self.everything if name.lower().endswith(suffixes)]

    def nearby(self, names: Sequence[str]) -> Iterator[File]:
        """Files of these names in the source, or above a folder such as ``valid/images``."""
        inside = [name for name in self.everything if posixpath.basename(name).casefold() in names]
        yield from (self.everything[name] for name in sorted(inside, key=len))
        if isinstance(self.tree, Folder):
            folders = self.tree.path.absolute().parents[:2]
            yield from (home / n for home in folders for n in names if (home / n).is_file())

    def id_of(self, name: str) -> str:
        return printable(self.files[name])

    def partners(
        self,
        images: Iterable[str],
        others: Iterable[str],
        key: Callable[[str], str] = stem_of,
        sure: bool = True,
    ) -> dict[str, str]:
        """The one of ``others`` that has each image's name, in a folder that answers to its own.

        Where several do, that is an error if the layout is ``sure`` to hold annotations.
        """
        by_stem, by_kin, namesakes = defaultdict(list), defaultdict(list), defaultdict(list)
        for name in others:
            by_stem[stem := key(name)].append(name)
            by_kin[stem, kin_of(name)].append(name)
        for name in images:
            namesakes[key(name)].append(name)
        partners = {}
        for stem, alike in namesakes.items():
            for image in alike:
                near = by_kin[stem, kin_of(image)]
                if not near and len(alike) == 1:
                    near = [n for n in by_stem[stem] if part_of(n) in (None, part_of(image))]
                if near[1:] and sure:
                    raise RungError(
                        f"{image} in {self.source} could be annotated by any of {listing(near)}. "
                        "Keep one of them."
                    )
                if near:
                    partners[image] = near[0]
        return partners

    def parts(self, images: Sequence[str], lists: str) -> tuple[dict[str, int], list[Finding]]:
        """The split of each image, by Pascal VOC's ``ImageSets/<lists>`` or else by its folder."""
        named = self._image_sets(lists)
        if not named:
            return {name: part_of(name) or TRAIN for name in images}, []
        parts = {name: named[stem_of(name)] for name in images if stem_of(name) in named}
        left = len(images) - len(parts)
        message = f"Left out the {left:,} images that no list in ImageSets names."
        return parts, [Finding("input", "warning", self.source, message)] if left > 0 else []

    def _image_sets(self, lists: str) -> dict[str, int]:
        stems: dict[str, list[str]] = defaultdict(list)
        pattern = re.compile(rf"(?i)(?:^|/)imagesets/(?:{lists}/)?(\w+)\.txt$")
        for name in self.ending(".txt"):
            if match := pattern.search(name):
                stems[match[1].casefold()] += listed_stems(self.everything[name], self.reading)
        # Later lists win: trainval repeats train and val.
        order = ("default", "trainval", "train", "val", "valid", "test")
        return {stem: part_named(key) or TRAIN for key in order for stem in stems[key]}


def listed_stems(file: File, reading: Reading) -> list[str]:
    """The stems of the images that a text file lists, one a line."""
    names = (portable_name(line.strip()) for line in read_lines(file, reading) if line.strip())
    return [stem_of(n) if is_image_name(n) else posixpath.basename(n).casefold() for n in names]


def _annotation_folders(folder: Path) -> list[Path]:
    try:
        return [
            path for path in folder.iterdir() if re.search(ANNOTATION_WORDS, path.name.casefold())
        ]
    except OSError:
        return []
