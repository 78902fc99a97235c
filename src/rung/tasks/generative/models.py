"""VAE, RBM and DBN: which settings each takes, and its hyperparameters for data of a given size."""

from typing import Any

from rung.core.errors import RungError, unknown
from rung.models import budgets
from rung.nets.generative.dbn import Dbn
from rung.nets.generative.model import Generative
from rung.nets.generative.rbm import Rbm
from rung.nets.generative.units import BernoulliUnits, Units
from rung.nets.generative.vae import Vae
from rung.settings import Recipe, Settings
from rung.settings.generative import DBN, MODELS, RBM, VAE
from rung.settings.recipe import Augmentation, GibbsSampling, ImageNetworks, Latents
from rung.settings.vision import Resizing
from rung.task import settings_checks

_OF_TARGETS = ("smooth_l1_beta", "label_smoothing", "mixup", "adversarial", "positive")
_UNUSED = (*_OF_TARGETS, "class_weight", "weight", "input_noise", "weight_noise", "work", "folds")
_OF_OTHER_NETS = (
    *settings_checks.COLUMNS,
    *settings_checks.TRANSFER,
    *ImageNetworks.model_fields.keys() - {"image_size"},
)
OF_IMAGES = (*Augmentation.model_fields, *Resizing.model_fields, "image_size")
_OF_LAYERS = ("activation", "activation_parameter", "norm", "norm_position", "norm_groups")


def model_of(settings: Settings) -> str:
    """The name of the chosen model, which is the VAE by default."""
    return settings.model or VAE


def unused_settings(model: str) -> set[str]:
    """The settings of a recipe that have no effect on ``model``."""
    of_other_models = (
        GibbsSampling.model_fields
        if model == VAE
        else (*Latents.model_fields, *_OF_LAYERS, "dropout")
    )
    return {*of_other_models, *_UNUSED, *_OF_OTHER_NETS, "loss"}


def check(settings: Settings, images: bool) -> None:
    """Refuse the settings that the chosen model cannot use."""
    if (model := model_of(settings)) not in MODELS:
        raise unknown("generative model", model, MODELS)
    what, given = f"the model {model}", settings.given()
    settings_checks.refuse(settings, sorted(unused_settings(model)), what)
    of_the_other = ("ranges",) if images else ("binarize", *OF_IMAGES)
    settings_checks.refuse(settings, of_the_other, "images" if images else "a table")
    if "persistent" in given and model == VAE:
        raise RungError(f"The setting persistent has no effect on {what}. Leave it out.")
    if not settings.persistent:
        settings_checks.refuse(settings, ["chains"], "chains that start at each batch")
    if (settings.ensemble or 1) > 1:
        raise RungError("The features of several models cannot be averaged. Leave out ensemble.")
    if settings.target[1:]:
        raise RungError("A generative model predicts no target. One --target may colour its map.")
    if "hidden" in given:
        _check_depth(model, settings.hidden)


def _check_depth(model: str, hidden: tuple[int, ...]) -> None:
    if model == RBM and len(hidden) != 1:
        raise RungError("An rbm has one hidden layer, as in hidden=256. To stack them: --model dbn")
    if model == DBN and len(hidden) < 2:
        raise RungError("A dbn has two hidden layers or more. For one, use --model rbm.")


def network(units: Units, recipe: Recipe) -> Generative:
    """Build the recipe's model over the visible ``units``."""
    if recipe.model == VAE:
        return Vae(units, recipe)
    _check_depth(str(recipe.model), recipe.hidden)
    if recipe.model == RBM:
        return Rbm(units, recipe.hidden[0], recipe.init)
    return Dbn(units, recipe.hidden, recipe.init)


def values(model: str, units: Units, rows: int) -> dict[str, Any]:
    """The default hyperparameters, but for the epochs."""
    wide = isinstance(units, BernoulliUnits)
    common = {"model": model, "batch_size": budgets.batch_size(rows, 128), "precision": "float32"}
    if model == VAE:
        shape: dict[str, Any] = {
            "hidden": (512, 256) if wide else (128, 128),
            "activation": "swish",
        }
        shape |= {"latent": 32 if wide else min(units.sites, 8), "init": "lecun"}
        return common | shape | {"learning_rate": 2e-3, "weight_decay": 0.05, "beta2": 0.99}
    hidden = (256 if wide else 128,) * (2 if model == DBN else 1)
    # With momentum, the weights swing around the chains, which always lag behind them.
    descent = {"learning_rate": 1e-2, "momentum": 0.0, "weight_decay": 0.01, "beta2": 0.99}
    return common | descent | {"hidden": hidden, "init": "small"}
