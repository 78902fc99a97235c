from dataclasses import replace

import pytest
import torch
from torch import nn

import rung
from rung.core.graphs import BATCH, Axis, Graph, GraphInput
from rung.exporting import sessions, tracing


@pytest.fixture(scope="module")
def graph():
    inputs = GraphInput("x", (BATCH, Axis("length", most=9), 2)), GraphInput("nothing", (BATCH, 0))
    return Graph("model", nn.Linear(2, 1), inputs, ("y",), lambda net, x, _: net(x).mean(1))


@pytest.fixture(scope="module")
def exported(graph):
    return tracing.trace_to_onnx(graph)


def test_axes_are_named_and_an_input_without_columns_is_left_out(exported):
    content, checked = exported
    assert [*map(str, checked.inputs)] == ["x: float32 [batch, length, 2]"]
    assert [*map(str, checked.outputs)] == ["y: float32 [batch, 1]"]
    assert checked.limits == {"length": 9}
    assert b".py" not in content


def test_a_formula_has_no_idle_brackets():
    assert sessions._tidy("(((frames - 1)//4)) + 1") == "(frames - 1) // 4 + 1"


@pytest.mark.parametrize(
    "wrong",
    [
        lambda net, x, _: net(x).sum(1) / Axis("length").traced,
        lambda net, x, _: net(x).mean(1)[: BATCH.traced],
        lambda net, x, _: net(x).mean(1) * torch.nan,
    ],
    ids=["length", "batch", "nan"],
)
def test_the_check_catches_what_holds_only_at_the_traced_size(graph, exported, wrong):
    with pytest.raises(rung.RungError, match=r"'y' of model.onnx on inputs .* differs"):
        tracing.check_against_pytorch(replace(graph, call=wrong), exported[0])


def test_a_module_that_branches_on_values_is_refused_and_chance_is_left_alone(graph):
    branching = replace(graph, call=lambda net, x, _: net(x) if x.sum() > 0 else -net(x))
    before = torch.get_rng_state()
    with pytest.raises(rung.RungError, match=r"cannot turn the network into model.onnx.*branch"):
        tracing.trace_to_onnx(branching)
    assert torch.equal(torch.get_rng_state(), before)
