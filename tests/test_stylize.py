import json
import subprocess
import sys
from itertools import product
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image
from safetensors.torch import save_file
from torch.nn import functional

import rung
from rung.cli import main
from rung.nets.vision.pretrained import load_encoder
from rung.nets.vision.style import load_features
from rung.settings.style import Styling
from rung.training.rng import seeded
from rung.workflows import style_transfer
from tests.made_images import VGG_PLACES, narrow_vgg, noise


@pytest.fixture(autouse=True)
def inputs(own_working_folder):
    rows, columns = np.mgrid[:48, :72]
    disc = (rows - 24) ** 2 + (columns - 36) ** 2 < 300
    Image.fromarray(np.uint8(np.dstack([disc * 200, rows * 5, columns * 3]))).save("disc.png")
    stripes = (rows + columns) // 4 % 2
    Image.fromarray(np.uint8(np.dstack([stripes * 200, rows, 255 - stripes * 90]))).save("bars.png")
    save_file(narrow_vgg(), "vgg.safetensors")


def stylize(content="disc.png", style="bars.png", out=None, **options):
    quick = {"size": 64, "steps": 3, "weights": "vgg.safetensors", "device": "cpu"}
    return rung.stylize(content, style, out, **quick | options)


@pytest.fixture
def call(capsys, monkeypatch):
    def calling(flags):
        words = f"rung stylize disc.png bars.png --size 64 --weights vgg.safetensors {flags}"
        monkeypatch.setattr(sys, "argv", words.split())
        with pytest.raises(SystemExit) as ended:
            main()
        return ended.value.code, *capsys.readouterr()

    return calling


def test_gram_matrix_and_total_variation_match_loops():
    maps = noise(1, 3, 4, 5)
    gram, variation = torch.zeros(3, 3), 0
    for a, b, y, x in product(range(3), range(3), range(4), range(5)):
        gram[a, b] += maps[0, a, y, x] * maps[0, b, y, x] / 20
    for c, y, x in product(range(3), range(4), range(5)):
        variation += (maps[0, c, y, x] - maps[0, c, min(y + 1, 3), x]) ** 2 / 60
        variation += (maps[0, c, y, x] - maps[0, c, y, min(x + 1, 4)]) ** 2 / 60
    torch.testing.assert_close(style_transfer.gram(maps), gram)
    torch.testing.assert_close(style_transfer.total_variation(maps), variation)


def test_style_distance_ignores_places_and_is_relative():
    maps = noise(1, 6, 5, 7)
    distance = style_transfer.StyleDistance(style_transfer.gram(maps))
    assert distance(maps.flip(2, 3)) == pytest.approx(0, abs=1e-5)
    assert distance(2 * maps) == pytest.approx(2**2 - 1, rel=1e-4)


def test_style_loss_looks_at_the_style_and_content_loss_at_the_content():
    net = load_features(None, "vgg.safetensors")
    content, style = noise(1, 3, 64, 64) / 4, noise(1, 3, 64, 64, seed=1)

    def losses(start, **options):
        canvas = style_transfer.Canvas(start, style)
        return style_transfer.StyleTransferLoss(net, canvas, content, style, Styling(**options))(
            (5, 3)
        )

    assert losses(content)["content"] == 0 < losses(style)["content"]
    assert losses(style)["style"] < losses(content)["style"] / 5
    first, last, both = (
        losses(content, layer_weights=weights)["style"].item()
        for weights in ("1,0,0,0,0", "0,0,0,0,1", "3,0,0,0,1")
    )
    assert first != last
    assert both == pytest.approx(0.75 * first + 0.25 * last)


def test_recolouring_gives_the_styles_mean_and_covariance():
    style = 0.3 + 0.2 * noise(1, 3, 9, 9, seed=1) + 0.2 * noise(1, 1, 9, 9, seed=2)
    got = style_transfer.match_colours(noise(1, 3, 8, 12), style).reshape(3, -1).numpy()
    wanted = style.reshape(3, -1).numpy()
    np.testing.assert_allclose(got.mean(1), wanted.mean(1), atol=1e-5)
    np.testing.assert_allclose(np.cov(got, bias=True), np.cov(wanted, bias=True), atol=1e-5)


@pytest.mark.parametrize(("size", "steps"), [(64, 1), (64, 2), (384, 480), (2048, 7), (2048, 99)])
def test_levels_spend_every_step_and_end_at_full_size(size, steps):
    scales, counts = zip(*style_transfer.levels(size, steps), strict=True)
    assert (sum(counts), scales[-1]) == (steps, 1)
    assert min(counts) >= 1


def test_the_loss_falls():
    early, late = (stylize(steps=steps).info["stylize"]["losses"] for steps in (1, 45))
    assert late["style"] < early["style"]
    assert sum(late.values()) < sum(early.values())


def test_a_seed_gives_one_picture_and_leaves_the_global_generator_alone():
    state = torch.get_rng_state()
    first, again, other = (stylize(seed=seed).tobytes() for seed in (1, 1, 2))
    assert first == again != other
    assert torch.equal(state, torch.get_rng_state())


@pytest.mark.parametrize(
    ("model", "firsts"), [("vgg16", (0, 5, 10, 17, 24)), ("vgg19", (0, 5, 10, 19, 28))]
)
def test_vgg_gives_the_first_map_of_each_block(model, firsts):
    weights = {name: tensor.half() for name, tensor in narrow_vgg(model).items()}
    save_file(weights, "own.safetensors")
    net, picture = load_features(None, "own.safetensors"), noise(1, 3, 32, 48)
    mean, std = torch.tensor([[0.485, 0.456, 0.406], [0.229, 0.224, 0.225]])[..., None, None]
    x, wanted = (picture - mean) / std, []
    for place in VGG_PLACES[model]:
        if place in firsts[1:]:
            x = functional.max_pool2d(x, 2)
        weight, bias = (weights[f"features.{place}.{part}"].float() for part in ("weight", "bias"))
        x = functional.conv2d(x, weight, bias, padding=1).relu()
        if place in firsts:
            wanted.append(x)
    assert net.name == model
    torch.testing.assert_close(net(picture), wanted, rtol=1e-3, atol=1e-3)


def test_a_resnet_gives_its_encoders_maps_even_in_training_mode():
    with seeded(0):
        encoder = load_encoder("resnet18", False)
    for name, statistic in encoder.body.named_buffers():
        if "running" in name:
            statistic += noise(len(statistic)) / 4
    save_file(encoder.body.state_dict(), "resnet.safetensors")
    picture = noise(1, 3, 32, 48)
    standard = (picture - encoder.mean[:, None, None]) / encoder.std[:, None, None]
    got = load_features(None, "resnet.safetensors").train()(picture)
    torch.testing.assert_close(got, encoder.body.forward_stages(standard)[:4], rtol=1e-3, atol=1e-4)
    assert stylize(weights=Path("resnet.safetensors")).info["stylize"]["model"] == "resnet18"


@pytest.mark.parametrize(
    ("content", "style", "shape"),
    [
        (Image.new("L", (30, 60)), "bars.png", (32, 64)),
        (Image.new("RGBA", (900, 2), "red"), Image.new("RGB", (1, 5000)), (64, 1)),
        (np.zeros((5, 5, 3), np.uint8), Image.new("L", (1, 1), 255), (64, 64)),
    ],
)
def test_flat_grey_and_thin_pictures_serve(content, style, shape):
    picture = stylize(content, style)
    assert (picture.size, picture.mode) == (shape, "RGB")


@pytest.mark.parametrize(
    ("name", "kind"), [("a.png", "PNG"), ("a.JPG", "JPEG"), ("a.webp", "WEBP")]
)
def test_the_command_writes_the_format_that_is_named(call, name, kind):
    code, out, _ = call(f"--out new/{name} --steps 2 --layer-weights 1,2,0,0,0 --json")
    assert (code, json.loads(out)["steps"]) == (0, 2)
    assert {path.name for path in Path("new").iterdir()} == {name, f".{name}.rung"}
    with Image.open(f"new/{name}") as picture:
        assert (picture.format, picture.size) == (kind, (64, 43))


def test_ctrl_c_writes_the_picture_so_far_at_full_size(call, on_progress):
    def interrupt(label, done, total):
        if done == 2:
            raise KeyboardInterrupt

    with on_progress(interrupt):
        code, out, _ = call("--out a.png --json")
    assert (code, json.loads(out)["steps"]) == (130, 2)
    with Image.open("a.png") as picture:
        assert picture.size == (64, 43)


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"out": "new/../bars.png"}, "one of the inputs"),
        ({"out": "disc.png"}, "one of the inputs"),
        ({"out": "a.gif"}, "no format"),
        ({"out": "disc.png/a.png"}, "Cannot write"),
        ({"content": "absent.png"}, "cannot be read"),
        ({"style": "vgg.safetensors"}, "no image format"),
        ({"style": 3}, "Give a path"),
        ({"size": 2049}, "2048"),
        ({"steps": 0}, "steps"),
        ({"smoothness": -1}, "smoothness"),
        ({"style_weight": float("nan")}, "style_weight"),
        ({"layer_weights": "1,x"}, "layer_weights"),
        ({"layer_weights": [0] * 5}, "above 0"),
        ({"layer_weights": [1, 1]}, "takes 5 numbers"),
        ({"model": "vgg"}, "Did you mean"),
        ({"model": "vgg19"}, "are for vgg16"),
        ({"model": "vgg16", "weights": None}, "Give --weights"),
        ({"weights": "disc.png"}, "as safetensors"),
        ({"max_pixels": 3000}, r"disc\.png has over 3,000 pixels.* --max-pixels N"),
        ({"device": "abacus"}, "no device"),
    ],
)
def test_refusals_come_before_any_work(options, words, on_progress):
    with on_progress(lambda *_: pytest.fail("began")), pytest.raises(rung.RungError, match=words):
        stylize(**options)


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"features.1.weight": torch.ones(8)}, "batch norm"),
        ({"features.5.weight": torch.ones(8, 7, 3, 3)}, r"\[n, 8, 3, 3\]"),
        ({"features.0.bias": torch.full((8,), torch.nan)}, "not finite"),
    ],
)
def test_unfit_weights_are_refused(change, words):
    save_file(narrow_vgg() | change, "odd.safetensors")
    with pytest.raises(rung.RungError, match=words):
        stylize(out="a.png", weights="odd.safetensors")
    assert not Path("a.png").exists()


def test_a_failed_download_is_followed_by_advice_that_this_command_takes(monkeypatch):
    def offline(*_, revision):
        raise ConnectionError

    monkeypatch.setattr("huggingface_hub.try_to_load_from_cache", offline)
    with pytest.raises(rung.RungError, match=r"timm/resnet18.* and give --weights FOLDER\.$"):
        stylize(weights=None)
    Path("fetched").mkdir()
    save_file(narrow_vgg(), "fetched/model.safetensors")
    assert stylize(weights="fetched").size == (64, 43)


def test_a_bad_flag_is_refused_without_torch():
    words = ["-X", "importtime", "-m", "rung", "stylize", "a", "b", "--out=c.png", "--size=9000"]
    ended = subprocess.run([sys.executable, *words], capture_output=True, text=True)
    assert ended.returncode == 2
    assert "2048" in ended.stderr.splitlines()[-1]
    assert "torch" not in ended.stderr
