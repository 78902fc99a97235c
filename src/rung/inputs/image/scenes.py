"""Whole images, letterboxed into one frame: the input of boxes, masks, points and faces."""

import os
import posixpath
import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, Self, cast

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from rung.core import progress
from rung.core.errors import RungError
from rung.core.records import Finding, Role, Shown
from rung.data.images import IMAGES, DecodedImages, Listing, open_image
from rung.data.images.decoding import Size, allocate, decode_whole, letterbox_position
from rung.data.images.tones import Tones
from rung.data.input_spec import InputSpec
from rung.data.scenes import Scenes, kind_of
from rung.data.scenes.documents import IMAGE_ID
from rung.data.scenes.layout import FolderLayout
from rung.data.scenes.mask_folders import mask_files
from rung.data.scenes.upright import make_upright
from rung.data.table import Table
from rung.data.trees import is_tree, portable_name
from rung.inputs import file_dataset
from rung.inputs.image import augmentation, image_stats
from rung.inputs.image.input_config import ImageBackbone, fresh_encoder
from rung.nets.vision.trunks import PLAIN
from rung.nets.vision.vit import VisionTransformer
from rung.settings import Settings
from rung.targets.scenes import Annotated, ScenesT
from rung.task import (
    Examples,
    Input,
    Raw,
    State,
)
from rung.training.kernels import float32_kernels
from rung.training.memory import reuse_freed_memory
from rung.training.transfer import Deferred, take_rows, to_device

if TYPE_CHECKING:
    from PIL.Image import Image

_EXPORTED_COPY = re.compile(r"(.+)\.rf\.[0-9a-f]{8,}\.\w+")
_GUIDE_MAPS = "guide maps"
BATCH = 8


@dataclass(frozen=True)
class FrameConfig:
    """How images reach the network.

    ``guide`` is the config of a frozen vision Transformer, which reads each image once, as ``grid``
    patches. ``coarsest`` is the last stride of a backbone, and ``revision`` the commit on the Hub
    that its weights came from. ``voc_origin`` is the setting that its boxes were read with: a run
    of the first release has stored none, and counted from 0.
    """

    frame: Size
    channels: int
    backbone: str
    pretrained: bool
    guide: dict[str, Any] | None = None
    grid: Size = (0, 0)
    coarsest: int = 32
    tones: Tones = field(default_factory=Tones)
    revision: str | None = None
    voc_origin: Literal[0, 1] = 0

    @property
    def takes_widths(self) -> bool:
        """Whether the setting ``channels`` applies. A published architecture has its own."""
        return self.backbone == PLAIN or bool(self.guide)

    @property
    def widths(self) -> tuple[int, ...]:
        """The usual ``channels``. Beside a guide, the trunk need not see far."""
        return (16, 32, 64) if self.guide else (16, 32, 64, 128, 128)


@dataclass(frozen=True, eq=False)
class Frames:
    """Decoded images, each letterboxed into the network's frame.

    ``columns`` are what their labels say of them, such as the size of their objects.
    """

    scenes: Scenes
    decoded: DecodedImages
    columns: pd.DataFrame = field(default_factory=pd.DataFrame)

    @property
    def pixels(self) -> np.ndarray:
        return self.decoded.pixels

    def size(self, row: int) -> tuple[int, int]:
        """The image's own width and height."""
        width, height = self.decoded.sizes[row]
        return int(width), int(height)

    def place(self, row: int) -> tuple[int, int, int, int]:
        """The left, top, width and height of the image within the frame."""
        return letterbox_position(self.size(row), (self.pixels.shape[2], self.pixels.shape[3]))

    def into_frame(self, row: int, points: Any) -> np.ndarray:
        """Map ``points``, whose last axis is x and y by turns, from the image to the frame."""
        left, top, *size = self.place(row)
        pairs = np.reshape(np.asarray(points, float), (-1, 2))
        return (pairs * size / self.size(row) + (left, top)).reshape(np.shape(points))

    def into_image(self, row: int, points: np.ndarray) -> np.ndarray:
        """Map ``points`` from the frame back to the image."""
        left, top, *size = self.place(row)
        pairs = points.reshape(-1, 2).astype(float)
        return ((pairs - (left, top)) * self.size(row) / size).reshape(points.shape)


@dataclass(frozen=True, eq=False)
class SceneFiles(Annotated[ScenesT]):
    """The annotated images of all sources, in the ``form`` that ``backbone`` takes."""

    frames: Frames
    form: FrameConfig
    backbone: ImageBackbone


@dataclass(frozen=True)
class _Config:
    form: FrameConfig


@dataclass(frozen=True, eq=False)
class SceneInput(augmentation.AugmentedImages, Input[Frames]):
    """Images in the frame of ``form``. ``guide`` is any frozen vision Transformer."""

    form: FrameConfig
    guide: VisionTransformer | None = None

    @classmethod
    def fit(
        cls,
        raw: Raw[SceneFiles],
        examples: Examples,
        train: np.ndarray,
        target: Any,
        settings: Settings,
    ) -> tuple[Self, Examples[Frames]]:
        guide = cast(VisionTransformer | None, raw.content.backbone.encoder)
        return cls(settings, raw.content.form, guide), examples.with_inputs(raw.content.frames)

    def state(self) -> State:
        return State.of(_Config(self.form), self.guide.state_dict() if self.guide else {})

    @classmethod
    def restore(cls, state: State, settings: Settings) -> Self:
        if (form := state.config(_Config).form).guide is None:
            return cls(settings, form)
        (guide := fresh_encoder(form.guide)).load_state_dict(state.tensors)
        return cls(settings, form, cast(VisionTransformer, guide))

    def read(
        self, source: Any, target: Any, labelled: bool, keep: Sequence[str]
    ) -> tuple[Examples[Frames], Scenes]:
        scenes = self.list_scenes(source, target, labelled, keep)
        if labelled:
            file_dataset.check_one_set(scenes.listing)
        examples = self.decode(scenes)
        groups = groups_of([scenes.listing], self.settings) if labelled else None
        kept = {name: scenes.listing.table.cells[name] for name in keep}
        return replace(examples, groups=groups, kept=kept), examples.inputs.scenes

    def list_scenes(self, source: Any, target: Any, labelled: bool, keep: Sequence[str]) -> Scenes:
        """List new images. Unlabelled, they leave masks out, and a table gives each once."""
        settings = self.settings
        if "voc_origin" not in settings.given():
            settings = settings.changed(voc_origin=self.form.voc_origin)
        if labelled:
            return target.list_scenes(source, settings)
        annotated = kind_of(source, settings.changed(task=None, target=())) not in (None, "tags")
        is_folder = isinstance(source, str | os.PathLike) and is_tree(Path(source).expanduser())
        if annotated and not (keep or is_folder):
            return target.list_scenes(source, settings).to_predict()
        files = file_dataset.list_unlabelled(IMAGES, source, keep, settings)
        if not annotated:
            return Scenes(files, ())
        if keep:
            rows = np.flatnonzero(~pd.Series(files.ids).duplicated()).tolist()
            cells = {n: files.table.cells[n].iloc[rows].reset_index(drop=True) for n in keep}
            return Scenes(_take(files, rows, cells), ())
        layout = FolderLayout.of(Path(source).expanduser(), settings)
        masks, known = mask_files(layout), Scenes(files, ())
        rows = [row for row, picture in enumerate(files.items) if str(picture) not in masks]
        if layout.ending(".json"):  # Results keep COCO's ids. Labels that do not fit are no matter.
            with suppress(RungError):
                known = target.list_scenes(source, settings)
        ids = dict(
            zip(known.listing.ids, known.listing.table.cells.get(IMAGE_ID, ()), strict=False)
        )
        cells = (
            {IMAGE_ID: pd.Series(files.ids[rows]).map(ids)} if {*files.ids[rows]} <= {*ids} else {}
        )
        return replace(known, listing=replace(_take(files, rows, cells), notes=()), marks=())

    def decode(self, scenes: Scenes) -> Examples[Frames]:
        """Decode images into their frames, and move any annotations to their upright pixels."""
        files, form, notes = scenes.listing, self.form, list[Finding]()
        decoded = decode_whole(files, form.frame, form.channels, self.settings, form.tones)
        if scenes.marks:
            marks, notes = make_upright(files, scenes.marks, decoded.sizes)
            scenes = replace(scenes, marks=tuple(marks))
        notes += file_dataset.unreadable_notes(decoded.errors, files, bool(scenes.marks))
        frames = Frames(scenes, decoded)
        return Examples(frames, files.ids, errors=decoded.errors, notes=(*files.notes, *notes))

    def spec(self) -> InputSpec:
        return InputSpec("image")

    def roles(self) -> tuple[Role, ...]:
        form = self.form
        (height, width), colour = form.frame, "grey" if form.channels == 1 else "colour"
        way = "into the pretrained" if form.pretrained else "into"
        way = "through the frozen" if form.guide else way
        return (Role(f"{width} × {height} {colour} pixels", "image", f"{way} {form.backbone}"),)

    def inference_size(self, device: str) -> int:
        return BATCH

    def tensors(self, examples: Examples[Frames], rows: np.ndarray, device: str) -> list[Tensor]:
        """What the network takes: the images ``rows``, and any guide's maps of them."""
        maps = self.guide_maps(examples, rows, device, keep=False)
        pixels = torch.from_numpy(examples.inputs.pixels[rows]).to(device) / 255
        return [pixels, *map(channels_first, to_device(maps, device))]

    def guide_maps(
        self, examples: Examples[Frames], rows: np.ndarray, device: str, keep: bool
    ) -> list[Tensor | Deferred]:
        """Any guide's feature maps: float16 [n, rows, columns, width], as ``take_rows`` gives."""
        if self.guide is None:
            return []
        if _GUIDE_MAPS in examples.cache:
            return [take_rows(examples.cache[_GUIDE_MAPS], rows, device, keep)]
        return [torch.from_numpy(self._encode(self.guide, examples.inputs.pixels[rows], device))]

    def cache_guide_maps(self, examples: Examples[Frames], device: str) -> None:
        """Compute any guide's feature maps of all images, once, for training."""
        if self.guide and _GUIDE_MAPS not in examples.cache:
            examples.cache[_GUIDE_MAPS] = self._encode(
                self.guide, examples.inputs.pixels, device, True
            )

    def _encode(
        self, guide: VisionTransformer, pixels: np.ndarray, device: str, shown: bool = False
    ) -> np.ndarray:
        """One at a time, so that no image's rounding depends on the others."""
        reuse_freed_memory()
        maps = allocate((len(pixels), *self.form.grid, guide.config["width"]), np.float16)
        guide.eval().to(device)
        with torch.no_grad(), float32_kernels(device):
            for row, image in enumerate(pixels):
                batch = torch.from_numpy(image[None]).to(device) / 255
                maps[row] = (
                    guide.feature_map(batch, self.form.grid)[0].permute(1, 2, 0).numpy(force=True)
                )
                if shown:
                    progress.advance("Computing features", row + 1, len(pixels))
        return maps

    def picture(self, frames: Frames, row: int, side: int | None) -> tuple["Image", float]:
        """An image in colour to draw on, and how many of its pixels one of the original's takes."""
        width, height = frames.size(row)
        zoom, item = side / max(width, height) if side else 1.0, frames.scenes.listing.items[row]
        image = open_image(item, self.settings, side=side, tones=self.form.tones).convert("RGB")
        return image.resize((max(round(zoom * width), 1), max(round(zoom * height), 1))), zoom

    def metadata(self, examples: Examples[Frames], rows: np.ndarray) -> pd.DataFrame:
        frames = examples.inputs
        statistics = image_stats.image_statistics(frames.pixels, frames.decoded.sizes, rows)
        return statistics.assign(
            **{n: cells.to_numpy()[rows] for n, cells in frames.columns.items()}
        )

    def embed(self, examples: Examples[Frames], rows: np.ndarray) -> np.ndarray:
        return image_stats.thumbnails(examples.inputs.pixels, rows)

    def preview(self, examples: Examples[Frames], rows: np.ndarray) -> list[Shown]:
        return [image_stats.jpeg(examples.inputs.pixels[row]) for row in rows]


def _take(files: Listing, rows: list[int], cells: dict[str, pd.Series]) -> Listing:
    table = Table(files.table.source, len(rows), {}, cells)
    return replace(files, ids=files.ids[rows], items=[files.items[n] for n in rows], table=table)


def channels_first(maps: Tensor) -> Tensor:
    """Feature maps from [n, rows, columns, width] to float32 [n, width, rows, columns]."""
    return maps.permute(0, 3, 1, 2).float()


def groups_of(listings: Sequence[Listing], settings: Settings) -> np.ndarray | None:
    """Each image's group, or ``None`` if no two share one.

    By ``--group``, by ``group_pattern``, or else by the frame that Roboflow made copies of.
    """
    try:
        pattern = re.compile(settings.group_pattern or _EXPORTED_COPY)
    except re.error as error:
        raise RungError(f"group_pattern is no regular expression: {error}.") from error
    keys: list[Any] = []
    for files in listings:
        if settings.group and settings.group in files.table.cells:
            keys += [None if pd.isna(c) else str(c) for c in files.table.cells[settings.group]]
        else:
            matches = (
                pattern.search(posixpath.basename(portable_name(name))) for name in files.ids
            )
            keys += [match and (match.groups() or match[0]) for match in matches]
    codes = pd.factorize(pd.Series([key or row for row, key in enumerate(keys)], dtype=object))[0]
    return codes if codes.max() + 1 < len(codes) else None
