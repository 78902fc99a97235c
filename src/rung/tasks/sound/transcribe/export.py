"""A transcriber's log probabilities as a graph, with CTC's search outside."""

import torch
from torch import Tensor, nn

from rung.core.graphs import ExportSpec, Graph, Processing, as_module
from rung.data.sound.spectrograms import Mel
from rung.data.text.tokens import Vocabulary
from rung.inputs.sound import exports
from rung.inputs.text.exports import decoding_steps

_MARGIN = (
    "Put `margin` columns of `silence` at each end. The clips of a batch must be of one length: "
    "the network hears any padding."
)
_SEARCH = (
    "Take the likeliest token of `log_probabilities` at each step, merge repeats, and then drop "
    "the blank, 0. That is rung's `beam_width=1`. Its own is CTC's prefix beam search, which keeps "
    "`beam_width` texts."
)


def _whole(network: nn.Module, levels: Tensor) -> Tensor:
    return network(levels, torch.full((levels.shape[0],), levels.shape[2], dtype=torch.long))[0]


def export_spec(
    network: nn.Module, mel: Mel, vocabulary: Vocabulary, margin: int, beam_width: int
) -> ExportSpec:
    """The ONNX export of a transcriber, with the steps of CTC decoding."""
    decoding = Processing((_MARGIN,), (_SEARCH,), {"margin": margin, "beam_width": beam_width})
    return ExportSpec(
        (Graph("model", network, (exports.levels(mel),), ("log_probabilities",), _whole),),
        lambda run: as_module(lambda levels, lengths: run(levels)),
        exports.mel_preprocessing(mel) + decoding + decoding_steps(vocabulary, "vocabulary"),
    )
