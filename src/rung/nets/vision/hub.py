"""Any vision encoder that transformers knows, behind the interface of rung's own.

transformers is given a config and tensors, never a name or a path, so it opens no file and runs
no code from a model's repository.
"""

import inspect
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor

from rung.errors import RungError, listing, missing_extra
from rung.nets.vision.encoder import Encoder, nearest_multiple, pooled_maps, pooled_tokens

# Entries of a config that tell transformers to fetch or import something.
_LOADERS = ("auto_map", "quantization_config", "transformers_weights", "attn_implementation")


class HubEncoder(Encoder):
    """Tokens are pooled as in rung's ViT, or just averaged where there is no class token. Feature
    maps are pooled as in rung's ResNets."""

    def __init__(self, config: dict[str, Any]) -> None:
        super().__init__(config, 0)
        kind, settings, options = _model_class(config["transformers"])
        self.body = kind(settings, **options).float()
        self.has_class_token = any(
            name.endswith(("cls_token", "class_embedding"))
            for name, _ in self.body.named_parameters()
        )
        accepted = inspect.signature(self.body.forward).parameters
        self.options = {key: True for key in ("interpolate_pos_encoding",) if key in accepted}
        patch = getattr(settings, "patch_size", None)
        has_stages = hasattr(settings, "depths") or not isinstance(patch, int)
        self.step: int = 32 if has_stages else settings.patch_size
        self.only_size: int | None = None
        self._probe(getattr(settings, "image_size", None))

    @torch.no_grad()
    def _probe(self, native: Any) -> None:
        """Learn the width, and whether sides other than the ``native`` one work, by trying."""
        self.eval()
        try:
            features = self(torch.zeros(1, 3, 3 * self.step, 3 * self.step))
        except (ValueError, RuntimeError):
            if not isinstance(native, int):
                raise
            self.only_size = native
            features = self(torch.zeros(1, 3, native, native))
        self.width = features.shape[1]
        self.train()

    def features(self, pixels: Tensor) -> Tensor:
        output = self.body(pixel_values=pixels, output_hidden_states=True, **self.options)
        last = output.last_hidden_state
        if last.ndim == 4:
            return pooled_maps([output.hidden_states[-2], last])
        if self.has_class_token:
            return pooled_tokens(last, 1 + getattr(self.body.config, "num_register_tokens", 0))
        return last.float().mean(1)

    def fit_size(self, size: int) -> int:
        return self.only_size or nearest_multiple(size, self.step)

    def load(self, weights: dict[str, Tensor]) -> None:
        kind, settings, options = _model_class(self.config["transformers"])
        with _quiet():
            body, report = kind.from_pretrained(
                None, config=settings, state_dict=weights, output_loading_info=True, **options
            )
        if missing := sorted(key for key in report["missing_keys"] if "pooler" not in key):
            raise RuntimeError(f"They lack {listing(missing)}")
        self.body.load_state_dict(body.state_dict())


def hub_config(published: dict[str, Any]) -> dict[str, Any]:
    """The config of this module for a transformers ``config.json``: for a model of both images
    and text, such as CLIP, its image half."""
    vision = published.get("vision_config")
    if isinstance(vision, dict):
        published = {"model_type": f"{published.get('model_type')}_vision_model"} | vision
    if "mask_ratio" in published:  # a masked autoencoder would hide most of each image
        published = published | {"mask_ratio": 0.0}
    return {"kind": "transformers", "transformers": published}


def _model_class(published: dict[str, Any]) -> tuple[Any, Any, dict[str, Any]]:
    """The class of transformers for a config, its settings and its other arguments."""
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
    entries = {k: v for k, v in published.items() if not k.startswith("_") and k not in _LOADERS}
    kind = MODEL_MAPPING[CONFIG_MAPPING[name]]
    kind = kind[0] if isinstance(kind, tuple) else kind
    has_parts = any(isinstance(v, dict) and "model_type" in v for v in entries.values())
    if kind.main_input_name != "pixel_values" or has_parts or entries.get("is_encoder_decoder"):
        raise RungError(
            f"A model of type {name!r} is not an image encoder. Choose another --model, "
            "such as dinov2-small."
        )
    has_pooler = "add_pooling_layer" in inspect.signature(kind.__init__).parameters
    settings = CONFIG_MAPPING[name].from_dict(entries)
    return kind, settings, {"add_pooling_layer": False} if has_pooler else {}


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
