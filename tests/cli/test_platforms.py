"""What differs between machines: encodings, shells, memory and a read-only disk."""

import errno
import io
import os
import shlex
import sys

import numpy as np
import pytest
import torch
from numba.core import caching

import rung
from rung import cli
from rung.core.errors import shell_quote
from rung.engine.compiled import entry_point
from tests.made import QUICK, sales


def no_pages():
    raise OSError(errno.ENOMEM, os.strerror(errno.ENOMEM))


@pytest.mark.parametrize(
    "allocate",
    [lambda: np.empty(2**60, np.uint8), lambda: torch.empty(2**60, dtype=torch.uint8), no_pages],
)
def test_a_failed_allocation_is_status_2_with_advice(allocate, monkeypatch, capsys):
    monkeypatch.setattr(cli, "app", lambda prog_name: allocate())
    with pytest.raises(SystemExit, match="2"):
        cli.main()
    assert "batch_size" in capsys.readouterr().err


def test_redirected_output_keeps_labels_that_the_code_page_lacks(monkeypatch):
    frame = sales()
    frame["sold"] = frame["sold"].map({"Yes": "\u597d\u8bc4", "No": "\u5dee\u8bc4"})
    frame.to_csv("sales.csv", index=False)
    run = rung.train("sales.csv", "sold", **QUICK)
    pipe = io.TextIOWrapper(io.BytesIO(), encoding="cp1252")
    monkeypatch.setattr(sys, "stdout", pipe)
    monkeypatch.setattr(sys, "argv", ["rung", "predict", str(run.path), "sales.csv"])
    with pytest.raises(SystemExit, match="0"):
        cli.main()
    assert "\u597d\u8bc4" in pipe.buffer.getvalue().decode("utf-8")


WORDS = {
    r"runs\calls-2": r"runs\calls-2",
    "recall>=0.9": '"recall>=0.9"',
    "hidden=[64,64]": '"hidden=[64,64]"',
    "owner's age=number": '"owner\'s age=number"',
    "C:\\my runs\\": '"C:\\my runs\\\\"',
    'size 5"': '"size 5"""',
}


@pytest.mark.parametrize("word", WORDS)
def test_a_suggested_word_is_quoted_for_the_shell_at_hand(word, monkeypatch):
    monkeypatch.setattr(sys, "platform", "linux")
    assert shlex.split(shell_quote(word)) == shlex.split(shell_quote(word, always=True)) == [word]
    monkeypatch.setattr(sys, "platform", "win32")
    assert shell_quote(word) == WORDS[word]


def test_a_kernel_compiles_where_no_folder_is_writable(monkeypatch):
    def read_only(self):
        raise OSError(errno.EROFS, os.strerror(errno.EROFS))

    def twice(number):
        return 2 * number

    monkeypatch.setattr(caching._CacheLocator, "ensure_cache_path", read_only)
    assert entry_point(twice)(21) == 42
