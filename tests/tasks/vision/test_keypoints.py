import numpy as np
import pytest
import torch
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

import rung
from rung.settings import Recipe, Settings
from rung.targets import point_schemes as scheme
from rung.task import Sources
from rung.workflows.train.preparation import prepare
from tests import made_scenes as made

QUICK = made.TINY | {"epochs": 25, "learning_rate": 0.01, "device": "cpu"}


def table(folder, change=lambda frame: frame, **scenes):
    change(made.point_table(folder, made.scenes(most=1, **scenes))).to_csv(
        folder / "points.csv", index=False
    )
    return folder / "points.csv"


def test_it_learns_past_hidden_points_and_nme_is_as_defined(tmp_path):
    def hide(frame):
        return frame.assign(foot_x=frame["foot_x"].where(frame.index % 3 > 0))

    run = rung.train(table(tmp_path / "a", hide, count=60), nme_points=[0, 1], **QUICK)
    true = made.point_table(tmp_path / "b", made.scenes(9, seed=2, most=1)).iloc[:, 1:]
    found = run.predict(source := table(tmp_path / "b", count=9, seed=2), pictures="drawn")
    misses = np.hypot(*(found[true.columns] - true).to_numpy().reshape(9, 3, 2).T)
    expected = np.mean(misses / (true["right_top_x"] - true["left_top_x"]).to_numpy())
    assert run.evaluate(source).scores["nme"].value == pytest.approx(expected) and expected < 0.25
    run.predict(source, out=tmp_path / "b/images/found.json")
    assert run.evaluate(tmp_path / "b/images/found.json").scores["nme"].value == 0
    run.predict(source, out="results.json")
    known = COCO(tmp_path / "b/images/found.json")
    scorer = COCOeval(known, known.loadRes("results.json"), "keypoints")
    scorer.params.kpt_oks_sigmas = np.full(3, 0.05)
    scorer.evaluate(), scorer.accumulate(), scorer.summarize()
    assert scorer.stats[0] == pytest.approx(1)


def test_a_flip_swaps_left_and_right(tmp_path):
    prepared = prepare(Sources(table(tmp_path)), Settings())
    plain, flipped = (
        prepared.task.model.batch(prepared.examples, recipe, "cpu", np.arange(4), torch.Generator())
        for recipe in (None, Recipe(flip=1))
    )
    expected = plain.targets[0][:, [1, 0, 2]] * torch.tensor([-1, 1]) + torch.tensor(
        [plain.inputs[0].shape[3], 0]
    )
    torch.testing.assert_close(flipped.targets[0], expected)


def test_there_are_no_flips_unless_the_pairs_are_known(tmp_path):
    source = table(
        tmp_path, lambda f: f.set_axis(["image", "x0", "y0", "x1", "y1", "x2", "y2"], axis=1)
    )
    assert prepare(Sources(source), Settings()).task.model.defaults()["flip"] == 0
    assert (
        prepare(Sources(source), Settings(mirror_pairs=[[0, 1]])).task.model.defaults()["flip"]
        == 0.5
    )
    with pytest.raises(rung.RungError, match="mirror_pairs"):
        rung.check(source, flip=0.5)


@pytest.mark.parametrize(
    ("names", "expected"),
    [
        (["nose", "LeftEye", "RightEye"], (0, 2, 1)),
        (["r_ankle", "l_ankle", "tail"], (1, 0, 2)),
        (["left_fin", "tail"], None),
        (["head", "tail"], None),
    ],
)
def test_pairs_by_name(names, expected):
    assert scheme.mirror(names, False, Settings()) == expected


def test_sixty_eight_points_are_a_face_only_if_they_mirror_as_one():
    points = np.random.default_rng(0).normal(size=(5, 68, 2))
    assert not scheme.is_face(points)
    assert scheme.is_face(points + points[:, list(scheme.swaps(scheme.FACE_PAIRS, 68))] * (-1, 1))


def test_one_object_is_located_and_named(tmp_path):
    run = rung.train(made.voc(tmp_path, made.scenes(60, most=1)), task="keypoints", **QUICK)
    assert run.scores["test"]["iou"].value > 0.6 and run.scores["test"]["accuracy"].value > 0.9
    assert list(run.predict(tmp_path)) == ["id", "prediction", "xmin", "ymin", "xmax", "ymax"]
