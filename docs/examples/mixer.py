"""The task ``mixer``: classes or numbers from images, by an MLP-Mixer.

Tolstikhin et al., 2021, "MLP-Mixer: An all-MLP Architecture for Vision".
"""

from dataclasses import replace

from torch import Tensor, nn

from rung.data.splits import Split
from rung.inputs.image.input import ImageInput
from rung.models import budgets
from rung.models.planner import Planner, Schedule, Shape
from rung.models.supervised import Supervised
from rung.settings import Recipe, Settings
from rung.settings.recipe import Augmentation
from rung.task import Examples, Plan, Raw, Sources, settings_checks
from rung.tasks import image
from rung.training.jobs import TrainContext

GRID = 4
"""An image is cut into so many patches each way."""
DEFAULTS = {"model": "mixer", "batch_size": 32, "learning_rate": 0.005, "weight_decay": 0.05}


def _mlp(width: int, hidden: int) -> nn.Module:
    layers = nn.Linear(width, hidden), nn.GELU(), nn.Linear(hidden, width)
    return nn.Sequential(nn.LayerNorm(width), *layers)


class MixerNet(nn.Module):
    """A block for each width in ``hidden``, which mixes the patches and then their channels."""

    def __init__(self, channels: int, size: int, outputs: int, hidden: Shape) -> None:
        super().__init__()
        side, width = max(size // GRID, 1), max(hidden, default=32)
        self.patches = nn.Conv2d(channels, width, side, stride=side)
        self.across = nn.ModuleList(_mlp((size // side) ** 2, wide) for wide in hidden)
        self.within = nn.ModuleList(_mlp(width, wide) for wide in hidden)
        self.head = nn.Linear(width, outputs)

    def forward(self, images: Tensor) -> Tensor:
        state = self.patches(images - 0.5).flatten(2)  # [n, width, patches]
        for across, within in zip(self.across, self.within, strict=True):
            state = state + across(state)
            state = state + within(state.mT).mT
        return self.head(state.mean(2))


class Mixer(Supervised[ImageInput]):
    """The family of Mixers: its sizes and hyperparameters, and its network."""

    def plan(
        self, examples: Examples, split: Split, seconds: float | None, train_context: TrainContext
    ) -> Plan:
        def recipe(shape: Shape, epochs: float) -> Recipe:
            return budgets.recipe_of(DEFAULTS | {"hidden": shape}, self.settings.fixed())

        schedule = Schedule(recipe, shapes=((32, 32), (64, 64, 64)), enough=20, max_epochs=20)
        return Planner(self, examples, split, seconds, train_context).plan(schedule)

    def network(self, recipe: Recipe) -> nn.Module:
        form = self.input.form
        return MixerNet(form.channels, form.size, self.target.outputs, recipe.hidden)


def read_pixels(sources: Sources, settings: Settings) -> Raw:
    """Read as the task ``image`` does, but never for a pretrained encoder."""
    return image.read_images(sources, settings.changed(model=None, pretrained=False))


TASK = replace(
    image.TASK,
    name="mixer",
    read=read_pixels,
    models=(Mixer,),
    settings={*settings_checks.SUPERVISED, *Augmentation.model_fields, "image_size"},
)
