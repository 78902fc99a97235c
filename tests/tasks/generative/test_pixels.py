import gzip
import struct

import numpy as np
import pytest
import torch
from PIL import Image
from sklearn.naive_bayes import BernoulliNB

import rung
from rung.settings import Settings
from rung.task import Sources
from rung.training.jobs import Job, TrainContext
from rung.workflows.train.preparation import prepare
from tests.made_images import class_folders, shapes

QUICK = {"epochs": 50, "learning_rate": 0.02, "batch_size": 32}
MODELS = {"vae": {"hidden": [32], "latent": 2}, "rbm": {"hidden": 16}, "dbn": {"hidden": [16, 8]}}


def coloured(count, seed=0):
    """Each shape in a colour of its own."""
    images, names = shapes(count, seed=seed)
    return images[..., None] * np.eye(3, dtype=np.uint8)[np.arange(count) % 3, None, None], names


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    folder, (images, _) = tmp_path_factory.mktemp("shapes"), coloured(300)
    return {
        name: rung.train(images, model=name, out=folder / name, **QUICK, **shape)
        for name, shape in MODELS.items()
    }


@pytest.mark.parametrize("model", MODELS)
def test_samples_are_like_the_images_and_of_every_kind(runs, model):
    drawn = (run := runs[model]).generate(count=150)
    assert (drawn.shape, drawn.dtype) == ((150, 12, 12, 3), np.uint8)
    kinds = coloured(90)[0].reshape(30, 3, -1).mean(axis=0)
    misses = np.abs(drawn.reshape(150, 1, -1) - kinds).mean(axis=2)
    assert np.median(misses.min(axis=1)) < np.abs(kinds - kinds.mean(axis=0)).mean() / 2
    assert len(set(misses.argmin(axis=1))) == 3
    assert [one.kind for one in run.findings if one.severity != "note"] == []
    assert (run.path / "report.html").read_text().count("Filters, from the strongest") == 2


@pytest.mark.parametrize("model", MODELS)
def test_a_strange_image_stands_out_and_the_others_are_redrawn(runs, model, tmp_path):
    images, _ = coloured(9, seed=1)
    images[4] = images[4].transpose(1, 0, 2)
    found = runs[model].predict(images, pictures=tmp_path)
    assert found["anomaly"][4] > 2 * found["anomaly"].drop(4).max()
    both = np.asarray(Image.open(tmp_path / "0.jpg"), float)
    left, right = both[:, : len(both)], both[:, -len(both) :]
    assert np.abs(left - right).mean() < np.abs(left - right.transpose(1, 0, 2)).mean() / 3


def test_the_rival_is_naive_bayes_of_one_class():
    images = np.random.default_rng(0).integers(0, 180, (100, 6, 6), dtype=np.uint8)
    prepared = prepare(Sources(images), Settings(model="rbm", binarize=True))
    train, dev, bits = prepared.split.train, prepared.split.dev, images.reshape(100, -1) > 127
    found = prepared.task.extras.baselines(prepared.examples, train, dev)["independent pixels"]
    peer = BernoulliNB(alpha=0.5).fit(bits[train], np.zeros(len(train)))
    np.testing.assert_allclose(found[:, :1], -peer.predict_joint_log_proba(bits[dev]), rtol=1e-5)


def test_flat_folders_class_folders_and_bare_idx_files_are_read(tmp_path):
    paths, (images, _) = class_folders(tmp_path / "classes"), shapes()
    (tmp_path / "idx").mkdir()
    for name, some in (("train", images[:50]), ("t10k", images[50:])):
        content = struct.pack(">HBB3I", 0, 8, 3, *some.shape) + some.tobytes()
        (tmp_path / "idx" / f"{name}-images-idx3-ubyte.gz").write_bytes(gzip.compress(content))
    assert rung.check(tmp_path / "idx", task="generative").examples["test"] == 10
    assert sum(rung.check(tmp_path / "classes/spot", task="generative").examples.values()) == 20
    run = rung.train(tmp_path / "classes", task="generative", hidden=4, epochs=1)
    assert "<span>across</span>" in (run.path / "report.html").read_text()
    assert run.evaluate(images).scores == run.evaluate(paths).scores
    paths[1].write_text("no image")
    assert run.predict(paths[:3])["anomaly"].isna().tolist() == [False, True, False]


@pytest.mark.parametrize("model", ["rbm", "dbn"])
def test_machines_start_a_classifier_with_their_own_features(runs, model):
    data, start = coloured(60, seed=2), str(runs[model].path)
    prepared = prepare(Sources(data), Settings(pretrained=start))
    task, examples, rows = prepared.task, prepared.examples, np.arange(60)
    (recipe,) = task.model.plan(examples, prepared.split, None, TrainContext()).candidates
    network = task.model.init_model(examples, Job("start", recipe, 0, rows, rows[:0])).eval()
    network.head.dense.rest[-1] = torch.nn.Identity()
    found = network(*task.model.batch(examples, None, "cpu", rows, None).inputs).numpy(force=True)
    np.testing.assert_allclose(found, [*runs[model].predict(data)["features"]], atol=2e-4)


def test_the_classifier_learns_and_needs_the_belief_net_no_more(tmp_path):
    net = rung.train(shapes()[0], model="dbn", hidden=[16, 16], epochs=20, out=tmp_path / "net")
    run = rung.train(shapes(), pretrained=str(net.path), epochs=30, learning_rate=0.02)
    net.path.rename(tmp_path / "gone")
    assert rung.load(run.path).evaluate(shapes(seed=1)).scores["accuracy"].value == 1


def test_a_budget_becomes_epochs():
    prepared = prepare(Sources(shapes(2000)[0]), Settings(model="dbn", hidden=[8, 8]))
    plan = prepared.task.model.plan(prepared.examples, prepared.split, 2.0, TrainContext())
    assert plan.counts == {"epochs": plan.candidates[0].epochs}


def test_a_code_that_is_never_used_is_a_finding():
    run = rung.train(shapes(120)[0], model="vae", hidden=8, latent=2, kl_weight=1e4, epochs=20)
    assert "dead-units" in [one.kind for one in run.findings]
