"""From a user's table, in any usual format, to typed columns.

A source becomes a ``Sheet`` of named columns that is read in chunks (``sources``, ``delimited``,
``layout``, ``body``). Each column is gathered as numbers or as distinct cells (``gathering``), and
typed once all of it has been seen (``kinds``, ``numbers``, ``dates``). A large table is gathered in
a cache (``passes``) or, for prediction, read a part at a time (``parts``).
"""

from rung.data.reading.cells import is_missing, level_key
from rung.data.reading.read import read_table
from rung.data.reading.sources import is_table

__all__ = ["is_missing", "is_table", "level_key", "read_table"]
