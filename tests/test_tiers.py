from pathlib import Path

import pytest

from tests.conftest import SLOW


@pytest.mark.parametrize("name", SLOW)
def test_a_slow_test_exists(name):
    file, _, test = name.partition("::")
    source = (Path(__file__).parents[1] / file).read_text(encoding="utf-8")
    assert f"def {test or 'test_'}" in source
