"""A file that is not read is named for what it is."""

import io
import zipfile

import numpy as np
import pytest
from PIL import Image

from rung.core.errors import RungError
from rung.data.reading import streams
from rung.data.reading.signatures import unreadable


def saved(write):
    write(stream := io.BytesIO())
    return stream.getvalue()


def zipped(stream):
    with zipfile.ZipFile(stream, "w") as archive:
        archive.writestr("a.txt", "text")


NOISE = np.random.default_rng(0).bytes(3000)


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("report.pdf", b"%PDF-1.4\n1 0 obj\n", "is a PDF file"),
        ("shop.db", b"SQLite format 3\0" + NOISE, "is an SQLITE file"),
        ("photo.csv", saved(lambda to: Image.new("L", (4, 4)).save(to, "PNG")), "is a PNG image"),
        ("renamed.csv", saved(zipped), "is a ZIP file"),
        ("rows.npy", saved(lambda to: np.save(to, np.eye(2))), "is a NumPy file"),
        ("frame.RData", NOISE, "is a file of R objects"),
        ("noise.xyz", NOISE, "is a binary file of a kind"),
        ("noise.csv", NOISE, "does not look like text"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_the_refusal_says_what_the_file_is(read, name, content, message):
    with pytest.raises(RungError, match=message):
        read(content, name)


@pytest.mark.parametrize("name", ["BMI", "ID3", "MZ", "GIF"])
def test_a_table_may_begin_as_a_binary_format_does(read, name):
    assert read(f"{name},y\n1,a\n2,b\n").header == (name, "y")


def test_other_readers_name_a_file_likewise(tmp_path):
    (path := tmp_path / "scan.jpg").write_bytes(b"%PDF-1.4\n")
    assert "is a PDF file, which rung does not read as an image" in str(
        unreadable(path, "an image")
    )


def test_utf8_may_begin_after_the_sample_and_may_speak_of_another_charset(read, plain, monkeypatch):
    monkeypatch.setattr(streams, "SAMPLE_BYTES", 4096)
    rows = "".join(f"charset=cp1251,{n}.5\n" for n in range(400))
    assert plain(read(f"name,n\n{rows}Zoë,1\n"))["name"][-1] == "Zoë"
