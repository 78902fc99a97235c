import errno
import os
from types import SimpleNamespace

import numpy as np
import psutil
import pyarrow as pa
import pytest

from rung import RungError
from rung.data import cache, memory
from rung.data.cache import Cache, copy_to_memory, is_cached, put, release, take
from rung.settings.large import Large
from rung.settings.parsing import validate_settings


@pytest.mark.parametrize("by_file", [True, False])
def test_a_cached_array_acts_like_one_in_memory(by_file, monkeypatch, tmp_path):
    monkeypatch.setattr(cache, "_BY_FILE", by_file and cache._BY_FILE)
    monkeypatch.setattr(cache, "_PIECE", 1 << 16)
    rng, store = np.random.default_rng(0), Cache("t", str(tmp_path))
    plain = rng.normal(size=(50_000, 7)).astype(np.float32)
    before, held = store.held(np.arange(3, dtype=np.uint8)), store.held(plain)
    assert is_cached(held[5:, 2]) and not is_cached(plain) and not list(tmp_path.iterdir())
    held[17], plain[17] = 1, 1
    put(held[100:200], plain[:100])
    plain[100:200] = plain[:100]
    release()
    for count in (0, 1, 20, 80_000):
        rows = rng.integers(len(plain), size=count)
        assert np.array_equal(take(held, rows), plain[rows])
    assert np.array_equal(copy_to_memory(held[10:300]), plain[10:300])
    assert np.array_equal(copy_to_memory(held[:, 3]), plain[:, 3])
    assert np.array_equal(held, plain) and before.tolist() == [0, 1, 2]


@pytest.mark.parametrize("cells", [["a", None, "größe", ""], [""], []])
def test_cached_text_is_the_same_text(cells):
    array = pa.array(["skipped", *cells], pa.large_string())[1:]
    assert Cache("t").held_cells(array).to_pylist() == cells


def test_thousands_of_columns_take_few_files():
    store, before = Cache("t"), len(cache._SLABS)
    held = [store.held(np.full(1001, n)) for n in range(3000)]
    assert len(cache._SLABS) - before < 40
    assert all((one == n).all() for n, one in enumerate(held))
    del store, held
    assert len(cache._SLABS) <= before


def test_space_is_claimed_by_writing_where_it_cannot_be_reserved(monkeypatch):
    def unsupported(*arguments):
        raise OSError(errno.EOPNOTSUPP, "Operation not supported")

    monkeypatch.setattr(os, "posix_fallocate", unsupported, raising=False)
    assert Cache("t").held(np.arange(200_000)).sum() == 200_000 * 199_999 // 2


def test_a_temporary_folder_in_memory_is_avoided_or_named(monkeypatch, tmp_path, caplog):
    mounts = [SimpleNamespace(mountpoint=m, fstype=k) for m, k in (("/", "ext4"), ("/x", "tmpfs"))]
    monkeypatch.setattr(psutil, "disk_partitions", lambda all: mounts)
    monkeypatch.setattr(cache.tempfile, "tempdir", "/x/tmp")
    monkeypatch.setattr(cache, "_ON_DISK", str(tmp_path))
    monkeypatch.delenv("TMPDIR", raising=False)
    assert cache.cache_folder() == str(tmp_path)
    monkeypatch.setenv("TMPDIR", "/x/tmp")
    assert cache.cache_folder() == "/x/tmp" and "is in memory" in caplog.text


@pytest.mark.parametrize(
    ("groups", "files"),
    [
        ("0::/\n", {"memory.max": "5000"}),
        ("0::/a/b\n", {"a/b/memory.max": "max", "a/memory.max": "5000", "c/memory.max": "1"}),
        ("0::/a\n", {"a/memory.max": "9000", "a/memory.high": "5000"}),
        ("4:memory:/docker/1f\n1:cpu:/\n", {"memory/memory.limit_in_bytes": "5000"}),
        ("4:cpu,memory:/job\n", {"memory/job/memory.limit_in_bytes": "5000"}),
    ],
)
def test_the_limits_of_control_groups_count(groups, files, monkeypatch, tmp_path):
    for name, text in (files | {"own": groups}).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    monkeypatch.setattr(memory, "OWN_GROUPS", tmp_path / "own")
    monkeypatch.setattr(memory, "GROUPS", tmp_path)
    assert memory.memory_limit() == memory.Capacity.of(Large()).memory == 5000


def test_memory_is_stated_with_a_unit():
    sizes = {"2GiB": 2 << 30, "500 mb": 500_000_000, "1.5G": 1_500_000_000}
    assert {one: memory.Capacity.of(Large(memory=one)).memory for one in sizes} == sizes
    for wrong in (2, "2", "much", "0GB"):
        with pytest.raises(RungError, match="such as 500MB"):
            validate_settings({"memory": wrong})
