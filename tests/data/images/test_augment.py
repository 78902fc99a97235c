import pytest
import torch
from scipy import ndimage

from rung.data.images.augment import augment, draw_warp, gaussian_blur
from rung.settings import Recipe
from rung.settings.recipe import Augmentation

COUNT, SIZE = 200, (40, 64)
EVERYTHING = dict.fromkeys(Augmentation.model_fields, 0.2) | {"rotate": 30}
WARPS = [
    {"flip": 0.5, "flip_vertical": 0.5, "shift": 0.1},
    {"rotate": 90},
    {"scale": 0.3, "stretch": 0.4},
    {"crop": 0.4, "flip": 0.5},
    EVERYTHING | {"shift": 0.05},
]


def seeded(seed=0):
    return torch.Generator().manual_seed(seed)


def noise(*shape):
    return torch.randint(256, shape, dtype=torch.uint8, generator=seeded(1))


def warp_of(fields):
    return draw_warp(COUNT, Recipe(**fields), seeded())


def block(left, top, right, bottom):
    images = torch.zeros(COUNT, 1, *SIZE)
    images[..., top:bottom, left:right] = 1
    return images


def moments(images):
    """The area, centre [n, 2] and covariance [n, 2, 2] of each image's light."""
    y, x = torch.meshgrid(*(torch.arange(n) + 0.5 for n in SIZE), indexing="ij")
    places, weights = torch.stack([x, y], -1).view(-1, 2), images.flatten(1)
    area = weights.sum(1)
    weights = weights / area[:, None]
    away = places - (centre := weights @ places)[:, None]
    return area, centre, (away * weights[..., None]).mT @ away


def changed(images, **fields):
    return augment(images, Recipe(**fields), seeded())


def spans(values, low, high):
    """The values fill the range, and stay inside it."""
    slack = 0.06 * (high - low)
    return abs(values.min() - low) < slack and abs(values.max() - high) < slack


def test_nothing_asked_costs_nothing():
    generator, images = seeded(), noise(3, 3, 5, 7)
    floats = augment(images, Recipe(), generator)
    assert torch.equal(floats, images / 255)
    assert augment(floats, Recipe(), generator) is floats
    assert torch.equal(generator.get_state(), seeded().get_state())


@pytest.mark.parametrize("field", Augmentation.model_fields)
def test_each_field_acts_by_the_generator_alone_and_spares_its_input(field):
    images, recipe = noise(16, 3, 10, 12) / 255, Recipe(**{field: EVERYTHING[field]})
    before, state = images.clone(), torch.get_rng_state()
    first, again, other = (augment(images, recipe, seeded(seed)) for seed in (0, 0, 1))
    assert torch.equal(first, again) and not torch.equal(first, other)
    assert torch.equal(images, before) and torch.equal(torch.get_rng_state(), state)
    assert first.shape == images.shape and 0 <= first.min() <= first.max() <= 1


@pytest.mark.parametrize("shape", [(1, 1, 4, 4), (0, 3, 4, 4), (5, 3, 9, 6)])
def test_bytes_and_floats_give_the_same(shape):
    images = noise(*shape)
    assert torch.equal(changed(images, **EVERYTHING), changed(images / 255, **EVERYTHING))


@pytest.mark.parametrize(("field", "axis"), [("flip", 3), ("flip_vertical", 2)])
def test_flips(field, axis):
    images, warp = noise(COUNT, 3, 5, 7), warp_of({field: 0.25})
    expected = torch.where(warp.flipped.view(-1, 1, 1, 1), images.flip(axis), images)
    assert torch.equal(warp.images(images), expected / 255)
    assert 30 < warp.flipped.sum() < 70


def test_two_flips_are_no_mirror_image():
    assert not warp_of({"flip": 1, "flip_vertical": 1}).flipped.any()


def test_shifts_are_whole_pixels_without_blur():
    images = block(30, 18, 34, 22)
    moved = changed(images, shift=0.05)
    shifts = (moments(moved)[1] - moments(images)[1]).round()
    assert shifts[:, 0].unique().tolist() == [-3, -2, -1, 0, 1, 2, 3]
    assert shifts[:, 1].unique().tolist() == [-2, -1, 0, 1, 2]
    assert moved.unique().tolist() == [0, 1]


def test_indexing_agrees_with_resampling():
    images, exact, resampled = noise(COUNT, 3, 9, 14), WARPS[0], WARPS[0] | {"rotate": 1e-9}
    assert torch.allclose(changed(images, **exact), changed(images, **resampled), atol=1e-4)
    masks = images[:, 0] % 5
    assert torch.equal(warp_of(exact).masks(masks, 255), warp_of(resampled).masks(masks, 255))


def test_rotation_turns_without_shearing():
    bar = block(20, 18, 44, 22)
    spread = moments(changed(bar, rotate=30))[2]
    angles = torch.atan2(2 * spread[:, 0, 1], spread[:, 0, 0] - spread[:, 1, 1]).rad2deg() / 2
    assert spans(angles, -30, 30)
    assert torch.allclose(*map(torch.linalg.eigvalsh, (spread, moments(bar)[2])), atol=0.5)


def test_scale():
    area = moments(changed(block(22, 10, 42, 30), scale=0.3))[0]
    assert spans(area.sqrt() / 20, 0.7, 1.3)


def test_stretch_keeps_the_area():
    area, _, spread = moments(changed(block(22, 10, 42, 30), stretch=0.5))
    assert spans((spread[:, 0, 0] / spread[:, 1, 1]).sqrt(), 1 / 1.5, 1.5)
    assert torch.allclose(area, torch.tensor(400.0), rtol=0.03)


def test_a_crop_zooms_into_a_window_inside_the_frame():
    area, centre, _ = moments(changed(block(24, 14, 40, 26), crop=0.5))
    assert spans(16 * 12 / area, 0.5, 1) and centre.std(0).min() > 1
    assert changed(torch.ones(COUNT, 1, *SIZE), crop=0.5)[..., 1:-1, 1:-1].min() > 0.999


def test_noise():
    grainy = changed(torch.full((COUNT, 1, *SIZE), 0.5), noise=0.1)
    assert spans(grainy.std((1, 2, 3)), 0, 0.1)


def test_brightness():
    assert spans(changed(torch.full((COUNT, 3, 2, 2), 0.5), brightness=0.4), 0.3, 0.7)


def test_contrast_keeps_the_mean():
    low, high = changed(torch.tensor([0.3, 0.5]).expand(COUNT, 1, 1, 2), contrast=0.5).unbind(3)
    assert spans(high - low, 0.1, 0.3) and torch.allclose(high + low, torch.tensor(0.8))


def test_colour_changes_channels_and_saturation_but_not_grey_images():
    images = (
        torch.tensor([[0.5, 0.6], [0.5, 0.2], [0.5, 0.2]]).view(1, 3, 1, 2).repeat(COUNT, 1, 1, 1)
    )
    grey, red = changed(images, color=0.2)[:, :, 0].unbind(2)
    gains = grey / 0.5
    assert spans(gains, 0.8, 1.2) and (gains[:, 0] != gains[:, 1]).all()
    assert spans((red / gains)[:, 0] - (red / gains)[:, 1], 0.32, 0.48)
    assert torch.equal(changed(images[:, :1], color=0.2), images[:, :1])


@pytest.mark.parametrize("fields", WARPS)
def test_points_boxes_and_masks_follow_the_pixels(fields):
    warp, images = warp_of(fields), block(33, 15, 41, 21)
    moved = warp.images(images)
    points = warp.points(torch.tensor([37, 18]).expand(COUNT, 1, 2), SIZE)
    assert torch.allclose(points[:, 0], moments(moved)[1], atol=0.15)

    masks = warp.masks(7 * images[:, 0].long(), void=-1)
    assert masks.dtype == torch.int64 and set(masks.unique().tolist()) <= {-1, 0, 7}
    assert (masks[moved[:, 0] > 0.8] == 7).all() and (masks[moved[:, 0] < 0.2] != 7).all()

    boxes = warp.boxes(torch.tensor([33, 15, 41, 21]).expand(COUNT, 1, 4), SIZE)[:, 0]
    for box, mask in zip(boxes, masks, strict=True):
        inside = (mask == 7).nonzero().flip(1)
        assert (box - torch.cat([inside.amin(0), inside.amax(0) + 1])).abs().max() < 1.5


def test_what_leaves_the_frame_is_void_or_clipped():
    warp = warp_of({"shift": 0.3})
    boxes = warp.boxes(torch.tensor([0, 0, 64, 40]).expand(COUNT, 1, 4), SIZE)[:, 0]
    masks = warp.masks(torch.ones(COUNT, *SIZE, dtype=torch.uint8), void=255)
    assert torch.equal((boxes[:, 2:] - boxes[:, :2]).prod(1).long(), (masks != 255).sum((1, 2)))
    assert warp.boxes(torch.zeros(COUNT, 0, 4), SIZE).shape == (COUNT, 0, 4)


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
@pytest.mark.parametrize("fields", WARPS)
def test_a_gpu_gives_the_same_batch(fields):
    images, quiet = noise(8, 3, 20, 30), fields | {"noise": 0}
    assert changed(images.cuda(), **fields).is_cuda
    assert torch.allclose(
        changed(images.cuda(), **quiet).cpu(), changed(images, **quiet), atol=1e-3
    )


def test_blur_is_scipys_gaussian_away_from_the_edges():
    images, deviations = torch.rand(3, 2, 24, 30, generator=seeded()), torch.tensor([0, 0.7, 1.5])
    for image, found, deviation in zip(
        images, gaussian_blur(images, deviations), deviations, strict=True
    ):
        expected = ndimage.gaussian_filter(image, (0, float(deviation), float(deviation)))
        assert torch.allclose(
            found[:, 7:-7, 7:-7], torch.tensor(expected)[:, 7:-7, 7:-7], atol=1e-3
        )
    assert augment(images, Augmentation(blur=2), seeded()).std() < images.std() / 1.5
