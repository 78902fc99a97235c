import sys

import pytest

from rung.cli import main


@pytest.fixture
def call(capsys, monkeypatch):
    def calling(*words):
        monkeypatch.setattr(sys, "argv", ["rung", *map(str, words)])
        with pytest.raises(SystemExit) as ended:
            main()
        return ended.value.code, *capsys.readouterr()

    return calling
