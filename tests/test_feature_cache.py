"""The feature cache: by content, bounded, private, and never in the way."""

import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch

from rung.inputs.feature_cache import cache_file, cached_features, content_keys

WIDTH = 256


@pytest.fixture(autouse=True)
def own_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("RUNG_CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.delenv("RUNG_CACHE_MB", raising=False)


def encoded(numbers):
    """Which of ``numbers`` had to be encoded. The features of n are all n."""
    numbers, done = np.array(numbers), []

    def encode(rows):
        for start in range(0, len(rows), 50):
            places = np.arange(start, min(start + 50, len(rows)))
            done.extend(numbers[rows[places]])
            yield places, numbers[rows[places], None] * np.ones(WIDTH)

    features = cached_features([str(n).encode() for n in numbers], WIDTH, encode)
    np.testing.assert_array_equal(features, numbers[:, None] * np.ones(WIDTH))
    return done


def test_each_content_is_encoded_once():
    assert encoded([3, 1, 3, 2]) == [3, 1, 2]
    assert encoded([2, 5, 1, 5]) == [5]
    assert encoded([1, 2]) == []


def test_a_key_follows_the_weights_the_way_and_the_example_but_not_its_place():
    layer, rows = torch.nn.Linear(2, 2), [np.array([1, 2]), np.array([1]), np.array([1, 2])]
    keys = content_keys(layer, "mean", [rows], 3)
    assert keys[0] == keys[2] != keys[1]
    assert content_keys(layer, "max", [rows], 1) != keys[:1]
    assert content_keys(layer, "mean", [[rows[0].reshape(2, 1)]], 1) != keys[:1]
    layer.bias.data[0] += 1e-6
    assert content_keys(layer, "mean", [rows], 1) != keys[:1]


def test_the_longest_unused_entries_make_room(monkeypatch):
    monkeypatch.setenv("RUNG_CACHE_MB", "0.5")
    for start in range(0, 1000, 100):
        encoded(range(start, start + 100))
        assert encoded(range(10)) == []
        assert cache_file().stat().st_size <= 500_000
    assert (encoded([50]), encoded([999])) == ([50], [])


def test_a_size_of_zero_writes_nothing(monkeypatch):
    monkeypatch.setenv("RUNG_CACHE_MB", "0")
    assert (encoded([1]), encoded([1]), cache_file().parent.exists()) == ([1], [1], False)


@pytest.mark.skipif(os.name != "posix", reason="File modes")
def test_only_its_owner_may_read_it():
    encoded([1])
    assert [path.stat().st_mode & 0o077 for path in (cache_file(), cache_file().parent)] == [0, 0]


def test_a_damaged_cache_is_replaced_and_an_unusable_one_is_passed_over(monkeypatch):
    encoded([1])
    cache_file().write_bytes(b"no database" * 1000)
    assert [encoded([1]) for _ in range(3)] == [[1], [1], []]
    monkeypatch.setenv("RUNG_CACHE_DIR", str(cache_file() / "below a file"))
    assert encoded([1]) == [1]


def test_runs_at_once_share_it():
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(encoded, [range(start, start + 300) for start in (0, 100, 200, 300)]))
    assert encoded(range(600)) == []


def test_a_writer_that_dies_leaves_only_whole_batches():
    encoded(range(50))
    dying = (
        "import os, sqlite3, sys; database = sqlite3.connect(sys.argv[1]);"
        "database.execute('PRAGMA cache_size = 1');"
        "database.execute('UPDATE features SET value = zeroblob(1024)'); os._exit(1)"
    )
    subprocess.run([sys.executable, "-c", dying, cache_file()], check=False)
    assert cache_file().with_name("features.db-journal").exists()
    assert encoded(range(60)) == list(range(50, 60))
