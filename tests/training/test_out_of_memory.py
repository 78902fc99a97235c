import logging

import pytest
import torch
from torch import nn

from rung.core.errors import RungError
from rung.training.jobs import TrainContext
from tests.training.toy import Toy, assert_same_weights, dense, recipe


def holding(most):
    """A dense network for which memory runs out on a batch of over `most` examples."""

    def check(module, inputs):
        if len(inputs[0]) > most:
            raise torch.OutOfMemoryError("CUDA out of memory.")

    def build():
        (network := dense()).register_forward_pre_hook(check)
        return network

    return build


def test_the_batch_is_halved_until_it_fits_and_trains_as_the_whole_would(caplog):
    whole, cut = Toy(recipe(accumulate=2), rows=135), Toy(recipe(accumulate=2), holding(9), 135)
    with caplog.at_level(logging.INFO, "rung"):
        expected, found = whole.run().history, cut.run().history
    assert_same_weights(cut.network, whole.network, 1e-5)
    assert [one.train_loss for one in found] == pytest.approx([one.train_loss for one in expected])
    assert [one.dev_loss for one in found] == pytest.approx([one.dev_loss for one in expected])
    assert "in 2 parts" in caplog.text and "in 4 parts" in caplog.text
    assert "in 8 parts" not in caplog.text


def test_a_resumed_job_keeps_its_parts_where_there_is_room_again(tmp_path):
    def with_dropout(build):
        return Toy(recipe(), lambda: nn.Sequential(nn.Dropout(0.3), build()))

    unbroken, resumed = with_dropout(holding(16)), with_dropout(dense)
    unbroken.run()
    assert with_dropout(holding(16)).stop_after(9, tmp_path).status == "interrupted"
    resumed.run(TrainContext(checkpoints=tmp_path))
    assert_same_weights(resumed.network, unbroken.network)


def test_where_nothing_fits_the_message_says_what_to_change():
    with pytest.raises(RungError, match=r"too little free memory.*--device cpu"):
        Toy(recipe(), holding(1)).run()
