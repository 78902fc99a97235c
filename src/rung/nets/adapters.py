"""Low-rank adapters (LoRA; Hu et al., 2022), from peft.

They exist only while a network trains. Merged, it is an ordinary model to store, run and export.
"""

import warnings

from torch import nn

from rung.nets.hub import HubModule


def add_adapters(network: HubModule, rank: int) -> None:
    """Freeze the network, and give each dense layer but the output one a trainable adapter."""
    from peft import LoraConfig, inject_adapter_in_model

    config = LoraConfig(r=rank, lora_alpha=2 * rank, target_modules="all-linear")
    with warnings.catch_warnings():
        # peft notices by itself that GPT-2 stores its matrices transposed, and says so.
        warnings.filterwarnings("ignore", "fan_in_fan_out")
        inject_adapter_in_model(config, network.body)


def merge_adapters(network: HubModule) -> None:
    """Add each adapter's product to its layer's weights, and remove the adapter."""
    if vars(network.body).pop("peft_config", None) is None:
        return
    from peft.tuners.lora import LoraLayer

    for name, layer in list(network.body.named_modules()):
        if isinstance(layer, LoraLayer):
            layer.merge()
            base: nn.Module = layer.get_base_layer()
            network.body.set_submodule(name, base)
