"""From the cells of a table's column to the files that they mean.

One rule serves the whole column. Were each cell tried in several places, a file that is missing
from one folder would quietly be replaced by its namesake in another.
"""

import os
import posixpath
import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property, partial
from itertools import product
from pathlib import Path, PureWindowsPath
from typing import Self
from urllib.parse import unquote

from rung.core.errors import RungError, listing
from rung.data.class_folders import TEST, part_named
from rung.data.media.medium import Medium
from rung.data.trees import File, Folder, Tree, portable_name

SAMPLED, _MAX_FOLDERS = 200, 12
_ADDRESS = re.compile(r"[a-z][a-z\d+.-]+://[^/]*", re.IGNORECASE)
_LOCAL_FILES = re.compile(r"/data/local-files/\?d=")
_UPLOAD_PREFIX = re.compile(r"(?<![^/])[0-9a-f]{8}(?:-|__)(?=[^/]+$)")
"""What Label Studio puts before the name of an uploaded file."""

Rule = Callable[[str], File | None]


def local_path(cell: str) -> str:
    """The path in a web address, a bucket's or one of Label Studio's. Any other stays as it is."""
    if not (_ADDRESS.match(cell) or cell.startswith(("/data/upload/", "/data/local-files/"))):
        return cell
    path = _LOCAL_FILES.sub("/", _ADDRESS.sub("", cell, count=1), count=1)
    return unquote(path.partition("?")[0])


def part_of_table(name: str) -> int | None:
    """The split of a table such as ``val.csv``, ``trainLabels.csv`` or ``test/metadata.jsonl``.

    Kaggle's sample submission lists the test set.
    """
    folder, stem = posixpath.split(name)
    if "submission" in stem.casefold():
        return TEST
    steps = [re.sub("(?<=[a-z])(?=[A-Z])", " ", stem.split(".")[0]), *folder.split("/")[::-1]]
    return next((part for step in steps if (part := part_named(step)) is not None), None)


@dataclass(frozen=True)
class Home:
    """Where a table lies: in ``folder`` of ``tree``. ``stem`` is its name, and empty in memory.

    Files are first looked for in the folders that are named after it, and then ``anywhere``.
    """

    medium: Medium
    tree: Tree
    folder: str = ""
    stem: str = ""
    anywhere: bool = False

    @classmethod
    def of(cls, medium: Medium, tree: Tree, name: str) -> Self:
        """That of the table at the path ``name`` in ``tree``."""
        folder, name = posixpath.split(name)
        return cls(medium, tree, folder, name.split(".")[0] or name)

    def locate(self, cells: Sequence[str]) -> list[File | None]:
        """The file of each cell, or None where there is no such file.

        Paths that do not resolve are matched by their longest ending that most of them share with
        a file.
        """
        paths = [local_path(cell) for cell in cells]
        sample = [*filter(None, paths[:: max(1, len(paths) // SAMPLED)])]

        def share(rule: Rule) -> float:
            return sum(rule(cell) is not None for cell in sample) / max(1, len(sample))

        rule = max(map(self._under, self._bases()), key=share)
        if not self.stem or share(rule) > 0.5:
            return [*map(rule, paths)]
        depth = max((portable_name(path).count("/") for path in sample), default=0)
        respellings: list[Callable[[str], str]] = [str, _without_upload_prefix]
        for home in (self, self._widened):
            if share(rule := max(rule, home._by_name, key=share)) > 0.5:
                return [*map(rule, paths)]
            for respell, dropped in product(respellings, range(depth + 1)):
                if share(ending := partial(home._by_ending, dropped, respell)) > 0.5:
                    return self._distinct([*map(respell, paths)], [*map(ending, paths)])
        return [*map(rule, paths)]

    def count_named(self, cells: Iterable[str]) -> int:
        """How many different files of the tree these cells name, by their last step alone."""
        return len(self._names & set(map(_name_key, cells)))

    @cached_property
    def _names(self) -> set[str]:
        return {_name_key(key) for key in self._widened._index if "/" not in key}

    @cached_property
    def _widened(self) -> Self:
        return replace(self, anywhere=True)

    def lie_beside(self, cells: Iterable[str]) -> bool:
        """Whether most cells are the ids of files near the table, as in ``train_images``.

        The table's folder may be anybody's home, so only a few folders in it are looked into.
        """
        return _are_among(cells, self._names_beside)

    @property
    def has_files_beside(self) -> bool:
        return bool(self._names_beside)

    def lie_within(self, cells: Iterable[str]) -> bool:
        """Whether most cells are the ids of files anywhere in the tree."""
        return _are_among(cells, self._names)

    @cached_property
    def _names_beside(self) -> set[str]:
        folders, names = [self.tree.path / self.folder], set[str]()
        for position, folder in enumerate(folders):
            for entry in _entries(folder) if position < _MAX_FOLDERS else ():
                if self.medium.names(entry.name):
                    names |= {key := _name_key(entry.name), posixpath.splitext(key)[0]}
                elif self._is_usual(entry.name) and entry.is_dir():
                    folders.append(Path(entry.path))
        return names

    def _is_usual(self, folder: str) -> bool:
        words = re.findall("[a-z]+", folder.casefold())
        known = {*self.medium.folders, *(suffix[1:] for suffix in self.medium.suffixes)}
        return self._is_own(folder) or not known.isdisjoint(words)

    def _is_own(self, folder: str) -> bool:
        """Whether a folder is named after the table, or after its split."""
        part = part_of_table(self.stem)
        is_namesake = folder.casefold().startswith(self.stem.casefold())
        return is_namesake or (part is not None and part_named(folder) == part)

    def _bases(self) -> list[str]:
        if not self.stem:
            return [""]
        usual = (folder + end for folder in self.medium.folders for end in (f"/{self.stem}", ""))
        near = ("", *usual, self.stem, "..", *(f"../{folder}" for folder in self.medium.folders))
        bases = [posixpath.join(self.folder, base) for base in near]
        return [*bases, str(self.tree.path.cwd())] if isinstance(self.tree, Folder) else bases

    def _under(self, base: str) -> Rule:
        def rule(cell: str) -> File | None:
            return self.tree.find(posixpath.join(base, cell.replace("\\", "/")))

        return rule

    def _by_name(self, cell: str) -> File | None:
        """The one file whose path ends as the cell does, in any case, with or without a suffix.

        Only an absolute path, which another machine wrote, may begin otherwise.
        """
        steps = portable_name(cell).casefold().split("/")
        foreign = cell.startswith("/") or PureWindowsPath(cell).is_absolute()
        shared = {}
        # Where every folder has a 1.jpg, those in a folder of the same name are all that can win.
        near = self._index.get("/".join(steps[-2:])) or self._index.get(steps[-1], [])
        for folders, file in near:
            same = len(posixpath.commonprefix([folders[::-1], steps[-2::-1]]))
            if same == len(steps) - 1 or (foreign and same >= len(folders) - 1):
                shared[file] = (same, self.stem.casefold() in folders)
        top = max(shared.values(), default=None)
        best = [file for file, score in shared.items() if score == top]
        if len(best) > 1:
            raise RungError(
                f"{cell!r} in the table {self.stem!r} could be any of "
                f"{listing(sorted(map(str, best)))}. Write the paths from the table's folder."
            )
        return best[0] if best else None

    def _by_ending(self, dropped: int, respell: Callable[[str], str], cell: str) -> File | None:
        steps = respell(portable_name(cell)).split("/")
        return self._by_name("/".join(steps[dropped:] or steps[-1:]).lstrip("/"))

    def _distinct(self, paths: Sequence[str], files: list[File | None]) -> list[File | None]:
        """Refuse endings by which two different paths would mean one file."""
        firsts: dict[File, str] = {}
        for path, file in zip(paths, files, strict=True):
            if file and (first := firsts.setdefault(file, path)) != path:
                raise RungError(
                    f"{first!r} and {path!r} in the table {self.stem!r} do not exist, and both end "
                    f"as {file} does. Write the paths from the table's folder."
                )
        return files

    @cached_property
    def _index(self) -> dict[str, list[tuple[list[str], File]]]:
        """By name and by folder/name, the files below the table, or all if it lies apart from them.
        Where a folder is named after the table, only those in it."""
        prefix = self.folder and self.folder + "/"
        every = [(name, file) for name, file in self.tree.walk() if self.medium.names(name)]
        below = [(name, file) for name, file in every if name.startswith(prefix)] or every
        paths = [(name.removeprefix(prefix).casefold().split("/"), file) for name, file in below]
        folders = {folder for steps, _ in paths for folder in steps[:-1]}
        own = set() if self.anywhere else set(filter(self._is_own, folders))
        named = [(steps, file) for steps, file in paths if not own.isdisjoint(steps[:-1])]
        index = defaultdict(list)
        for (*steps, name), file in named or paths:
            for key in (name, posixpath.splitext(name)[0]):
                index[key].append((steps, file))
                if steps:
                    index[f"{steps[-1]}/{key}"].append((steps, file))
        return index


def _without_upload_prefix(path: str) -> str:
    return _UPLOAD_PREFIX.sub("", path)


def _name_key(cell: str) -> str:
    return _without_upload_prefix(posixpath.basename(portable_name(local_path(cell))).casefold())


def _are_among(cells: Iterable[str], names: set[str]) -> bool:
    keys = set(map(_name_key, filter(None, cells)))
    return bool(keys) and 5 * len(keys & names) >= 4 * len(keys)


def _entries(folder: Path) -> Iterator[os.DirEntry[str]]:
    with suppress(OSError), os.scandir(folder) as entries:
        yield from entries
