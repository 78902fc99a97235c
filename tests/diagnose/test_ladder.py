"""Planted gaps are found and named, and noise is not."""

import re
from dataclasses import replace

import numpy as np
import pytest

from rung.diagnose.ladder import Measured, climb
from rung.errors import RungError
from rung.metrics import find_metric
from rung.records import Head, Rung

pytestmark = pytest.mark.filterwarnings("error")

HEADS = [Head("y", "binary", (0, 1))]
RUNGS = ("train", "train-dev", "dev", "test")


def erring(name, error, count=5000):
    labels = np.arange(count) % 2
    wrong = np.arange(count) < round(error * count)
    return Measured(name, labels[:, None].astype(float), np.eye(2)[labels ^ wrong])


def ladder_of(measured, human=None, metric="accuracy", heads=HEADS, cross_validated=False):
    metric = find_metric(metric, heads)
    return climb(metric, measured, human_error=human, seed=0, cross_validated=cross_validated)


def verdicts(ladder):
    return [(finding.kind, finding.severity) for finding in ladder.findings]


@pytest.mark.parametrize(
    ("errors", "gap", "verdict", "step"),
    [
        ((0.15, 0.15, 0.15, 0.15), "avoidable bias", ("bias", "problem"), "--set 'hidden"),
        ((0.04, 0.15, 0.15, 0.15), "variance", ("variance", "warning"), "--set dropout"),
        ((0.04, 0.04, 0.15, 0.15), "data mismatch", ("mismatch", "problem"), "--weight"),
        ((0.04, 0.04, 0.04, 0.15), "dev overfit", ("dev-overfit", "problem"), "--dev"),
    ],
)
def test_a_planted_gap_is_the_only_finding(errors, gap, verdict, step):
    ladder = ladder_of(list(map(erring, RUNGS, errors))[::-1], human=0.04)
    assert [rung.rung for rung in ladder.rungs] == ["human", *RUNGS]
    assert ladder.rungs[0] == Rung("human", 0.04, 0.04, 0.04, 0)
    assert [rung.error for rung in ladder.rungs[1:]] == pytest.approx(errors)
    assert [each.name for each in ladder.gaps if each.low > 0] == [gap]
    assert verdicts(ladder) == [verdict]
    assert all(part in ladder.advice for part in (gap, step, "15.0%", "4.0%"))


def test_advice_follows_the_largest_gap_and_findings_their_severity():
    ladder = ladder_of(list(map(erring, RUNGS, (0.08, 0.3, 0.3))), human=0.01)
    assert verdicts(ladder) == [("bias", "problem"), ("variance", "warning")]
    assert "variance" in ladder.advice


def test_a_gap_to_dev_alone_is_never_a_problem():
    ladder = ladder_of([erring("train", 0), erring("dev", 0.4)])
    assert verdicts(ladder) == [("variance", "warning")]
    assert "--human-error" in ladder.advice


def test_a_model_may_beat_the_human_level():
    ladder = ladder_of([erring("train", 0), erring("dev", 0.04)], human=0.05)
    assert ladder.gaps[0].high < 0
    assert verdicts(ladder) == [("variance", "note")]


def test_a_certain_but_tiny_gap_is_no_finding():
    ladder = ladder_of([erring("train", 0.2, 100_000), erring("dev", 0.207, 100_000)], human=0.2)
    assert ladder.gaps[1].low > 0
    assert ladder.findings == ()
    assert ladder.advice == "No gap is large enough to matter."


def test_the_examples_that_advice_asks_for_do_settle_an_unclear_gap():
    unclear = ladder_of([erring("train", 0.1), erring("dev", 0.13, 100)])
    assert verdicts(unclear) == [("small-dev", "warning")]
    needed = re.search(r"cannot tell .* about ([\d,]+) examples in dev", unclear.advice)[1]
    settled = ladder_of([erring("train", 0.1), erring("dev", 0.13, int(needed.replace(",", "")))])
    assert [finding.kind for finding in settled.findings] == ["variance"]


@pytest.mark.parametrize("count", [50, 500])
def test_healthy_runs_seldom_have_a_problem(count):
    rng = np.random.default_rng(0)
    ladders = [
        ladder_of([erring(name, rng.binomial(count, 0.1) / count, count) for name in RUNGS], 0.1)
        for _ in range(200)
    ]
    alarms = [any(each.severity == "problem" for each in ladder.findings) for ladder in ladders]
    assert np.mean(alarms) <= 0.03


def test_cross_validation_pairs_train_with_dev():
    measured = [erring("train", 0.2, 600), erring("dev", 0.23, 600)]
    apart, paired = (ladder_of(measured, cross_validated=flag).gaps[0] for flag in (False, True))
    assert apart.value == pytest.approx(paired.value)
    assert apart.low < 0 < paired.low


@pytest.mark.parametrize(("groups", "warned"), [(29, True), (30, False)])
def test_few_groups_bring_a_warning(groups, warned):
    dev = replace(erring("dev", 0.1), groups=np.arange(5000) % groups)
    findings = ladder_of([erring("train", 0.1), dev]).findings
    assert any("29 in dev" in finding.message for finding in findings) == warned
    assert len(findings) == warned


def test_empty_and_undefined_rungs_are_left_out():
    one_class = erring("train-dev", 0, 1)
    measured = [erring("train", 0.1), one_class, erring("dev", 0.1), erring("test", 0, 0)]
    assert [rung.rung for rung in ladder_of(measured, metric="auc").rungs] == ["train", "dev"]
    assert "--metric" in ladder_of([one_class], metric="auc").advice


def test_errors_in_numbers_keep_their_units():
    truth = np.random.default_rng(0).normal(size=(500, 1))
    measured = [Measured("train", truth, truth + 20_000), Measured("dev", truth, truth - 50_000)]
    ladder = ladder_of(measured, human=19_000, metric="rmse", heads=[Head("y", "regression")])
    assert [gap.value for gap in ladder.gaps] == pytest.approx([1000, 30_000])
    assert "50,000 on dev against 20,000 on train" in ladder.advice


def test_a_human_error_given_as_a_percentage_is_refused():
    with pytest.raises(RungError, match=r"For 4%, give 0\.04"):
        ladder_of([erring("train", 0.1)], human=4)
