import io
import zipfile

import pytest
from PIL import Image

from rung.data.trees import is_image_name


def _png(shade):
    buffer = io.BytesIO()
    Image.new("L", (6, 4), shade).save(buffer, "PNG")
    return buffer.getvalue()


def _contents(files):
    """A list of names gives each image the shade of its place. A dict gives shades or contents."""
    if not isinstance(files, dict):
        files = {name: n if is_image_name(name) else "text" for n, name in enumerate(files)}
    for name, content in files.items():
        content = _png(content) if isinstance(content, int) else content
        yield name, content.encode() if isinstance(content, str) else content


@pytest.fixture
def folder(tmp_path):
    def write(files):
        (root := tmp_path / "data").mkdir(exist_ok=True)
        for name, content in _contents(files):
            (root / name).parent.mkdir(parents=True, exist_ok=True)
            (root / name).write_bytes(content)
        return root

    return write


@pytest.fixture
def archive(tmp_path):
    def write(files):
        with zipfile.ZipFile(tmp_path / "data.zip", "w") as file:
            for name, content in _contents(files):
                file.writestr(name, content)
        return tmp_path / "data.zip"

    return write


@pytest.fixture(params=["folder", "archive"])
def tree(request):
    return request.getfixturevalue(request.param)
