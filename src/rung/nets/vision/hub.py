"""Any vision encoder that transformers knows, behind the interface of rung's own."""

import inspect
from typing import Any

import torch
from torch import Tensor

from rung.core.errors import RungError
from rung.nets.hub import Blueprint, HubModule
from rung.nets.vision.encoder import Encoder, nearest_multiple, pooled_maps, pooled_tokens


class HubEncoder(Encoder, HubModule):
    """An image encoder of transformers.

    Tokens are pooled as in rung's ViT, or just averaged where there is no class token. Feature maps
    are pooled as in rung's ResNets.
    """

    def __init__(self, config: dict[str, Any]) -> None:
        super().__init__(config, 0)
        self.build(Blueprint.of(config["transformers"], "pixel_values"))
        settings = self.blueprint.settings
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
        self.body.load_state_dict(self.blueprint.rename_weights(weights))


def hub_config(published: dict[str, Any]) -> dict[str, Any]:
    """The config of this module for a transformers ``config.json``: for a model of both images
    and text, such as CLIP, its image half."""
    vision = published.get("vision_config")
    if isinstance(vision, dict):
        published = {"model_type": f"{published.get('model_type')}_vision_model"} | vision
    if "mask_ratio" in published:  # a masked autoencoder would hide most of each image
        published = published | {"mask_ratio": 0.0}
    config = {"kind": "transformers", "transformers": published}
    if (channels := published.get("num_channels", 3)) not in (1, 3):
        raise RungError(
            f"The model takes images of {channels} channels, and rung reads grey and colour ones. "
            "Choose another --model."
        )
    return config | {"colours": "grey"} if channels == 1 else config
