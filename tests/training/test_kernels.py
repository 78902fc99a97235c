"""The switches are PyTorch's own state, so they can be tested without a GPU."""

import pytest
import torch
from torch.backends import cuda, cudnn

from rung.training.kernels import float32_kernels, training_kernels


def switches():
    precisions = [one.fp32_precision for one in (cuda.matmul, cudnn.conv, cudnn.rnn)]
    older = cuda.matmul.allow_tf32, cudnn.allow_tf32
    return precisions, older, cuda.cudnn_sdp_enabled(), torch.get_deterministic_debug_mode()


@pytest.mark.parametrize("precision", ["high", "highest"])
def test_prediction_turns_tensorfloat_off_by_both_of_pytorchs_interfaces_and_back(precision):
    torch.set_float32_matmul_precision(precision)
    before = switches()
    try:
        with float32_kernels("cuda"):
            assert switches() == (["ieee"] * 3, (False, False), False, 0)
        assert switches() == before
    finally:
        torch.set_float32_matmul_precision("highest")


def test_training_is_deterministic_within_its_block_alone():
    before = switches()
    with training_kernels("cuda:0", deterministic=True):
        assert torch.are_deterministic_algorithms_enabled() and not cuda.cudnn_sdp_enabled()
    with training_kernels("cpu", deterministic=True):
        assert switches() == before
