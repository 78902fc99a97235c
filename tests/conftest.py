import logging
import os
from contextlib import contextmanager
from pathlib import Path

import pytest

pytest.register_assert_rewrite("tests.serving.calling", "tests.serving.contract")
pytest.register_assert_rewrite("tests.training.capturing")

if "RUNG_DATA" in os.environ:
    os.environ["RUNG_DATA"] = str(Path(os.environ["RUNG_DATA"]).resolve())


@pytest.fixture(autouse=True)
def own_working_folder(tmp_path_factory, monkeypatch):
    monkeypatch.chdir(tmp_path_factory.mktemp("working"))


@pytest.fixture
def on_progress():
    """Call `action(label, done, total)` at each move of a progress bar."""

    @contextmanager
    def watching(action):
        class Watcher(logging.Handler):
            def emit(self, record):
                if hasattr(record, "bar"):
                    action(*record.bar)

        logger, watcher = logging.getLogger("rung"), Watcher()
        logger.addHandler(watcher)
        logger.setLevel(logging.DEBUG)
        try:
            yield
        finally:
            logger.removeHandler(watcher)
            logger.setLevel(logging.NOTSET)

    return watching
