"""A default augmentation is left out where it would change the labels, and only there."""

import numpy as np
import pytest
from PIL import Image, ImageDraw
from sklearn.kernel_ridge import KernelRidge

from rung.inputs import safe_augmentation
from rung.inputs.image.augmenting import may_flip
from rung.settings import Settings
from rung.task import Sources
from rung.tasks.segment import boxes_of_mask
from rung.training.jobs import TrainContext
from rung.workflows.train.preparation import prepare

COUNT = 120


def recipe_for(data, **settings):
    ready = prepare(Sources(data), Settings(split="random", **settings))
    return ready.task.model.plan(ready.examples, ready.split, None, TrainContext()).candidates[0]


def test_leaving_one_out_equals_fitting_again():
    rng = np.random.default_rng(0)
    scored, member = rng.normal(size=(30, 4)), np.eye(3, dtype=bool)[np.arange(30) % 3]
    fitted, right = scored + 0.3 * rng.normal(size=scored.shape), []
    for row in range(30):
        others = np.arange(30) != row
        ridge = KernelRidge(0.1, kernel="rbf", gamma=1 / 8).fit(fitted[others], member[others])
        right.append(ridge.predict(scored[[row]]).argmax() == row % 3)
    assert (safe_augmentation._margins(fitted, scored, [member]) > 0).any(axis=1).tolist() == right


def arrows(ways):
    """Triangles anywhere in the image, which point in each of ``ways`` by turns."""
    rng, images = np.random.default_rng(0), []
    for row in range(COUNT):
        image = Image.fromarray(rng.integers(0, 40, (64, 64), np.uint8))
        circle = *rng.uniform(22, 42, 2), rng.uniform(12, 18)
        ImageDraw.Draw(image).regular_polygon(circle, 3, ways[row % len(ways)], fill=220)
        images.append(np.asarray(image))
    return np.stack(images), np.arange(COUNT) % len(ways)


@pytest.mark.parametrize(
    ("ways", "flip"), [((90, 270), 0), ((0, 90, 180, 270), 0), ((0, 180), 0.5)]
)
def test_arrows_are_mirrored_only_if_they_point_up_and_down(ways, flip):
    recipe = recipe_for(arrows(ways), pretrained=False)
    assert (recipe.flip, recipe.contrast) == (flip, 0.2)


@pytest.mark.parametrize(("step", "speed"), [(1.06, 0), (2.0, 0.15)])
def test_the_speed_of_tones_varies_only_if_they_lie_far_apart(step, speed):
    rng, times, labels = np.random.default_rng(0), np.arange(2400) / 8000, np.arange(COUNT) % 3
    waves = [
        np.sin(2 * np.pi * 700 * step**n * times) + 0.05 * rng.normal(size=2400) for n in labels
    ]
    assert recipe_for(([(0.3 * wave, 8000) for wave in waves], labels)).speed == speed


@pytest.mark.parametrize("sided", [True, False])
def test_masks_of_a_left_and_a_right_part_are_not_mirrored(sided):
    rng, masks = np.random.default_rng(1), np.zeros((40, 32, 32), np.uint8)
    for mask in masks:
        mask[rng.integers(4, 9) : 24, 2 : rng.integers(9, 13)] = 1
        mask[rng.integers(4, 9) : 24, -rng.integers(9, 13) : -2] = 2
        if not sided and rng.random() < 0.5:
            mask[:] = mask[:, ::-1].copy()
    pixels = 100 * (np.minimum(masks, 1) if sided else masks) + rng.integers(0, 30, masks.shape)
    boxes = [boxes_of_mask(mask, 3) for mask in masks]
    assert may_flip(pixels.astype(np.uint8)[:, None], np.arange(40), boxes.__getitem__) != sided
