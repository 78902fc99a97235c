"""Settings that the tasks on whole images have no use for."""

from collections.abc import Sequence

from rung.core.errors import RungError
from rung.nets.vision.trunks import PLAIN
from rung.settings import Settings
from rung.settings.recipe import Augmentation
from rung.task import settings_checks
from rung.tasks.vision.backbone import SceneBackbone

_TAKEN = ("image_size", "channels", "pooling", "pretrained", "frozen", *Augmentation.model_fields)
_UNUSED = ("weight", "time", "class_weight", "positive", "folds", "drop", "type", "work")
_REGULARISERS = ("mixup", "input_noise", "weight_noise", "adversarial", "finetune_epochs")
_OF_CNNS = ("kernel", "stride", "padding", "head_pooling", "compound", "test_flips")


def check_settings(settings: Settings, what: str, allowed: Sequence[str]) -> None:
    """Refuse the settings that a task on whole images cannot use. ``allowed`` are its own."""
    settings_checks.refuse(settings, (*_UNUSED, *_REGULARISERS, *_OF_CNNS), what)
    settings_checks.refuse_others(
        settings, f"for {what}", (*_TAKEN, *settings_checks.SCENES, *allowed)
    )
    if settings.loss != "auto":
        raise RungError(f"The loss for {what} is its own, so it cannot be {settings.loss}.")
    if (settings.ensemble or 1) > 1:
        raise RungError(f"The answers of {what} cannot be averaged. Leave out ensemble.")
    if not settings.channels:
        raise RungError("A backbone needs a stage, such as --set channels=[16, 32, 64].")


def check_start(start: SceneBackbone, settings: Settings) -> None:
    """Refuse the settings that have no effect on the chosen backbone."""
    if start.backbone != PLAIN and not start.guide:
        settings_checks.refuse(settings, ("channels", "pooling"), f"the backbone {start.backbone}")
    if not (start.body or start.guide):
        settings_checks.refuse(settings, ("frozen",), "a backbone that starts from scratch")
