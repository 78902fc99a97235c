"""Augmentation that makes training images look like dev's, or that holds off overfitting."""

from typing import Any

import numpy as np

from rung.inputs.image.image_stats import image_statistics
from rung.nets.bins import evenly_spaced
from rung.settings import Recipe
from rung.task import Examples, Extras

_NOTICED = 0.1  # The least change in a median, as a share.
_LAPLACIAN_VARIANCE = 20  # That of unit noise, after the filter that measures sharpness.


class AugmentedImages:
    """The advice on augmentation of any input whose data holds ``decoded`` images."""

    def extras(self) -> Extras:
        return Extras(augmentation=self)

    def match_augmentation(
        self, examples: Examples, train: np.ndarray, dev: np.ndarray
    ) -> dict[str, Any]:
        """The augmentation that brings the image statistics of ``train`` to those of ``dev``.

        An image draws up to each amount, so these overshoot.
        """
        pixels, sizes = examples.inputs.decoded.pixels, examples.inputs.decoded.sizes
        before, after = (
            image_statistics(pixels, sizes, rows[evenly_spaced(len(rows), 2000)]).median()
            for rows in (train, dev)
        )
        before, side = before.clip(lower=1e-3), min(pixels.shape[2:])
        ratio, changes = after / before, {}
        for name in ("brightness", "contrast"):
            if abs(ratio[name] - 1) > _NOTICED:
                changes[name] = min(1.5 * abs(ratio[name] - 1), 0.9)
        expected = before["sharpness"] * min(ratio["contrast"], 1)
        if after["sharpness"] > (1 + _NOTICED) * expected:
            changes["noise"] = (
                2 * ((after["sharpness"] ** 2 - expected**2) / _LAPLACIAN_VARIANCE) ** 0.5
            )
        elif after["sharpness"] < (1 - _NOTICED) * expected:
            changes["blur"] = min((expected / max(after["sharpness"], 1e-3)) ** 0.5, side / 8)
        return {name: float(f"{amount:.2g}") for name, amount in changes.items()}

    def more_augmentation(self, recipe: Recipe) -> dict[str, Any]:
        """The changes that augment more than ``recipe`` does, up to a limit."""
        least = {"shift": 0.08, "scale": 0.1, "rotate": 8.0, "brightness": 0.15}
        most = {"shift": 0.3, "scale": 0.5, "rotate": 45.0, "brightness": 0.6}
        return {
            name: round(min(max(1.5 * getattr(recipe, name), amount), most[name]), 3)
            for name, amount in least.items()
        }
