"""Every public name is in public.txt, and every name there still exists."""

import re
from pathlib import Path

import pytest

import rung
from tests import public


def test_the_public_names_are_those_that_are_listed(tmp_path):
    listed = {k: v for k, v in public.promised().items() if not k.startswith(public.OF_A_TASK)}
    public.assert_kept(listed, public.standing(tmp_path))


def test_a_lost_name_and_a_new_one_are_each_named():
    with pytest.raises(AssertionError, match=r"back:\s+rung: fit"):
        public.assert_kept({"rung": ["train", "fit"]}, {"rung": ["train"]})
    with pytest.raises(AssertionError, match=r"public.txt:\s+rung: fit"):
        public.assert_kept({"rung": ["train"]}, {"rung": ["train", "fit"]})


def test_the_reference_names_all_that_rung_offers():
    page = (Path(__file__).parents[1] / "docs" / "python.md").read_text(encoding="utf-8")
    methods = {f"run.{name}" for name in public.members(rung.Run)}
    named = set(re.findall(r"\b(?:rung|run)\.\w+", page))
    assert {f"rung.{name}" for name in rung.__all__} | methods <= named
    assert re.fullmatch(r"\d+\.\d+.*", rung.__version__)
