"""Inputs that are the contents of files: images and sound."""

import base64
import re
from abc import abstractmethod
from collections.abc import Sequence
from contextlib import suppress
from io import BytesIO
from typing import Any, ClassVar

import numpy as np

from rung.core.errors import RungError
from rung.data.images.opening import header, too_large
from rung.data.sound.decoding import duration, suffix_of
from rung.serving.kinds.base import Kind
from rung.serving.refusals import over_limit

_DATA_URL = re.compile(r"data:[\w.+/;=, -]{0,100}?;base64,")
_BLANK_SIDE, _BLANK_RATE = 32, 16_000


class Files(Kind):
    """Inputs that are files, as bytes or in base64.

    Sizes come from the files' headers. One without a header is left for its decoder to name.
    """

    folder: ClassVar[str]
    media_type: ClassVar[str]

    def _parse_items(self, items: Sequence[Any]) -> list[Any]:
        return [self._content(item, place) for place, item in enumerate(items)]

    def _content(self, item: Any, place: int) -> bytes:
        if isinstance(item, bytes):
            return item
        if isinstance(item, str):
            text = item[head.end() :] if (head := _DATA_URL.match(item)) else item
            with suppress(ValueError):
                return base64.b64decode("".join(text.split()), validate=True)
        raise RungError(
            f"Input {place} is not a file in base64. Send the {self.input_spec.kind} itself, "
            "that way "
            "or as a multipart upload: the server opens no path and no URL."
        )

    @abstractmethod
    def suffix(self, content: bytes) -> str: ...

    def schema(self) -> dict[str, Any]:
        encoded = {"contentEncoding": "base64", "contentMediaType": self.media_type}
        return {"title": self.input_spec.kind, "type": "string", **encoded}


class Images(Files):
    """Image files, limited by their pixels in all."""

    folder, media_type = "images", "image/*"

    def _check_sizes(self, inputs: Sequence[Any]) -> None:
        pixels, most = 0, self.limits.max_pixels
        for content in inputs:
            try:
                with header(content, "An image", most) as image:
                    pixels += image.width * image.height
            except RungError as error:  # Pillow refuses the largest before it tells their size.
                pixels += (most + 1) * (str(error) == str(too_large("An image", most)))
            if pixels > most:
                raise over_limit("The images are too large", most, "pixels", "max_pixels")

    def suffix(self, content: bytes) -> str:
        with header(content, "An image", self.limits.max_pixels) as image:
            name = (image.format or "png").lower()
        return {"jpeg": ".jpg", "mpo": ".jpg", "jpeg2000": ".jp2"}.get(name, f".{name}")

    def blank(self) -> Any:
        from PIL import Image

        Image.new("L", (_BLANK_SIDE, _BLANK_SIDE), "grey").save(file := BytesIO(), "PNG")
        return file.getvalue()


class Sounds(Files):
    """Sound files, limited by their seconds in all."""

    folder, media_type = "clips", "audio/*"

    def _check_sizes(self, inputs: Sequence[Any]) -> None:
        seconds, most = 0.0, self.limits.max_seconds
        for content in inputs:
            with suppress(RungError):
                seconds += duration(content, "A clip")
        if seconds > most:
            raise over_limit(f"The sound lasts {seconds:,.1f} s", most, "s", "max_seconds")

    def suffix(self, content: bytes) -> str:
        return suffix_of(content)

    def blank(self) -> Any:
        import soundfile

        samples = np.random.default_rng(0).uniform(-0.1, 0.1, _BLANK_RATE // 2)
        soundfile.write(file := BytesIO(), samples, _BLANK_RATE, format="WAV")
        return file.getvalue()
