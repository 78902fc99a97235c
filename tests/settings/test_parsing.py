from pathlib import Path

import pytest

from rung.core.errors import RungError
from rung.settings import Settings
from rung.settings.parsing import (
    assignments,
    merge_settings,
    read_config,
    split_pairs,
    validate_settings,
)
from rung.settings.reference import page


def test_values_are_toml_or_else_text():
    pairs = ["hidden=[64, 64]", "learning-rate=1e-3", "optimizer=sgd", "refit=True", "separator=="]
    expected = {"hidden": [64, 64], "learning_rate": 0.001, "optimizer": "sgd", "refit": True}
    assert assignments(pairs) == expected | {"separator": "="}
    assert split_pairs(["a=b=number"], "--type") == {"a=b": "number"}


@pytest.mark.parametrize(("text", "seconds"), [("90s", 90), ("1.5m", 90), ("2h", 7200), (7, 7)])
def test_budgets(text, seconds):
    assert validate_settings({"budget": text}).budget == seconds


@pytest.mark.parametrize(
    ("values", "words"),
    [
        ({"lerning_rate": 1}, "Did you mean 'learning_rate'"),
        ({"dropout": 1.5}, "dropout cannot be 1.5"),
        ({"budget": "soon"}, "90s"),
        ({"optimizer": "adagrad"}, "'adamw'"),
        ({"learning_rate": float("nan")}, "finite"),
    ],
)
def test_refusals(values, words):
    with pytest.raises(RungError, match=words):
        validate_settings(values)


def test_toml_as_windows_saves_it(tmp_path):
    (tmp_path / "a.toml").write_bytes('\ufefftarget = "größe"\r\nepochs = 3\r\n'.encode())
    assert read_config(tmp_path / "a.toml") == {"target": "größe", "epochs": 3}
    (tmp_path / "b.toml").write_text("epochs: 3")
    with pytest.raises(RungError, match="line 1"):
        read_config(tmp_path / "b.toml")


def test_the_reference_page_is_current_and_complete():
    written = (Path(__file__).parents[2] / "docs/settings.md").read_text(encoding="utf-8")
    assert written.strip() == page()
    assert all(f"| `{name}`" in written for name in Settings.model_fields)


def test_flags_add_to_a_files_lists_and_a_budget_replaces_its_work():
    file = validate_settings({"drop": "a", "type": {"x": "id"}, "work": 2, "seed": 1, "trials": 3})
    flags = validate_settings({"drop": "b", "type": {"y": "date"}, "budget": 5, "seed": 0})
    both = {"drop": ["a", "b"], "type": {"x": "id", "y": "date"}}
    assert merge_settings(file, flags).given() == both | {"budget": 5, "seed": 0, "trials": 3}
