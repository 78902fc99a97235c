import numpy as np
import pytest
import torch
from PIL import Image
from pycocotools import mask as coco
from pycocotools.coco import COCO
from sklearn.metrics import jaccard_score

import rung
from rung.data.images.warp import draw_warp
from rung.models.image.scenes import SceneBatch
from rung.settings import Recipe
from rung.tasks.segment import SegmentationLoss
from tests import made_scenes as made

VALUES = np.array([10, 20, 30], np.uint8)


def spell(mask):
    return np.where(np.arange(made.WIDTH) < 2, np.uint8(99), VALUES[mask])


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    data = made.masks(tmp_path_factory.mktemp("segment"), made.scenes(), spell)
    settings = {"channels": [8, 16], "epochs": 15, "learning_rate": 0.01, "ignore": 99}
    return rung.train(data, out=data / "run", class_names=["wall", *made.NAMES], **settings)


def test_masks_come_back_in_the_users_values_and_score_as_evaluate_says(run, tmp_path):
    new = list(made.scenes(5, seed=3))
    made.masks(tmp_path, new, spell)
    table = run.predict(tmp_path, out="found")
    found = np.stack([Image.open(f"found/{number:03}.png") for number in range(5)])
    true = np.stack([spell(made.mask_of(boxes)) for _, boxes in new])
    expected = jaccard_score(true[true != 99], found[true != 99], average="macro")
    assert (
        run.evaluate(tmp_path).scores["miou"].value == pytest.approx(expected) and expected > 0.85
    )
    for region in table["masks"][0]:
        value = VALUES[["wall", *made.NAMES].index(region["label"])]
        np.testing.assert_array_equal(coco.decode(dict(region)), found[0] == value)
    with pytest.raises(rung.RungError, match="rung did not make it"):
        run.predict(tmp_path / "images", out=tmp_path / "masks")


def test_coco_results_load_with_the_area_of_each_mask(run, tmp_path):
    made.masks(tmp_path, made.scenes(3, seed=3), spell)
    for name in ("masks.json", "results.json"):
        run.predict(tmp_path, out=name)
    known = COCO("masks.json")
    results = known.loadRes("results.json").anns.values()
    for key in ("area", "image_id", "category_id", "bbox"):
        expected = [annotation[key] for annotation in known.anns.values()]
        np.testing.assert_array_equal([result[key] for result in results], expected)


def test_a_mask_has_its_images_size_whatever_that_is(run, tmp_path):
    pixels, boxes = next(made.scenes(seed=4))
    run.predict(made.picture(tmp_path / "tall.png", pixels.repeat(7, 0).repeat(3, 1)), out="found")
    found, true = np.asarray(Image.open("found/tall.png")), VALUES[made.mask_of(boxes)]
    assert found.shape == (224, 144) and np.mean(found == true.repeat(7, 0).repeat(3, 1)) > 0.9


def test_a_broken_mask_is_named_and_left_out(run, tmp_path):
    made.text(made.masks(tmp_path, made.scenes(4), spell) / "masks/002.png", "no image")
    found = run.evaluate(tmp_path)
    assert found.examples == 3 and any("002.png" in one.message for one in found.findings)


def test_void_pixels_have_no_gradient():
    logits = torch.randn(2, 3, 4, 4, requires_grad=True)
    masks = torch.tensor([0, 1, 2, 255], dtype=torch.uint8).expand(2, 4, 4)
    losses = SegmentationLoss(torch.nn.Identity(), Recipe())(SceneBatch((logits,), masks))
    sum(losses.values()).backward()
    assert not logits.grad[..., 3].any() and logits.grad[..., :3].all()
    expected = torch.nn.functional.cross_entropy(logits, masks.long(), ignore_index=255)
    torch.testing.assert_close(losses["pixels"], expected)


def test_a_coarse_map_is_warped_as_its_image_is():
    ramp = (torch.arange(48.0) + 2 * torch.arange(32.0)[:, None]).expand(4, 1, 32, 48) / 112
    warp = draw_warp(
        4, Recipe(flip=0.5, shift=0.1, scale=0.1, rotate=10), torch.Generator().manual_seed(1)
    )
    pool = torch.nn.AvgPool2d(4)
    inner = (..., slice(3, -3), slice(3, -3))
    torch.testing.assert_close(
        warp.maps(pool(ramp), (32, 48))[inner], pool(warp.images(ramp))[inner]
    )


def test_masks_of_stray_colours_are_refused_for_that(tmp_path):
    rng = np.random.default_rng(0)
    made.masks(
        tmp_path, made.scenes(30), lambda m: rng.integers(255, size=(*m.shape, 3), dtype="u1")
    )
    with pytest.raises(rung.RungError, match="PNG"):
        rung.check(tmp_path, task="segment")
