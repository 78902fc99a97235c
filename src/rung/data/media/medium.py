"""What the readers of folders and tables must know of one kind of file."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import pandas as pd

from rung.data.media.listing import Listing
from rung.data.trees import File, Tree
from rung.settings import Reading


class Medium(ABC):
    """One kind of file, such as images or sound, as the listing code needs to know it."""

    noun: str
    suffixes: tuple[str, ...]
    formats: str
    """The main ones, for a message."""
    folders: tuple[str, ...]
    """Where the files of a table usually lie."""
    column: str
    """The setting that names a table's column of paths."""

    def names(self, name: str) -> bool:
        return name.lower().endswith(self.suffixes)

    def is_path(self, cell: str) -> bool:
        """Whether the cell names such a file. Web addresses do not: rung fetches nothing."""
        return self.names(cell.strip()) and "://" not in cell

    def chosen_column(self, reading: Reading) -> str | None:
        return getattr(reading, self.column)

    @abstractmethod
    def is_in_memory(self, source: Any) -> bool:
        """Whether this value, which is no path and no table, is one item or an array of them."""

    @abstractmethod
    def is_content(self, content: bytes) -> bool:
        """Whether these bytes are such a file."""

    @abstractmethod
    def in_memory(self, source: Any) -> Listing: ...

    def own_table(
        self, file: File, reading: Reading, names_file: Callable[[str], bool]
    ) -> pd.DataFrame | None:
        """The rows of a file in a format of this medium's own, if it is in one."""
        return None

    def tagged(self, path: Path, reading: Reading) -> Listing | None:
        """The files of a labelling tool's export with their classes, if those are in no table."""
        return None

    def is_packed(self, name: str) -> bool:
        """Whether a file of this name holds many items."""
        return False

    def packed(
        self, tree: Tree, files: Mapping[str, File], reading: Reading, labelled: bool
    ) -> Listing:
        raise NotImplementedError
