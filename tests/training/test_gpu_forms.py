"""What a GPU computes in another way, in static shapes, gives the CPU's values and gradients."""

import numpy as np
import pytest
import torch
from torch.nn import functional as F

from rung.data.images.warp import draw_warp
from rung.nets.sound.ctc import ctc_loss
from rung.nets.vision.boxes import batched_nms, nms
from rung.settings import Recipe, Settings
from rung.task import Sources, initial_network
from rung.training import transfer
from rung.training.padding import bucket
from rung.training.transfer import to_device
from rung.workflows.train.preparation import prepare
from tests import contract_fixtures as fixtures
from tests.training.capturing import AS_IF_GPU, loop_job, take_gpu_branches

TEXT = [
    fixtures.text,
    fixtures.text_in_order,
    fixtures.tag,
    fixtures.language_model,
    fixtures.translate,
]
SCENES = [
    fixtures.detect_in_two_stages,
    fixtures.segment_through_an_encoder,
    fixtures.faces,
    fixtures.keypoints,
]


def loss_and_gradients(objective, batches):
    objective.zero_grad()
    loss = sum(sum(objective(to_device(batch, "cpu")).values()) for batch in batches)
    loss.backward()
    return loss, {name: p.grad for name, p in objective.named_parameters()}


@pytest.mark.parametrize("make", TEXT + SCENES, ids=lambda make: make.__name__)
def test_a_padded_batch_has_the_same_loss_and_gradients(make, tmp_path, monkeypatch):
    monkeypatch.setattr(transfer, "fits_on_device", lambda *_: True)
    fixture = make(tmp_path)
    prepared = prepare(Sources(fixture.data), Settings(**fixture.settings, device="cpu"))
    task, examples, job = prepared.task, prepared.examples, loop_job(prepared)
    objective = task.model.objective(initial_network(task.model, examples, job), job.recipe).eval()
    torch.manual_seed(0)
    for parameter in objective.parameters():
        parameter.data += 0.05 * torch.randn_like(parameter)
    plain, padded = (
        list(task.model.dev_batches(examples, job.rows[:7], one)) for one in ("cpu", AS_IF_GPU)
    )
    expected = loss_and_gradients(objective, plain)
    take_gpu_branches(monkeypatch)
    torch.testing.assert_close(
        loss_and_gradients(objective, padded), expected, atol=2e-4, rtol=1e-3
    )


def test_buckets_are_few_and_waste_under_a_third():
    sizes = np.arange(16, 1025)
    buckets = np.array([bucket(int(size)) for size in sizes])
    assert (buckets >= sizes).all() and (buckets < 1.5 * sizes).all()
    assert len(set(buckets)) == 13
    assert [bucket(size, 1) for size in range(1, 8)] == [1, 2, 3, 4, 6, 6, 8]


@pytest.mark.parametrize("seed", range(3))
def test_ctc_is_pytorchs_with_repeats_padding_and_clips_that_are_too_short(seed):
    torch.manual_seed(seed)
    logits = torch.randn(6, 12, 4, dtype=torch.float64, requires_grad=True)
    tokens, counts = torch.randint(1, 4, (6, 5)), torch.tensor([5, 3, 1, 0, 5, 2])
    frames = torch.tensor([12, 9, 1, 4, 4, 12])
    logs = logits.log_softmax(2)
    found = ctc_loss(logs, frames, tokens, counts)
    expected = F.ctc_loss(logs.transpose(0, 1), tokens, frames, counts, 0, "none", True)
    torch.testing.assert_close(found, expected)
    assert found[4] == 0
    gradients = (torch.autograd.grad(x.sum(), logits, retain_graph=True) for x in (found, expected))
    torch.testing.assert_close(*gradients)


def test_batched_suppression_keeps_what_suppression_of_each_image_does():
    torch.manual_seed(0)
    corners = torch.rand(4, 60, 2) * torch.tensor([5.0, 20, 50, 500])[:, None, None]
    boxes = torch.cat([corners, corners + 10 + 10 * torch.rand(4, 60, 2)], 2)
    for own, places, count in zip(boxes, *batched_nms(boxes, 0.4, 25), strict=True):
        expected = nms(own, -torch.arange(60.0), torch.zeros(60), 0.4, 25)
        assert places[:count].tolist() == expected.tolist()


@pytest.mark.parametrize(
    "moves", [{"shift": 0.3}, {"flip": 0.5}, {"flip": 0.5, "flip_vertical": 0.5, "shift": 0.2}, {}]
)
def test_flips_and_shifts_are_the_same_by_gathering(moves, monkeypatch):
    generator = torch.Generator().manual_seed(0)
    images = torch.randint(256, (20, 3, 9, 14), generator=generator, dtype=torch.uint8)
    warp, before = draw_warp(20, Recipe(**moves), generator), images.clone()
    expected = warp.images(images), warp.masks(images[:, 0], 255)
    take_gpu_branches(monkeypatch)
    torch.testing.assert_close((warp.images(images), warp.masks(images[:, 0], 255)), expected)
    assert torch.equal(images, before)
