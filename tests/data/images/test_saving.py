import numpy as np
import pytest
from PIL import Image
from PIL.PngImagePlugin import PngInfo

from rung.core.errors import RungError
from rung.data.images.saving import is_signed, save_images


@pytest.mark.parametrize(("name", "mode"), [("a.png", "P"), ("a.png", "RGB"), ("a.jpg", "RGB")])
def test_an_image_that_the_user_has_corrected_is_not_replaced(name, mode, tmp_path):
    values = np.random.default_rng(0).integers(0, 4, (16, 16), np.uint8)
    image, path = Image.fromarray(60 * values).convert(mode), tmp_path / name
    for _ in range(2):
        save_images([image], [path])
    with Image.open(path) as edited:
        edited.paste(1, (0, 0, 8, 8))
        (text := PngInfo()).add_text("comment", edited.info["comment"])
        edited.save(path, pnginfo=text)
    before = path.read_bytes()
    assert is_signed(path)
    with pytest.raises(RungError, match="--overwrite"):
        save_images([image], [path])
    assert path.read_bytes() == before
    save_images([image], [path], overwrite=True)
    assert path.read_bytes() != before
