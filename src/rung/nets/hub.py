"""Encoders that transformers knows.

transformers is given a config and tensors, never a name or a path, so it opens no file and runs
no code from a model's repository.
"""

import inspect
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, Self

from torch import Tensor

from rung.errors import RungError, listing, missing_extra

# Entries of a config that tell transformers to fetch or import something.
_LOADERS = ("auto_map", "quantization_config", "transformers_weights", "attn_implementation")
_WANTED = {
    "pixel_values": ("an image", "dinov2-small"),
    "input_ids": ("a text", "sentence-transformers/all-MiniLM-L6-v2"),
}


@dataclass(frozen=True, eq=False)
class Blueprint:
    """The class of transformers for a config, its settings and its other arguments."""

    kind: Any
    settings: Any
    options: dict[str, Any]

    @classmethod
    def of(cls, published: dict[str, Any], reads: str) -> Self:
        """``reads`` is the name that transformers gives to the input that is wanted."""
        name = published.get("model_type")
        try:
            from transformers import CONFIG_MAPPING, MODEL_MAPPING
        except ImportError as error:
            raise missing_extra(f"A model of type {name!r}", "hub") from error
        if name not in CONFIG_MAPPING or CONFIG_MAPPING[name] not in MODEL_MAPPING:
            raise RungError(
                f"transformers has no model of type {name!r}, and rung runs no code from a model's "
                "repository. Upgrade transformers, or choose another --model."
            )
        entries = {k: v for k, v in published.items() if k[:1] != "_" and k not in _LOADERS}
        kind = MODEL_MAPPING[CONFIG_MAPPING[name]]
        kind = kind[0] if isinstance(kind, tuple) else kind
        has_parts = any(isinstance(v, dict) and "model_type" in v for v in entries.values())
        if kind.main_input_name != reads or has_parts or entries.get("is_encoder_decoder"):
            noun, example = _WANTED[reads]
            raise RungError(
                f"A model of type {name!r} is not {noun} encoder. Choose another --model, "
                f"such as {example}."
            )
        has_pooler = "add_pooling_layer" in inspect.signature(kind.__init__).parameters
        settings = CONFIG_MAPPING[name].from_dict(entries)
        return cls(kind, settings, {"add_pooling_layer": False} if has_pooler else {})

    def built(self) -> Any:
        return self.kind(self.settings, **self.options).float()

    def renamed(self, weights: dict[str, Tensor]) -> dict[str, Tensor]:
        """Published weights under the names that the built model gives them."""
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
