import shutil
import subprocess
from pathlib import Path

import pytest

from rung.core.errors import RungError
from rung.data.text import abc
from rung.data.text.corpus import PASSAGE, is_spaced, items_of, kind_of, read_corpus
from rung.settings import Reading
from tests.made_texts import THINGS, chants, written

TUNES = ["T:One\nM:4/4\nL:1/4\nK:C\nCDEF|GABc|", "T:100\\% two\nM:3/4\nL:1/4\nK:G\nGAB|d3|"]
BOOK = f"%abc-2.1\n\nX: 1\n% by ear\n{TUNES[0]} % slowly\n \nSome remarks.\n\nX:2\n{TUNES[1]}\n"


@pytest.mark.parametrize(
    ("text", "kind"),
    [
        ("\n".join(THINGS) + "\n\n\n", "lines"),
        ("\n".join([*THINGS, "", *THINGS]), "lines"),
        ("and so it ended. Then they\nall went home to sleep\n" * 9, "running"),
        ("\n\n".join(chants()), "running"),
        ("\n".join([*THINGS, "word " * 300]), "running"),
        ("a few\nlines", "running"),
        ("", "running"),
        (BOOK, "tunes"),
    ],
    ids=["names", "one gap", "wrapped", "paragraphs", "a long line", "short", "empty", "tunes"],
)
def test_the_kind_of_a_corpus_is_known_from_its_text(text, kind):
    assert kind_of(text) == kind


@pytest.mark.parametrize(
    "text", ["\n\n".join(chants()), "很好吃。" * 300, " " * 600 + "a"], ids=["prose", "han", "gap"]
)
def test_passages_are_short_and_join_to_give_the_text(text):
    passages = items_of(text, "running")
    assert "".join(passages) == text
    assert max(map(len, passages)) <= 2 * PASSAGE


def test_passages_keep_words_whole():
    text = " ".join(chants())
    assert [word for one in items_of(text, "running") for word in one.split()] == text.split()


def test_lines_and_tunes_come_without_what_surrounds_them():
    assert items_of(" ada \n\nbo\x85b\n", "lines") == ["ada", "bo\x85b"]
    assert items_of(BOOK, "tunes") == TUNES


def test_a_folder_gives_its_texts_in_order_or_else_its_tunes():
    written(Path("c/picture.png"), "x")
    with pytest.raises(RungError, match=r"no file that ends in \.txt"):
        read_corpus(Path("c"), Reading())
    written(Path("c/b.txt"), "two\n")
    written(Path("c/a.md"), "one")
    assert read_corpus(Path("c"), Reading()) == "one\ntwo\n"
    for number, tune in enumerate(TUNES):
        written(Path(f"c/{number}.ABC"), f"A remark\nX:1\n{tune}")
    assert items_of(read_corpus(Path("c"), Reading()), "tunes") == TUNES


@pytest.mark.parametrize(
    ("texts", "spaced"), [(chants(), True), (THINGS, False), (["很好吃" * 9 + " 快"], False)]
)
def test_spaced_words_are_told_from_names_and_chinese(texts, spaced):
    assert is_spaced(texts) == spaced


@pytest.mark.parametrize(
    "tune",
    [
        "",
        "T:a\nCDE|",
        "T:a\nCDE|\nK:C\nCDE|",
        "K:C\nW:a face\n||",
        "K:C\n|:C:|:D|",
        "P:AB\nK:C\nP:A\nC|",
    ],
)
def test_a_tune_needs_a_header_a_key_notes_its_parts_and_its_repeats(tune):
    assert abc.is_whole(TUNES[0])
    assert abc.is_whole("P:A2B\nK:C\nP:A\n|:C::D:|\nP:B\nE|")
    assert not abc.is_whole(tune)


@pytest.mark.skipif(not shutil.which("abc2midi"), reason="needs abc2midi")
def test_abc2midi_plays_every_note_of_what_a_model_wrote():
    text = "X:9\n" + TUNES[0].replace("|", "|\n\n")
    written(Path("a.abc"), [abc.as_tune(text, 3)])
    done = subprocess.run(["abc2midi", "a.abc"], capture_output=True, text=True, check=True)
    assert "Error" not in done.stdout
    midi = Path("a3.mid").read_bytes()
    assert all(bytes([0x90, pitch]) in midi for pitch in (60, 62, 64, 65, 67, 69, 71, 72))


def test_a_licence_and_a_readme_are_no_part_of_a_corpus(tmp_path):
    for name in ("LICENSE.txt", "README.md", "recitation.txt", "license_plates.txt"):
        written(tmp_path / name, name)
    assert read_corpus(tmp_path, Reading()) == "license_plates.txt\nrecitation.txt\n"
