"""A file of labels by id: corrections and new labels, kept apart from the user's data.

It has ``id`` and the target's column, or ``label``. ``source`` names the pool that a row is from,
if that is not the training data. ``split`` is ``train`` for an example that was chosen, which must
never be scored, and ``held-out`` for one that was drawn at random to be scored.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import pandas as pd

from rung.core.errors import RungError, listing
from rung.data.reading import level_key, read_table
from rung.data.reading.cells import format_cell
from rung.data.reading.sources import first_rows
from rung.settings import Reading

ID, LABEL, SOURCE, SPLIT = "id", "label", "source", "split"
EXPORTED_ID = "example"
"""Label Studio keeps ``id`` for its own tasks."""
CHOSEN, RANDOM = "train", "held-out"
IN_MEMORY = "(in memory)"
"""The source of a pool that was no file. Its examples are the rows of the file of labels itself."""


@dataclass(frozen=True, eq=False)
class LabelFile:
    """The rows of the file ``path`` that have a label. Of those for one example, the last counts.

    ``rows`` has ``ID``, ``SOURCE`` and ``SPLIT`` as text, and ``labels`` a column for each target.
    """

    path: str
    rows: pd.DataFrame
    labels: pd.DataFrame
    cells: pd.DataFrame

    @classmethod
    def read(cls, path: str, targets: Sequence[str], data: str | None) -> Self:
        """Read the labels of ``targets``. A ``source`` that is the training ``data`` is blank."""
        cells = all_cells(path, Reading())
        names = {level_key(name): name for name in cells}
        if (ids := names.get(EXPORTED_ID) or names.get(ID)) is None:
            raise RungError(f"{path} has no column id, so its labels belong to no example.")
        columns = [names.get(level_key(target)) for target in targets]
        if len(targets) == 1 and LABEL in names:
            columns = [names[LABEL]]  # Beside it, a column of the target's name has the old label.
        if None in columns:
            wanted = listing(targets) + (" or 'label'" if len(targets) == 1 else "")
            raise RungError(f"{path} has no column {wanted}. Its columns are {listing(cells)}.")
        labels = cells[columns].set_axis(list(targets), axis=1)
        keys = {ID: ids, SOURCE: names.get(SOURCE), SPLIT: names.get(SPLIT)}
        rows = pd.DataFrame(
            {key: _texts(cells[name]) if name else "" for key, name in keys.items()}
        )
        folder = Path(path).parent
        places = {pool: str((folder / pool).resolve()) for pool in {*rows[SOURCE]}}
        places |= {"": "", IN_MEMORY: IN_MEMORY}
        rows[SOURCE] = [places[pool] if places[pool] != data else "" for pool in rows[SOURCE]]
        filled = labels.apply(_texts).ne("").any(axis=1)
        if not filled.any():
            raise RungError(f"No row of {path} has a label yet. Fill in {listing(columns)}.")
        last = rows[filled].drop_duplicates([ID, SOURCE], keep="last").index
        return cls(path, rows.loc[last], labels.loc[last], cells.loc[last])

    def own_examples(self) -> pd.DataFrame:
        """The cells of the rows whose pool was in memory, by id."""
        own = self.rows[SOURCE] == IN_MEMORY
        return self.cells[own].set_axis(self.rows[ID][own].tolist())

    def apply(
        self, examples: pd.DataFrame, pool: Callable[[str], pd.DataFrame]
    ) -> tuple[pd.DataFrame, pd.Series]:
        """``examples`` with these labels, followed by those that they lacked, and each one's split.

        Frames are indexed by id. ``pool`` lists a source, or for blank the training data with its
        unlabelled examples. An example of another source gets the id ``source/id``.
        """
        examples = examples.reindex(columns=[*{**examples, **self.labels}])
        examples, splits = examples.astype(dict.fromkeys(self.labels, object)), []
        for source, rows in self.rows.groupby(SOURCE, sort=False):
            ids = pd.Index(rows[ID])
            if len(absent := ids if source else ids[~ids.isin(examples.index)]):
                offered = pool(str(source))
                if len(unknown := absent[~absent.isin(offered.index)]):
                    raise RungError(
                        f"{self.path} labels ids that {source or 'the data'} lacks: "
                        f"{listing(unknown)}. A table's id is its row of data, counted from 0."
                    )
                prefix = f"{source}/" if source else ""
                added = offered.loc[absent].set_axis(prefix + absent)
                added = added.reindex(columns=examples.columns).astype(object)
                examples, ids = pd.concat([examples, added]), prefix + ids
            for name, labels in self.labels.loc[rows.index].items():
                given = _texts(labels).to_numpy() != ""
                examples.loc[ids[given], name] = labels.to_numpy(object)[given]
            splits.append(pd.Series(rows[SPLIT].to_numpy(), ids))
        return examples, pd.concat(splits).reindex(examples.index, fill_value="")


def all_cells(source: object, reading: Reading) -> pd.DataFrame:
    """A table's cells as the source has them, indexed by each row's number as text."""
    names = [*first_rows(source, reading)]
    table = read_table(source, reading.model_copy(update={"type": {}}), cells=names, skip=names)
    return pd.DataFrame(dict(table.cells)).set_axis(table.ids.astype(str))


def _texts(cells: pd.Series) -> pd.Series:
    return cells.astype(object).map(format_cell).astype(object)
