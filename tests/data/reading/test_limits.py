import json

import openpyxl
import pytest

from rung import RungError
from rung.data.reading.sources import MAX_DEPTH


@pytest.mark.parametrize("stray", ["Z1048576", "XFD1048576", "XFD400", "XFD53"])
def test_a_stray_cell_far_out_in_a_workbook_leaves_the_table_small(read, plain, tmp_path, stray):
    book = openpyxl.Workbook()
    for row in [("a", "y"), *((n / 2, "ab"[n % 2]) for n in range(50))]:
        book.active.append(row)
    book.active[stray] = "x"
    book.save(tmp_path / "far.xlsx")
    a, y, last = plain(read(tmp_path / "far.xlsx")).values()
    assert a == [*(n / 2 for n in range(50)), None] and y[:2] == ["a", "b"]
    assert last == [None] * 50 + ["x"]


def test_the_cells_read_of_sparse_keys_grow_with_the_file(read):
    rows = [{"a": n / 3, f"k{n % 3000}": n} | ({"some": n} if n % 20 else {}) for n in range(6000)]
    table = read("\n".join(map(json.dumps, rows)), "t.jsonl", settings={"type": {"k7": "number"}})
    assert set(table.columns) == {"a", "some", "k7"}
    (note,) = table.notes
    assert note.kind == "information-loss" and "2,999 keys" in note.message


@pytest.mark.parametrize("brackets", [("[", "]"), ('{"a":', "}")])
def test_nesting_has_a_stated_limit(read, brackets):
    def nested(depth):
        return '{"n":1}\n{"n":' + brackets[0] * depth + "1" + brackets[1] * depth + "}\n"

    assert read(nested(MAX_DEPTH - 1), "t.jsonl").rows == 2
    for depth in (MAX_DEPTH, 900, 200_000):
        with pytest.raises(RungError, match=f"2 of .* more than {MAX_DEPTH} deep"):
            read(nested(depth), "t.jsonl")
