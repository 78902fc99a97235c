import json
import os
import shutil

import huggingface_hub
import numpy as np
import pytest
import torch
from huggingface_hub import errors
from safetensors.torch import save_file
from torch import nn

from rung.core.errors import RungError
from rung.nets.hub import below, storable_state
from rung.nets.source import PINNED, Source
from rung.nets.vision import ENCODERS, build_encoder, load_encoder
from rung.nets.vision.hub import HubEncoder
from rung.nets.vision.vit import VisionTransformer

needs_hub = pytest.mark.skipif(not os.environ.get("RUNG_DATA"), reason="needs RUNG_DATA")
MEAN = torch.tensor([0.485, 0.456, 0.406])[:, None, None]
STD = torch.tensor([0.229, 0.224, 0.225])[:, None, None]
TINY = {"hidden_size": 16, "num_hidden_layers": 3, "num_attention_heads": 2}
TINY_VIT = TINY | {"image_size": 32, "patch_size": 8, "intermediate_size": 32}
TINY_STAGES = {"hidden_sizes": [8, 8, 16, 24], "depths": [1, 2, 1, 1]}


@pytest.fixture
def transformers():
    return pytest.importorskip("transformers")


@pytest.fixture(scope="module")
def resnet_folder(tmp_path_factory):
    """A ResNet-18 laid out as timm publishes it."""
    folder = tmp_path_factory.mktemp("timm")
    torch.manual_seed(0)
    weights = load_encoder("resnet18", False).body.state_dict() | {"fc.bias": torch.zeros(1000)}
    save_file(weights, folder / "model.safetensors")
    facts = {"mean": [0.5] * 3, "std": [0.25] * 3}
    (folder / "config.json").write_text(
        json.dumps({"architecture": "resnet18", "pretrained_cfg": facts})
    )
    return folder


def publish(model, folder):
    """Save a model of transformers with every weight disturbed, so that each one matters."""
    torch.manual_seed(0)
    with torch.no_grad():
        for parameter in model.parameters():
            parameter += 0.1 * torch.randn_like(parameter)
    model.save_pretrained(folder)
    return model.eval()


def images(side, channels=3):
    return torch.rand(2, channels, side, side, generator=torch.Generator().manual_seed(1))


def class_and_mean(tokens):
    return torch.cat([tokens[:, 0], tokens[:, 1:].mean(1)], dim=1)


def assert_rebuilds(encoder, side):
    again = build_encoder(json.loads(json.dumps(encoder.config))).eval()
    again.load_state_dict(encoder.state_dict())
    assert again.width == encoder.width
    assert torch.equal(again(images(side)), encoder(images(side)))


def test_a_timm_folder_loads_with_its_statistics(resnet_folder):
    encoder = load_encoder(None, str(resnet_folder))
    assert not encoder.training
    assert encoder.mean.tolist() == [0.5] * 3
    *_, third, fourth = encoder.body.forward_stages((images(64) - 0.5) / 0.25)
    assert third.shape[1:] == (256, 4, 4)
    expected = torch.cat([third.mean((2, 3)), fourth.mean((2, 3))], dim=1)
    torch.testing.assert_close(encoder(images(64)), expected, atol=1e-4, rtol=1e-4)
    assert encoder.width == 768
    assert_rebuilds(encoder, 32)
    from_file = load_encoder("resnet18", str(resnet_folder / "model.safetensors"))
    assert torch.equal(from_file.body.layer4[1].conv2.weight, encoder.body.layer4[1].conv2.weight)


def test_loading_weights_leaves_the_random_state_alone(resnet_folder):
    state = torch.get_rng_state()
    load_encoder(str(resnet_folder), True)
    assert torch.equal(torch.get_rng_state(), state)


@pytest.mark.parametrize("name", ["resnet18", "dinov2-small"])
def test_grey_images_and_mixed_precision(name):
    torch.manual_seed(0)
    encoder = load_encoder(name, False)
    grey = images(encoder.fit_size(30), channels=1)
    with torch.no_grad():
        features = encoder(grey)
        assert features.shape == (2, encoder.width)
        torch.testing.assert_close(features, encoder(grey.repeat(1, 3, 1, 1)))
        with torch.autocast("cpu", torch.bfloat16):
            mixed = encoder(grey)
    assert mixed.dtype == torch.float32
    assert torch.cosine_similarity(mixed, features).min() > 0.99


def test_sizes_and_operations():
    with torch.device("meta"):
        resnet, vit = load_encoder("resnet18", False), load_encoder(None, False)
    assert [vit.fit_size(side) for side in (1, 128, 134, 224)] == [14, 126, 140, 224]
    assert [resnet.fit_size(side) for side in (28, 100)] == [32, 100]
    assert resnet.operations(224) / 1e9 == pytest.approx(1.814, rel=0.001)
    tokens, width = 82, 384
    block = 12 * tokens * width**2 + 2 * tokens**2 * width
    assert vit.operations(126) == 12 * block + 81 * 3 * 14**2 * width


def test_freezing_spares_the_early_blocks_and_batch_statistics():
    torch.manual_seed(0)
    encoder = load_encoder("resnet18", False)
    assert len(encoder.blocks()) == 9  # the stem and eight residual blocks
    encoder.freeze(1.0)
    assert not any(p.requires_grad for p in encoder.parameters())
    encoder.freeze(5 / 9)
    before = {name: value.clone() for name, value in encoder.state_dict().items()}
    model = nn.Sequential(encoder, nn.Linear(encoder.width, 1)).train()
    model(images(32)).sum().backward()
    torch.optim.SGD(model.parameters(), lr=0.1).step()
    changed = {k for k, value in encoder.state_dict().items() if not torch.equal(value, before[k])}
    assert {name.split(".")[1] for name in changed} == {"layer3", "layer4"}
    assert not any("running" in name or "tracked" in name for name in changed)


@pytest.mark.parametrize("side", [32, 24, 56])
def test_the_native_vit_equals_transformers(transformers, tmp_path, side):
    config = transformers.Dinov2Config(**TINY, image_size=32, patch_size=8)
    oracle = publish(transformers.Dinov2Model(config), tmp_path)
    encoder = load_encoder(str(tmp_path), True)
    assert isinstance(encoder, VisionTransformer)
    expected = class_and_mean(oracle((images(side) - MEAN) / STD).last_hidden_state)
    torch.testing.assert_close(encoder(images(side)), expected, atol=1e-4, rtol=1e-4)
    assert len(encoder.blocks()) == 5  # the embeddings, three blocks and the last norm
    assert_rebuilds(encoder, side)


def test_a_transformers_vit_loses_its_head_and_keeps_its_statistics(transformers, tmp_path, capfd):
    model = transformers.ViTForImageClassification(transformers.ViTConfig(**TINY_VIT))
    oracle = publish(model, tmp_path).vit
    (tmp_path / "preprocessor_config.json").write_text('{"image_mean": 0.5, "image_std": 0.5}')
    capfd.readouterr()
    encoder = load_encoder(None, str(tmp_path))
    assert tuple(capfd.readouterr()) == ("", "")
    assert isinstance(encoder, HubEncoder)
    assert (encoder.width, encoder.fit_size(50), len(encoder.blocks())) == (32, 48, 5)
    tokens = oracle(2 * images(48) - 1, interpolate_pos_encoding=True).last_hidden_state
    torch.testing.assert_close(encoder(images(48)), class_and_mean(tokens), atol=1e-4, rtol=1e-4)
    assert_rebuilds(encoder, 48)


@pytest.mark.parametrize("nested", [False, True])
@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("MobileViT", {}),
        ("EfficientNet", {"rescale_offset": True, "rescale_factor": 1 / 127.5}),
        ("ViT", {"do_rescale": False, "image_mean": [120, 110, 100], "image_std": [50, 60, 70]}),
        ("ViT", {"do_normalize": False}),
        ("ViT", {"image_mean": [0.3], "image_std": [0.2], "do_convert_rgb": False}),
    ],
)
def test_pixels_are_those_of_the_publishers_image_processor(
    transformers, tmp_path, name, options, nested
):
    from PIL import Image

    grey = "do_convert_rgb" in options
    transformers.ViTConfig(**TINY_VIT, num_channels=1 if grey else 3).save_pretrained(tmp_path)
    processor = getattr(transformers, f"{name}ImageProcessor")(
        do_resize=False, do_center_crop=False, **options
    )
    processor.save_pretrained(tmp_path)
    if nested:
        entries = json.loads((tmp_path / "preprocessor_config.json").read_text())
        (tmp_path / "processor_config.json").write_text(json.dumps({"image_processor": entries}))
        (tmp_path / "preprocessor_config.json").write_text('{"image_mean": 9, "image_std": 9}')
    pixels = np.random.default_rng(0).integers(0, 256, (32, 32, 3), np.uint8)
    photo = Image.fromarray(pixels).convert("L" if grey else "RGB")
    expected = processor(photo, return_tensors="pt")["pixel_values"]
    encoder = load_encoder(str(tmp_path), False)
    preprocessed = encoder.preprocess(torch.tensor(pixels).permute(2, 0, 1)[None] / 255)
    torch.testing.assert_close(preprocessed, expected, atol=0.011 if grey else 1e-5, rtol=0)
    assert_rebuilds(encoder, 32)


def test_a_transformers_resnet_in_shards(transformers, tmp_path):
    config = transformers.ResNetConfig(**TINY_STAGES, embedding_size=8)
    oracle = publish(transformers.ResNetModel(config), tmp_path / "whole")
    oracle.save_pretrained(tmp_path / "shards", max_shard_size="4KB")
    encoder = load_encoder(str(tmp_path / "shards"), True)
    maps = oracle((images(64) - MEAN) / STD, output_hidden_states=True).hidden_states[-2:]
    expected = torch.cat([x.mean((2, 3)) for x in maps], dim=1)
    torch.testing.assert_close(encoder(images(64)), expected, atol=1e-4, rtol=1e-4)
    assert len(encoder.blocks()) == 6
    assert encoder.operations(64) > 0


def test_clip_gives_its_image_half(transformers, tmp_path):
    text = TINY | {"vocab_size": 9, "intermediate_size": 8, "bos_token_id": 0, "eos_token_id": 1}
    config = transformers.CLIPConfig(vision_config=TINY_VIT, text_config=text)
    oracle = publish(transformers.CLIPModel(config), tmp_path).vision_model
    expected = class_and_mean(oracle((images(32) - MEAN) / STD).last_hidden_state)
    found = load_encoder(str(tmp_path), True)(images(32))
    torch.testing.assert_close(found, expected, atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize(
    ("config", "width"),
    [
        ({"model_type": "convnext"} | TINY_STAGES, 40),
        ({"model_type": "dinov2", "use_swiglu_ffn": True, "patch_size": 8} | TINY, 32),
        ({"model_type": "vit_mae", "mask_ratio": 0.75} | TINY_VIT, 32),
        (
            {"model_type": "swin", "embed_dim": 8, "depths": [1, 1], "num_heads": [1, 1]}
            | {"window_size": 2, "image_size": 32},
            16,
        ),
    ],
)
def test_other_encoders_of_transformers_serve(transformers, tmp_path, config, width):
    (tmp_path / "config.json").write_text(json.dumps(config))
    encoder = load_encoder(str(tmp_path), False)
    batch = images(encoder.fit_size(60))
    assert encoder(batch).shape == (2, encoder.width) == (2, width)
    torch.testing.assert_close(encoder(batch), encoder(batch), atol=1e-5, rtol=1e-4)


@pytest.mark.parametrize(
    ("config", "message"),
    [
        ('{"model_type": "bert"}', "not an image encoder"),
        ('{"model_type": "mine", "auto_map": {"AutoModel": "mine.Net"}}', "runs no code"),
        ('{"model_type": "vit", "hidden_size": "wide"}', "does not describe an image encoder"),
        ('{"model_type": "vit", "num_channels": 4}', "takes images of 4 channels"),
        ('{"architecture": "convnext_tiny"}', "timm's convnext_tiny"),
        ("{}", "Name it with --model"),
        ("[]", "JSON object"),
        ("{", "as JSON"),
    ],
)
def test_a_config_that_does_not_serve_is_refused(transformers, tmp_path, config, message):
    (tmp_path / "config.json").write_text(config)
    with pytest.raises(RungError, match=message):
        load_encoder(str(tmp_path), False)


def test_missing_weights_are_never_left_random(transformers, tmp_path):
    publish(transformers.ViTModel(transformers.ViTConfig(**TINY_VIT)), tmp_path)
    transformers.ViTConfig(**TINY_VIT | {"num_hidden_layers": 4}).save_pretrained(tmp_path)
    with pytest.raises(RungError, match=r"do not fit.*They lack"):
        load_encoder(str(tmp_path), True)


def test_weights_that_do_not_serve_are_refused(resnet_folder, tmp_path):
    (tmp_path / "weights.pt").write_text("not safetensors")
    for model, pretrained, message in [
        ("resnet34", resnet_folder, "do not fit resnet34"),
        ("dinov2-small", resnet_folder, "do not fit dinov2-small"),
        ("resnet18", tmp_path, "has no model.safetensors"),
        ("resnet18", tmp_path / "weights.pt", "as safetensors"),
        ("resnet18", tmp_path / "absent", "no file or folder"),
    ]:
        with pytest.raises(RungError, match=message):
            load_encoder(model, str(pretrained))
    with pytest.raises(RungError, match=r"no published weights for vgg16.*pretrained=false"):
        load_encoder("vgg16", True)
    with pytest.raises(RungError, match="Did you mean 'dinov2-small'"):
        load_encoder("dino-small", True)


def mock_hub(monkeypatch, cache, error):
    def download(*_, revision):
        raise error

    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_CACHE", str(cache))
    monkeypatch.setattr(huggingface_hub, "hf_hub_download", download)
    monkeypatch.setattr(huggingface_hub, "get_hf_file_metadata", lambda url, timeout: None)


@pytest.mark.parametrize("error", [errors.LocalEntryNotFoundError("offline"), TimeoutError()])
def test_with_no_network_the_error_says_how_to_go_on(tmp_path, monkeypatch, error):
    mock_hub(monkeypatch, tmp_path, error)
    with pytest.raises(RungError, match=r"pretrained=FOLDER.*trains from scratch"):
        load_encoder("resnet18", True)


def cached(cache, commit, folder, *refs):
    repository = cache / "models--timm--resnet18.a1_in1k"
    for part in ("refs", "snapshots"):
        (repository / part).mkdir(parents=True, exist_ok=True)
    for ref in refs:
        (repository / "refs" / ref).write_text(commit)
    (repository / "snapshots" / commit).symlink_to(folder)


def test_the_pinned_revision_is_used_unless_another_is_named(resnet_folder, tmp_path, monkeypatch):
    pinned, later = PINNED["timm/resnet18.a1_in1k"], "1" * 40
    changed = shutil.copytree(resnet_folder, tmp_path / "changed@2")
    weights = Source(str(changed)).weights()
    save_file({name: 2 * value for name, value in weights.items()}, changed / "model.safetensors")
    cached(tmp_path, pinned, resnet_folder)
    cached(tmp_path, later, changed, "main")
    mock_hub(monkeypatch, tmp_path, errors.LocalEntryNotFoundError("offline"))
    first = Source(str(resnet_folder)).weights()["conv1.weight"]
    for model, place, revision, factor in [
        ("resnet18", True, pinned, 1),
        ("timm/resnet18.a1_in1k", True, pinned, 1),
        ("resnet18@main", True, later, 2),
        (None, f"timm/resnet18.a1_in1k@{later}", later, 2),
        (None, str(changed), None, 2),
    ]:
        encoder = load_encoder(model, place)
        assert encoder.revision == revision
        assert torch.equal(encoder.body.conv1.weight, factor * first)


def test_every_short_name_is_pinned():
    assert {*ENCODERS.values()} <= PINNED.keys()


def test_without_downloads_the_error_says_what_to_fetch(tmp_path, monkeypatch):
    mock_hub(monkeypatch, tmp_path, AssertionError("a download was tried"))
    with pytest.raises(RungError, match=r"downloads nothing.*hf download a/b --revision v2`"):
        load_encoder("a/b@v2", True, download=False)


def test_a_vit_is_stored_under_its_published_names(transformers, tmp_path):
    model = transformers.ViTModel(transformers.ViTConfig(**TINY_VIT), add_pooling_layer=False)
    publish(model, tmp_path)
    network = nn.Sequential(encoder := load_encoder(str(tmp_path), True))
    stored = storable_state(network)
    assert "0.body.encoder.layer.0.attention.attention.query.weight" in stored
    assert below(stored, "0.body.").keys() == Source(str(tmp_path)).weights().keys()
    for weights in (stored, network.state_dict()):
        again = nn.Sequential(build_encoder(encoder.config)).eval()
        again.load_state_dict(weights)
        assert torch.equal(again(images(32)), encoder(images(32)))


@needs_hub
def test_dinov2_small_equals_transformers(transformers):
    oracle = transformers.AutoModel.from_pretrained("facebook/dinov2-small")
    with torch.no_grad():
        expected = class_and_mean(oracle((images(126) - MEAN) / STD).last_hidden_state)
        found = load_encoder("dinov2-small", True)(images(126))
    torch.testing.assert_close(found, expected, atol=1e-3, rtol=1e-3)


@needs_hub
@pytest.mark.parametrize("name", ["resnet18", "resnet50"])
def test_timm_weights_recognise_a_photo(name):
    from PIL import Image
    from sklearn.datasets import load_sample_image

    photo = Image.fromarray(load_sample_image("flower.jpg")).resize((224, 224))
    pixels = torch.tensor(np.array(photo)).permute(2, 0, 1)[None] / 255
    weights = Source(ENCODERS[name]).weights()
    with torch.no_grad():
        last_stage = load_encoder(name, True)(pixels)[:, -weights["fc.weight"].shape[1] :]
    scores = nn.functional.linear(last_stage, weights["fc.weight"], weights["fc.bias"])
    daisy = 985  # ImageNet's nearest class to this dahlia
    assert daisy in scores.topk(5).indices
