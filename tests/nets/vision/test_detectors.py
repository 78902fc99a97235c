import numpy as np
import pytest
import torch
from pycocotools import mask as coco

from rung.nets.vision import boxes
from rung.nets.vision.detectors import OverFeat, WindowNet, Yolo, pool_regions
from rung.nets.vision.landmarks import Landmarks
from rung.nets.vision.trunks import STAGED, Trunk, truncated_backbone, unet_encoder
from rung.nets.vision.unet import UNet
from rung.settings import Recipe

RECIPE = Recipe(norm="batch", channels=(4, 8, 8), hidden=(16, 8))


def random_boxes(count, seed=0):
    starts, sizes = torch.rand(2, count, 2, generator=torch.Generator().manual_seed(seed))
    return torch.cat([30 * starts, 30 * starts + 5 + 20 * sizes], 1)


def coco_iou(a):
    sized = torch.cat([a[:, :2], a[:, 2:] - a[:, :2]], 1).double().numpy()
    return coco.iou(sized, sized, [0] * len(a))


def test_iou_agrees_with_pycocotools():
    a = random_boxes(20)
    np.testing.assert_allclose(boxes.iou(a[:, None], a), coco_iou(a), atol=1e-6)


def test_generalised_iou_by_hand():
    a, b = (
        torch.tensor([[0.0, 0, 2, 2], [0, 0, 1, 1]]),
        torch.tensor([[1.0, 1, 3, 3], [3, 0, 4, 1]]),
    )
    assert boxes.generalised_iou(a, b).tolist() == pytest.approx([1 / 7 - 2 / 9, -0.5])


@pytest.mark.parametrize("seed", range(4))
def test_suppression_keeps_a_box_just_if_no_better_kept_one_of_its_class_covers_it(seed):
    a, rng = random_boxes(80, seed), np.random.default_rng(seed)
    scores, classes, overlap = rng.random(80), rng.integers(0, 3, 80), coco_iou(a)
    kept = boxes.nms(a, torch.tensor(scores), torch.tensor(classes), 0.3, 80).tolist()
    assert 3 < len(kept) < 80 and list(scores[kept]) == sorted(scores[kept], reverse=True)
    for box in range(80):
        rivals = [k for k in kept if classes[k] == classes[box] and scores[k] > scores[box]]
        assert (box in kept) == all(overlap[box, k] <= 0.3 for k in rivals)


def test_anchors_find_the_shapes_even_a_rare_small_one():
    shapes = np.array([[8, 8], [30, 60], [120, 70]])
    sizes = shapes.repeat([12, 300, 40], axis=0) * np.random.default_rng(0).uniform(
        0.9, 1.1, (352, 2)
    )
    np.testing.assert_allclose(boxes.kmeans_anchors(sizes, 3), shapes, rtol=0.05)
    np.testing.assert_allclose(boxes.kmeans_anchors(np.full((9, 2), 5.0), 4), [[5, 5]])


def test_the_window_net_on_an_image_equals_sliding_it():
    torch.manual_seed(0)
    net, side, step = WindowNet(6, RECIPE), WindowNet.SIDE, WindowNet.STEP
    image = torch.randn(1, 3, side + 3 * step, side + 4 * step)
    net(image)
    whole = net.eval()(image)
    assert whole.shape == (1, 6, 4, 5) and whole.std() > 1e-3
    for row, column in np.ndindex(4, 5):
        window = image[..., step * row :, step * column :][..., :side, :side]
        torch.testing.assert_close(net(window)[0, :, 0, 0], whole[0, :, row, column])


def test_pooling_a_ramp_gives_the_centres_of_the_bins():
    y, x = torch.meshgrid(4 * (torch.arange(10) + 0.5), 4 * (torch.arange(15) + 0.5), indexing="ij")
    pooled = pool_regions(torch.stack([x, y])[None], torch.tensor([[[10.0, 6, 40, 18]]]), 4, 3)
    torch.testing.assert_close(pooled[0, 0, 0], torch.tensor([[15.0, 25, 35]] * 3))
    torch.testing.assert_close(pooled[0, 0, 1].T, torch.tensor([[8.0, 12, 16]] * 3))


def test_anchors_tile_the_image():
    trunk, images = Trunk(unet_encoder(RECIPE, True), RECIPE), torch.rand(2, 1, 24, 40)
    for net in (Yolo(trunk, [(6, 9), (12, 12)], 8, 3, RECIPE), OverFeat([(24, 24)], 3, RECIPE)):
        guesses = net(images)
        centres = {(x, y) for x, y in boxes.box_centres(guesses.anchors).tolist()}
        assert centres == {(x, y) for x in range(4, 40, 8) for y in range(4, 24, 8)}
        assert guesses.classes.shape == (2, len(guesses.anchors), 3)


@pytest.mark.parametrize("name", ["plain", *(n for n in STAGED if n not in ("resnet34", "vgg16"))])
def test_a_u_net_takes_any_size_on_any_backbone(name):
    body = unet_encoder(RECIPE, False) if name == "plain" else truncated_backbone(name, 16)
    net = UNet(Trunk(body, RECIPE), 3, RECIPE).eval()
    assert net(torch.rand(1, 3, 37, 50)).shape == (1, 3, 37, 50)
    assert any(isinstance(layer, torch.nn.ConvTranspose2d) for layer in net.modules())


def test_points_start_in_the_middle():
    net = Landmarks(Trunk(unet_encoder(RECIPE, True), RECIPE), 5, 0, RECIPE)
    points = net(torch.rand(2, 3, 24, 40)).points
    torch.testing.assert_close(points, torch.tensor([20.0, 12]).expand(2, 5, 2), atol=1, rtol=0)
