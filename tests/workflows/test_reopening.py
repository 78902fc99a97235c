"""`diagnose`, `improve` and `--resume` take encoders and preprocessing from what the run stores."""

import json
import shutil
from pathlib import Path

import huggingface_hub
import numpy as np
import pytest
import torch
from safetensors.torch import load_file, save_file

import rung
from rung.nets.vision import load_encoder
from rung.run import folder
from rung.settings import Settings
from rung.task import Sources
from rung.training.jobs import Job
from rung.workflows.diagnose.run_data import load_with_data
from rung.workflows.train.preparation import prepare
from tests import contract_fixtures as fixtures
from tests.made_images import shapes, tiny_encoder
from tests.run.killing import copied_before


@pytest.fixture(autouse=True)
def no_download(monkeypatch):
    def download(*_, **__):
        pytest.fail("A download was tried.")

    monkeypatch.setattr(huggingface_hub, "hf_hub_download", download)


def spoil(encoder):
    weights = load_file(path := Path(encoder) / "model.safetensors")
    save_file({name: value.flip(-1) * 2 for name, value in weights.items()}, path)


def through_a_resnet(home):
    (home / "resnet").mkdir()
    weights = load_encoder("resnet18", False).body.state_dict()
    save_file(weights, path := home / "resnet" / "model.safetensors")
    fixture = fixtures.detect(home, backbone="resnet18", pretrained=str(path))
    del fixture.settings["channels"]
    return fixture


@pytest.mark.parametrize(
    ("make", "encoder"),
    [
        (fixtures.images_through_an_encoder, "encoder"),
        (fixtures.segment_through_an_encoder, "encoder"),
        (through_a_resnet, "resnet"),
        (fixtures.text_fine_tuned, "bert"),
        (fixtures.tag_fine_tuned, "bert"),
    ],
)
def test_a_run_predicts_and_trains_alike_once_its_encoder_is_gone(make, encoder, tmp_path):
    def first_weights(prepared, recipe):
        torch.manual_seed(0)
        job = Job("probe", recipe, 0, prepared.split.train, prepared.split.dev)
        return prepared.task.model.init_model(prepared.examples, job).state_dict()

    fixture = make(tmp_path)
    settings = fixture.settings | {"epochs": 1, "precision": "float32"}
    stored = folder.read(rung.train(fixture.data, **settings).path)
    recipe = stored.manifest.members[0].recipe
    before = first_weights(prepare(Sources(fixture.data), Settings(**settings)), recipe)
    shutil.rmtree(tmp_path / encoder)
    again = load_with_data(stored, Sources(fixture.data), Settings())
    torch.testing.assert_close(first_weights(again.prepared, recipe), before, rtol=0, atol=0)
    fitted = again.fitted
    found = fitted.predict(again.prepared.examples, fitted.rows["train"])
    if found.dtype != object:
        np.testing.assert_allclose(found, fitted.raw["train"], atol=1e-4)


def test_diagnose_and_improve_ignore_new_weights_and_new_defaults(monkeypatch):
    encoder = tiny_encoder(Path("encoder"))
    monkeypatch.setattr("rung.tasks.image.TRANSFER_SIDES", (12,))
    run = rung.train(shapes(), pretrained=encoder, trials=1, finetune_epochs=0)
    spoil(encoder)
    monkeypatch.setattr("rung.tasks.image.TRANSFER_SIDES", (16,))
    assert rung.diagnose(run.path, data=shapes()).scores == run.scores
    improved = rung.improve(run, data=shapes(), rounds=1)
    answers = improved.predict(shapes()[0]).iloc[:, 1]
    assert np.mean(answers == shapes()[1]) > 0.95


def test_a_model_that_run_json_names_is_not_downloaded():
    run = rung.train(shapes(), pretrained=tiny_encoder(Path("encoder")), image_size=12, trials=1)
    manifest = json.loads((path := run.path / "run.json").read_text())
    manifest["settings"]["pretrained"] = "someone/something"
    path.write_text(json.dumps(manifest))
    assert rung.diagnose(run.path, data=shapes()).scores == run.scores


def test_a_resumed_run_goes_on_with_the_encoder_that_it_began_with():
    settings = {"pretrained": tiny_encoder(Path("encoder")), "image_size": 12, "trials": 1}
    with copied_before("replace", "weights.safetensors", "whole", "killed"):
        whole = rung.train(shapes(), out="whole", finetune_epochs=0, **settings)
    spoil("encoder")
    resumed = rung.train(shapes(), out="killed", resume=True)
    assert resumed.predict(shapes()[0]).equals(whole.predict(shapes()[0]))
