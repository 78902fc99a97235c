"""Pretrained models from Hugging Face's transformers.

transformers is given a config and tensors, never a name or a path, so it opens no file and runs
no code from a model's repository.
"""

import inspect
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, Self

import torch
from torch import Tensor, nn

from rung.core.errors import RungError, listing
from rung.nets.onednn import with_onednn

# Entries of a config that tell transformers to fetch or import something.
_LOADERS = ("auto_map", "quantization_config", "transformers_weights", "attn_implementation")
_WANTED = {
    "pixel_values": ("an image", "dinov2-small"),
    "input_ids": ("a text", "sentence-transformers/all-MiniLM-L6-v2"),
    "input_values": ("a sound", "openai/whisper-tiny"),
    "input_features": ("a sound", "openai/whisper-tiny"),
}


def parse_config(published: dict[str, Any]) -> Any:
    """transformers' config for the content of a ``config.json``, less all that would load code."""
    from transformers import CONFIG_MAPPING

    if (name := published.get("model_type")) not in CONFIG_MAPPING:
        raise RungError(
            f"transformers has no model of type {name!r}, and rung runs no code from a model's "
            "repository. Upgrade transformers, or choose another --model."
        )
    entries = {k: v for k, v in published.items() if k[:1] != "_" and k not in _LOADERS}
    return CONFIG_MAPPING[name].from_dict(entries)


@dataclass(frozen=True, eq=False)
class Blueprint:
    """The class of transformers for a config, its settings and its other arguments."""

    kind: Any
    settings: Any
    options: dict[str, Any]

    @classmethod
    def of(cls, published: dict[str, Any], reads: str, mapping: str | None = None) -> Self:
        """Find the class for a published config, or refuse a model of another kind.

        ``reads`` is the name that transformers gives to the input that is wanted. The model is a
        bare encoder, unless ``mapping`` names one of transformers' tables of models with a head,
        such as ``MODEL_FOR_CTC_MAPPING``.
        """
        import transformers

        settings, name = parse_config(published), published["model_type"]
        kind = getattr(transformers, mapping or "MODEL_MAPPING").get(type(settings), None)
        kind = kind[0] if isinstance(kind, tuple) else kind
        has_parts = any(isinstance(v, dict) and "model_type" in v for v in published.values())
        is_encoder = not (has_parts or published.get("is_encoder_decoder"))
        if mapping and (kind is None or kind.main_input_name != reads):
            raise RungError(
                f"A model of type {name!r} cannot do this task. Choose another --model."
            )
        if not (mapping or (kind and kind.main_input_name == reads and is_encoder)):
            noun, example = _WANTED[reads]
            raise RungError(
                f"A model of type {name!r} is not {noun} encoder. Choose another --model, "
                f"such as {example}."
            )
        has_pooler = "add_pooling_layer" in inspect.signature(kind.__init__).parameters
        return cls(kind, settings, {"add_pooling_layer": False} if has_pooler else {})

    def build(self) -> Any:
        """Build the model in float32, with fresh weights."""
        return with_onednn(self.kind(self.settings, **self.options).float())

    def rename_weights(self, weights: dict[str, Tensor]) -> dict[str, Tensor]:
        """Give published weights the names that the built model has for them."""
        with _quiet():
            body, report = self.kind.from_pretrained(
                None,
                config=self.settings,
                state_dict=weights,
                output_loading_info=True,
                **self.options,
            )
        if missing := sorted(key for key in report["missing_keys"] if "pooler" not in key):
            raise RuntimeError(f"They lack {listing(missing)}")
        return dict(body.state_dict())


class HubModule(nn.Module):
    """A module around a model of transformers, ``body``, that also loads published names.

    transformers renames its models' parameters between releases. Only the names of the published
    checkpoints stay loadable, so a run stores those: see ``storable_state``.
    """

    body: Any
    blueprint: Blueprint

    def build(self, blueprint: Blueprint) -> None:
        self.blueprint, self.body = blueprint, blueprint.build()
        self.register_load_state_dict_pre_hook(_rename_on_load)

    def load_published(self, weights: dict[str, Tensor], name: str) -> None:
        """Load the published ``weights`` of the model ``name`` into the body."""
        try:
            self.body.load_state_dict(self.blueprint.rename_weights(weights))
        except RuntimeError as error:
            raise RungError(f"The weights of {name} do not fit its config: {error}.") from error


def _rename_on_load(module: HubModule, state: dict[str, Tensor], prefix: str, *_: Any) -> None:
    prefix = f"{prefix}body."
    stored = below(state, prefix)
    if stored.keys() <= module.body.state_dict().keys():
        return
    with torch.random.fork_rng(devices=[]):
        _replace_below(state, prefix, module.blueprint.rename_weights(stored))


def storable_state(module: nn.Module) -> dict[str, Tensor]:
    """The module's tensors, with those of transformers' models under their published names."""
    state = {name: value for name, value in module.state_dict().items() if torch.is_tensor(value)}
    for name, inner in module.named_modules():
        if isinstance(inner, HubModule):
            prefix = f"{name}.body.".lstrip(".")
            _replace_below(state, prefix, _as_published(inner.body, below(state, prefix)))
    return state


def _as_published(body: Any, state: dict[str, Tensor]) -> dict[str, Tensor]:
    """What ``save_pretrained`` would write. Before version 5, that is the model's own names."""
    from transformers import modeling_utils

    revert = getattr(modeling_utils, "revert_weight_conversion", None)
    return state if revert is None else dict(revert(body, state))


def below(tensors: Mapping[str, Tensor], prefix: str) -> dict[str, Tensor]:
    """The tensors whose names start with ``prefix``, without it."""
    return {k.removeprefix(prefix): value for k, value in tensors.items() if k.startswith(prefix)}


def _replace_below(state: dict[str, Tensor], prefix: str, tensors: Mapping[str, Tensor]) -> None:
    for name in below(state, prefix):
        del state[prefix + name]
    state.update({prefix + name: value for name, value in tensors.items()})


@contextmanager
def _quiet() -> Iterator[None]:
    """Keep transformers from printing a progress bar and a table of the head's unused weights."""
    from transformers.utils import logging

    level, bars = logging.get_verbosity(), logging.is_progress_bar_enabled()
    logging.set_verbosity_error()
    logging.disable_progress_bar()
    try:
        yield
    finally:
        logging.set_verbosity(level)
        if bars:
            logging.enable_progress_bar()
