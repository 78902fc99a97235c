"""A Parquet file's rows in batches, however large its row groups are.

A row group is stored column by column. Its rows can only be had by decoding all the columns side
by side, for which Arrow keeps a page and a dictionary of each: some megabytes a column. So a large
and wide row group is decoded a few columns at a time into a cache, and its rows come from there.
"""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from rung.data.cache import Cache, copy_to_memory

BUFFER = 1 << 16  # Without a buffer, Arrow loads each column of a row group whole.
COLUMNS_AT_ONCE, LARGE_GROUP = 48, 100_000_000


def batches(
    file: Any, fields: Sequence[str], rows: int, cache: Cache | None
) -> Iterator[list[pa.Array]]:
    """The columns ``fields`` of a ``ParquetFile``, at most ``rows`` rows at a time."""
    groups = range(file.metadata.num_row_groups)

    def decoded(names: Sequence[str], chosen: Iterable[int]) -> Iterator[pa.RecordBatch]:
        return file.iter_batches(rows, list(chosen), list(names), use_threads=False)

    sizes = (file.metadata.row_group(group).total_byte_size for group in groups)
    if cache is None or len(fields) <= COLUMNS_AT_ONCE or max(sizes, default=0) <= LARGE_GROUP:
        yield from ([batch.column(name) for name in fields] for batch in decoded(fields, groups))
        return
    bands = [fields[at : at + COLUMNS_AT_ONCE] for at in range(0, len(fields), COLUMNS_AT_ONCE)]
    for group in groups:
        store = cache.fresh()
        stored = [
            [store.held(_serialise(batch)) for batch in decoded(band, [group])] for band in bands
        ]
        for pieces in _side_by_side([map(_deserialise, packed) for packed in stored]):
            yield [
                piece.column(name)
                for piece, band in zip(pieces, bands, strict=True)
                for name in band
            ]
        del stored


def _serialise(batch: pa.RecordBatch) -> np.ndarray:
    sink = pa.BufferOutputStream()
    with pa.ipc.new_stream(sink, batch.schema) as writer:
        writer.write_batch(batch)
    return np.frombuffer(sink.getvalue(), np.uint8)


def _deserialise(stored: np.ndarray) -> pa.RecordBatch:
    return pa.ipc.open_stream(pa.py_buffer(copy_to_memory(stored))).read_next_batch()


def _side_by_side(bands: Sequence[Iterator[pa.RecordBatch]]) -> Iterator[list[pa.RecordBatch]]:
    """The same rows of each band. Arrow may cut a batch short where a dictionary changes."""
    heads: list[Any] = [next(band, None) for band in bands]
    while heads[0] is not None:
        rows = min(map(len, heads))
        yield [head[:rows] for head in heads]
        heads = [
            head[rows:] if len(head) > rows else next(band, None)
            for head, band in zip(heads, bands, strict=True)
        ]
