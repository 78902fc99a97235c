"""A dense network's or a forest's raw outputs, by the compiled forward pass."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import torch

from rung.engine.compiled import CORES, kernels
from rung.engine.data import check_array
from rung.engine.trees.prediction import ForestPredictor
from rung.engine.workspace import Workspace
from rung.nets.dense import DenseNet
from rung.nets.forest import Forest

ROWS_A_THREAD = 16384
ROWS_IN_TORCH = 4096


def predict(
    network: DenseNet | Forest, numbers: np.ndarray, codes: np.ndarray | None = None
) -> np.ndarray:
    """The raw outputs ``[n, outputs]``, in eval mode.

    A network with normalisation runs in torch instead.
    """
    count, layout = len(numbers), network.layout
    numbers = check_array("numbers", numbers, np.float32, count, layout.numbers)
    if codes is None:
        codes = np.full((count, len(layout.levels)), -1)
    codes = check_array("codes", codes, np.int32, count, len(layout.levels))
    outputs = np.empty((count, network.outputs), np.float32)
    if isinstance(network, DenseNet) and network.recipe.norm != "none":
        with torch.inference_mode():
            for start in range(0, count, ROWS_IN_TORCH):
                rows = slice(start, start + ROWS_IN_TORCH)
                outputs[rows] = network.eval()(
                    torch.tensor(numbers[rows]), torch.tensor(codes[rows])
                )
        return outputs

    def fill(start: int, stop: int) -> None:
        if isinstance(network, Forest):
            outputs[start:stop] = ForestPredictor(network)(numbers[start:stop], codes[start:stop])
            return
        space = Workspace(network, numbers, codes)
        examples = np.arange(start, stop, dtype=np.int64)
        kernels().evaluate(space.net, space.layers, space.heads, examples, outputs[start:stop])

    if count < 2 * ROWS_A_THREAD:
        fill(0, count)
        return outputs
    threads = min(CORES, count // ROWS_A_THREAD)
    cuts = [count * part // threads for part in range(threads + 1)]
    with ThreadPoolExecutor(threads) as pool:
        list(pool.map(fill, cuts, cuts[1:]))
    return outputs
