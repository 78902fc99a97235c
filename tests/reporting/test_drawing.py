"""Each chart is read as a person reads it, by its tick labels, and set against the document."""

import re
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from rung.reporting.drawing.scales import Scale
from rung.reporting.page import page
from tests.reporting.documents import changed, full
from tests.reporting.tree import parsed

DOCUMENT = full()
SUMMARY, ANALYSIS = DOCUMENT.summary, DOCUMENT.analysis
_UNITS = {"%": 0.01, "k": 1e3, "M": 1e6, "G": 1e9}


@pytest.fixture(scope="module")
def tree():
    return parsed(page(DOCUMENT))


def value_of(label):
    figure = label.replace("−", "-").replace(",", "")
    return float(figure.rstrip("%kMG")) * _UNITS.get(figure[-1], 1)


def reader(figure, axis, log=False):
    ticks = figure.all(f"text.tick.{axis}")
    places, values = [t.percent(axis) for t in ticks], [value_of(t.text) for t in ticks]
    line = np.poly1d(np.polyfit(places, np.log(values) if log else values, 1))
    return (lambda place: np.exp(line(place))) if log else line


def close(expected):
    return pytest.approx(np.array(expected), rel=2e-3, abs=1e-4)


class Chart:
    def __init__(self, figure, log=""):
        self.svg = figure.one("svg.plane")
        self.x, self.y = (reader(figure, axis, axis == log) for axis in "xy")

    def line(self, selector):
        pairs = re.findall(r"([-\d.]+),([-\d.]+)", self.svg.one(selector)["d"])
        return np.array([(self.x(float(x)), self.y(float(y))) for x, y in pairs])

    def dots(self, selector):
        dots = self.svg.one(selector).all("circle")
        return np.array([(self.x(d.percent("cx")), self.y(d.percent("cy"))) for d in dots])

    def whiskers(self, selector):
        lines = self.svg.all(selector)
        return np.array([[self.y(one.percent(end)) for end in ("y1", "y2")] for one in lines])


def across(read, line):
    return read(np.array([line.percent("x1"), line.percent("x2")]))


def test_the_ladder(tree):
    ladder = tree.one("#ladder")
    read, errors = reader(ladder, "x"), {one.rung: one.error for one in SUMMARY.ladder}
    for track, rung in zip(ladder.all(".rung"), SUMMARY.ladder, strict=True):
        assert read(track.one("circle").percent("cx")) == close(rung.error)
        if rung.examples:
            assert across(read, track.one(".interval")) == close([rung.low, rung.high])
    for track, gap in zip(ladder.all(".gap"), SUMMARY.gaps, strict=True):
        assert across(read, track.one(".bar")) == close(
            sorted([errors[gap.upper], errors[gap.lower]])
        )
    assert [gap.classes[-1] for gap in ladder.all(".gap")] == ["clear", "clear", "largest", "faint"]


def test_baselines_and_importance_run_from_the_best(tree):
    figure = tree.one("#baselines")
    places = np.array([dot.percent("cx") for dot in figure.all("circle")])
    assert reader(figure, "x")(places) == close([0.118, 0.09, 0.17])
    assert "linear model better by 2.8 points" in figure.text
    assert "majority worse by 5.2 points" in figure.text
    figure = tree.one("#importance")
    bars = np.array([across(reader(figure, "x"), bar) for bar in figure.all(".bar")])
    assert bars == close([[0, 0.08], [0, 0.02]])


def test_the_loss_curves_are_those_of_the_shipped_recipe(tree):
    chart = Chart(tree.figure("Loss curves"))
    assert chart.line("path.c0") == close([(1, 0.6), (2, 0.4), (3, 0.2)])
    assert chart.line("path.c1") == close([(1, 0.5), (2, 0.35), (3, 0.31)])


def test_the_forecast_stands_at_twice_the_examples(tree):
    chart = Chart(tree.figure("Learning curve"), log="x")
    assert chart.dots("g.c0") == close([(5_000, 0.16), (20_000, 0.125)])
    assert chart.line("path.c1") == close([(20_000, 0.118), (40_000, 0.1)])
    assert chart.whiskers(".whisker.c1") == close([(0.085, 0.115)])


def test_roc_pr_and_calibration(tree):
    (stored,) = ANALYSIS.views.tradeoffs
    roc, pr = Chart(tree.figure("ROC")), Chart(tree.figure("Precision"))
    assert close([stored.fpr, stored.recall]) == roc.line("path.c0").T
    assert close([stored.recall, stored.precision]) == pr.line("path.c0").T
    assert (roc.dots(".dot"), pr.dots(".dot")) == (close([(0.1, 0.6)]), close([(0.6, 0.55)]))
    chart = Chart(tree.figure("Calibration"))
    assert chart.dots("g.c0") == close([(0.1, 0.2), (0.9, 0.7)])
    assert chart.whiskers(".whisker") == close([(0.15, 0.25), (0.6, 0.8)])


def test_residuals(tree):
    assert Chart(tree.figure("Residuals")).dots(".speck") == close([(10, -3), (20, 1), (40, 5)])
    chart = Chart(tree.figure("Spread of the residuals"))
    bars = [(bar.percent("x"), bar.percent("y")) for bar in chart.svg.all(".column")]
    assert np.array([(chart.x(x), chart.y(y)) for x, y in bars]) == close([(-4, 0.6), (0, 0.3)])


def test_the_boundary_has_its_first_row_at_the_bottom(tree):
    chart = Chart(tree.figure("Decision boundary"))
    cells = np.full((2, 3), np.nan)
    for path in chart.svg.one(".regions").all("path"):
        for i, j, width in np.array(re.findall(r"M(\d+) (\d+)h(\d+)", path["d"]), int):
            cells[j, i : i + width] = int(path["class"].removeprefix("c"))
    assert cells[::-1] == close(ANALYSIS.boundary.values)
    assert chart.dots("g.c0") == close([(2, 2.5)])


def test_a_predicted_number_lies_in_the_band_that_the_key_gives():
    surface = replace(ANALYSIS.boundary, classes=(), values=((3.0, 3.0, 3.0), (3.0, 27.0, 48.0)))
    figure = parsed(page(changed(DOCUMENT, boundary=surface))).figure("Predicted value")
    keys = {key.one("circle").classes[-1]: key.text for key in figure.all("li")}
    bands = [keys[path.classes[-1]] for path in figure.one(".regions").all("path")]
    assert bands == ["under 10", "from 20", "from 40"]


def test_gradients_that_span_powers_of_ten_get_a_log_scale(tree):
    chart = Chart(tree.figure("Signals by depth"), log="y")
    assert np.log10(chart.line("path.c1")[:, 1]) == pytest.approx(-np.arange(7), abs=0.01)


@settings(derandomize=True, max_examples=300, deadline=None, database=None)
@given(st.lists(st.floats(), max_size=4), st.sampled_from([Scale.linear, Scale.logarithmic]))
def test_any_values_get_an_axis_with_true_and_distinct_labels(values, make):
    scale = make(values)
    labels = [label for _, label in scale.ticks]
    assert 2 <= len(set(labels)) == len(labels) <= 8
    for value, label in scale.ticks:
        assert scale(value_of(label)) == pytest.approx(scale(value), abs=0.01)
    assert all(-0.01 <= scale(v) <= 100.01 for v in values if scale.holds(v) and abs(v) > 1e-140)
    assert set(scale.spaced(16)) <= set(scale.ticks)
