"""From the cells of a table's column to the files that they mean.

One rule serves the whole column. Were each cell tried in several places, a file that is missing
from one folder would quietly be replaced by its namesake in another.
"""

import posixpath
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import PureWindowsPath

from rung.core.errors import RungError, listing
from rung.data.media.medium import Medium
from rung.data.trees import File, Folder, Tree, portable_name

SAMPLED = 200

Rule = Callable[[str], File | None]


@dataclass(frozen=True)
class Home:
    """Where a table lies: in ``folder`` of ``tree``. ``stem`` is its name, and empty in memory."""

    medium: Medium
    tree: Tree
    folder: str = ""
    stem: str = ""

    def locate(self, cells: Sequence[str]) -> list[File | None]:
        """The file of each cell, or None where there is no such file."""
        sample = cells[:: max(1, len(cells) // SAMPLED)]

        def share(rule: Rule) -> float:
            return sum(rule(cell) is not None for cell in sample) / max(1, len(sample))

        rule = max(map(self._under, self._bases()), key=share)
        if self.stem and share(rule) <= 0.5:
            rule = max(rule, self._by_name, key=share)
        return [rule(cell) for cell in cells]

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

    @cached_property
    def _index(self) -> dict[str, list[tuple[list[str], File]]]:
        """By name and by folder/name, the files below the table, or all if it lies apart from them.
        Where a folder is named after the table, only those in it."""
        prefix = self.folder and self.folder + "/"
        every = [(name, file) for name, file in self.tree.walk() if self.medium.names(name)]
        below = [(name, file) for name, file in every if name.startswith(prefix)] or every
        paths = [(name.removeprefix(prefix).casefold().split("/"), file) for name, file in below]
        named = [
            (steps, file) for steps, file in paths if steps[0].startswith(self.stem.casefold())
        ]
        index = defaultdict(list)
        for (*folders, name), file in named if any(len(steps) > 1 for steps, _ in named) else paths:
            for key in (name, posixpath.splitext(name)[0]):
                index[key].append((folders, file))
                if folders:
                    index[f"{folders[-1]}/{key}"].append((folders, file))
        return index
