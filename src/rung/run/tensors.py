"""Networks' weights to and from safetensors."""

from collections.abc import Mapping

import torch
from safetensors.torch import save
from torch import Tensor, nn

from rung.core.errors import RungError
from rung.settings import Recipe
from rung.task import FittedTask
from rung.training.weights import storable


def pack_tensors(
    parts: Mapping[str, Mapping[str, Tensor]], header: dict[str, str] | None = None
) -> bytes:
    """Several state dicts as one safetensors file, with keys of the form ``part/name``."""
    return save(storable(parts), header)


def rebuild_network(task: FittedTask, recipe: Recipe, weights: Mapping[str, Tensor]) -> nn.Module:
    """The recipe's network with these weights. The caller's random state is left alone."""
    with torch.random.fork_rng(devices=[]):
        network = task.model.network(recipe)
    try:
        network.load_state_dict(weights)
    except RuntimeError as error:
        cause = " ".join(str(error).split()[:60])
        raise RungError(f"The stored weights do not fit the network. {cause}") from error
    return network.eval()
