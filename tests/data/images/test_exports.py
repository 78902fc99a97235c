"""Tables of images and sound as data hubs, competitions and labelling tools lay them out."""

import json

import numpy as np
import pandas as pd
import pytest

from rung.core.errors import RungError
from rung.data.images import IMAGES, decode
from rung.data.media.layouts import holds, unused_files_notes
from rung.data.sound.medium import SOUND
from rung.inputs.file_dataset import list_labelled, list_training, list_unlabelled
from rung.settings import Settings
from tests import made_exports as exports
from tests.made_scenes import text
from tests.made_sounds import recorded

SETTINGS = Settings()
LABELS = ["cat", "dog", "dog", "cat"]


def read(source, **settings):
    """Each image's shade, label and split."""
    assert holds(IMAGES, source, SETTINGS)
    files, (name,) = list_training(IMAGES, source, Settings(**settings))
    labels = files.table.columns[name].cells(np.arange(len(files))).tolist()
    return list(zip(shades(files), labels, files.part.tolist(), strict=True))


def shades(files):
    return decode(files, 4, 1, SETTINGS).pixels[:, 0, 0, 0].tolist()


def rows(first=1, part=0):
    return [(first + number, label, part) for number, label in enumerate(LABELS)]


def images(pattern, first=1):
    return {pattern.format(number): first + number for number in range(4)}


def parquet(path, files, column="image"):
    cells = [{"bytes": file.read_bytes(), "path": None} for file in files]
    features = {"label": exports.class_label(["dog", "cat"])}
    return exports.hub_parquet(path, {column: cells, "label": [1, 0, 0, 1]}, features)


def test_a_hub_s_parquet_holds_the_images_and_names_the_classes(folder, tmp_path):
    files = sorted(folder({f"{shade:02}.png": shade for shade in range(1, 13)}).iterdir())
    names = ("train-00000-of-00002", "train-00001-of-00002", "validation-00000-of-00001")
    shards = [
        parquet(tmp_path / f"hub/data/{n}.parquet", files[4 * i :][:4]) for i, n in enumerate(names)
    ]
    assert read(shards[0]) == rows() and not holds(SOUND, shards[0], SETTINGS)
    assert read(tmp_path / "hub") == rows() + rows(5) + rows(9, 1)
    assert shades(list_labelled(IMAGES, shards[2], ["label"], SETTINGS)) == [9, 10, 11, 12]
    assert shades(list_unlabelled(IMAGES, pd.read_parquet(shards[1]), [], SETTINGS)) == [5, 6, 7, 8]


def test_a_hub_s_parquet_holds_sound(tmp_path):
    clips = [recorded(tmp_path / f"{n}.flac", np.full(800, n / 10)) for n in range(4)]
    path = parquet(tmp_path / "hub/train.parquet", clips, "audio")
    assert holds(SOUND, path, SETTINGS) and not holds(IMAGES, path, SETTINGS)
    assert list_training(SOUND, path, SETTINGS)[0].items == [clip.read_bytes() for clip in clips]


def test_each_split_has_its_own_metadata_file(tree):
    lines = (
        json.dumps({"file_name": f"{n}.png", "label": label}) for n, label in enumerate(LABELS)
    )
    tables = dict.fromkeys(("train/metadata.jsonl", "test/metadata.jsonl"), "\n".join(lines))
    source = tree(images("train/{}.png") | images("test/{}.png", 5) | tables)
    assert sorted(read(source)) == rows() + rows(5, 2)


def test_roboflow_s_columns_of_flags_are_all_targets(folder):
    table = "filename, ripe, torn\n" + "".join(f"{n}.png, {n % 2}, {n // 2}\n" for n in range(4))
    source = folder(images("train/{}.png") | {"train/_classes.csv": table})
    assert list_training(IMAGES, source, SETTINGS)[1] == ["ripe", "torn"]


@pytest.mark.parametrize(
    ("table", "train", "test"),
    [
        ("train.csv", "train_images/{}.jpg", "test_images/{}.jpg"),
        ("trainLabels.csv", "train/{}.png", "test/{}.png"),
        ("train.csv", "jpeg/train/{}.jpg", "jpeg/test/{}.jpg"),
    ],
)
def test_kaggle_s_ids_name_the_files_of_their_own_split(folder, table, train, test):
    labels = "site,id,label\n" + "".join(f"a,{n},{label}\n" for n, label in enumerate(LABELS))
    unlabelled = dict.fromkeys(("test.csv", "sampleSubmission.csv"), "site,id\na,3\na,0\na,1\n")
    source = folder(images(train) | images(test, 5) | {table: labels} | unlabelled)
    assert read(source / table) == read(source) == read(source, target="label") == rows()
    for name in unlabelled:
        assert shades(list_unlabelled(IMAGES, source / name, [], SETTINGS)) == [8, 5, 6]


def test_a_table_is_not_taken_for_images_that_merely_lie_beside_it(folder):
    table = "id,stars\n" + "".join(f"{number},{number % 4}\n" for number in range(40))
    assert not holds(IMAGES, folder(images("images/{}.png") | {"t.csv": table}) / "t.csv", SETTINGS)


def numbered(folder, header, row):
    table = f"{header}\n" + "".join(row.format(n, 3 - n, LABELS[n]) + "\n" for n in range(4))
    return folder(images("images/{}.png") | {"t.csv": table}) / "t.csv"


@pytest.mark.parametrize("target", [(), ("y",)])
def test_numbers_that_any_numbered_images_would_match_leave_a_table_a_table(folder, target):
    settings = Settings(target=target)
    path = numbered(folder, "age,y", "{0},{2}")
    assert not holds(IMAGES, path, settings) and not unused_files_notes(IMAGES, path, settings)
    path = numbered(folder, "age,customer_id,y", "{1},{0},{2}")
    assert not holds(IMAGES, path, settings)
    (note,) = unused_files_notes(IMAGES, path, settings)
    assert "--set image_column=customer_id" in note.advice
    assert holds(IMAGES, path, settings.changed(image_column="customer_id"))
    assert holds(IMAGES, path, settings.changed(drop=("age",)))


def test_the_key_names_the_files_and_a_note_says_so(folder):
    path = numbered(folder, "age,id,label", "{1},{0},{2}")
    files, _ = list_training(IMAGES, path, Settings(target="label"))
    assert shades(files) == [1, 2, 3, 4] and "column 'id'" in files.notes[-1].message


def test_ids_that_are_no_bare_numbers_name_files_beside_other_columns(folder):
    table = "isic_id,age,label\n" + "".join(f"IS_{n},{n},{LABELS[n]}\n" for n in range(4))
    source = folder(images("train/IS_{}.png") | {"train.csv": table}) / "train.csv"
    assert read(source, target="label") == rows()


def test_a_table_of_paths_needs_no_header(folder):
    table = "".join(f"{number}.png,{word}\n" for number, word in enumerate("abcd"))
    assert [row[0] for row in read(folder(images("{}.png") | {"t.csv": table}))] == [1, 2, 3, 4]


def test_an_ending_that_two_paths_share_is_refused(folder):
    table = "file,label\nold/a/1.png,x\nold/b/1.png,y\nold/a/2.png,y\n"
    with pytest.raises(RungError, match="both end as"):
        read(folder(images("pics/{}.png") | {"t.csv": table}))


def studio(folder, form, field, name, kind, answers):
    tasks = [
        exports.label_studio_task(
            number + 1,
            {field: f"/data/upload/1/{number}abcdef0-{name.format(number)}"},
            [{"from_name": kind[0], "type": kind[1], "value": {kind[2]: answer}}],
        )
        for number, answer in enumerate(answers)
    ]
    return exports.label_studio_export(folder, form, tasks)


@pytest.mark.parametrize("form", exports.LABEL_STUDIO_FORMS)
def test_label_studio_s_choices_are_the_only_column(folder, form):
    home, kind = folder(images("photos/{}.png")), ("animal", "choices", "choices")
    export = studio(home, form, "image", "{}.png", kind, [[label] for label in LABELS])
    assert read(export) == read(home) == rows()
    studio(home, form, "image", "{}.png", kind, [["cat"], ["cat", "dog"], ["dog"], ["cat", "dog"]])
    assert list_training(IMAGES, export, SETTINGS)[0].table.columns["animal"].type.kind == "labels"


def transcripts(source):
    assert holds(SOUND, source, SETTINGS)
    files, (name,) = list_training(SOUND, source, SETTINGS, ({"transcript"},))
    cells = files.table.columns[name].cells(np.arange(len(files)))
    return [(clip.stem, cell) for clip, cell in zip(files.items, cells, strict=True)]


SAID = ['"go on, then', "in ten days, or so", 'he said "no", twice', "fine"]


@pytest.mark.parametrize("form", exports.LABEL_STUDIO_FORMS)
def test_label_studio_s_transcripts(tmp_path, form):
    for number in range(4):
        recorded(tmp_path / f"audio/{number}.wav", np.zeros(80))
    kind = "transcription", "textarea", "text"
    export = studio(tmp_path, form, "audio", "{}.wav", kind, [[words] for words in SAID])
    assert transcripts(export) == list(zip("0123", SAID, strict=True))


@pytest.mark.parametrize(
    "line", ["LJ-{0}|{2}|{1}", "LJ-{0}|{1}", "LJ-{0}|{1}|", "DUMMY/LJ-{0}.wav|7|{1}"]
)
def test_ljspeech_has_no_header_and_no_quoting(tmp_path, line):
    for number in range(4):
        recorded(tmp_path / f"wavs/LJ-{number}.wav", np.zeros(80))
    lines = (line.format(n, words, words.replace("ten", "10")) for n, words in enumerate(SAID))
    table = text(tmp_path / "metadata.csv", "\n".join(lines))
    expected = [(f"LJ-{number}", words) for number, words in enumerate(SAID)]
    assert transcripts(table) == transcripts(tmp_path) == expected


def test_two_versions_of_a_table_are_not_joined(folder):
    table = "file,label\n" + "".join(f"../{n}.png,{label}\n" for n, label in enumerate(LABELS))
    with pytest.raises(RungError, match="both label"):
        read(folder(images("{}.png") | {"v1/labels.csv": table, "v2/labels.csv": table}))


def test_a_class_folder_that_begins_like_the_table_hides_no_files(folder):
    files = {"all/database/0.png": 1, "all/b/1.png": 2, "all/b/2.png": 3, "all/c/3.png": 4}
    table = "id,label\n" + "".join(f"{n},{label}\n" for n, label in enumerate(LABELS))
    assert read(folder(files | {"data.csv": table}), target="label") == rows()
