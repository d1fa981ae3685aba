"""Olympus (Evident) VSI files, through slideio."""

from __future__ import annotations

import threading
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from monai_vstain.slides.base import decoding, import_extra, plausible_mpp
from monai_vstain.slides.choosing import CHANNEL, Choices, is_side_image
from monai_vstain.slides.formats.handles import Handle
from monai_vstain.slides.stack import StackSlide
from monai_vstain.utils import InputError


def _scenes(path: Path) -> list[Any]:
    slide = import_extra("slideio", "vsi", path, "an Olympus VSI file").open_slide(str(path), "VSI")
    scenes = [slide.get_scene(number) for number in range(slide.num_scenes)]
    return [scene for scene in scenes if not is_side_image(scene.name)]


class VsiSlide(StackSlide):
    """One scene of a VSI file. The file itself holds a preview; the pixels are in the folder ``_NAME_`` beside it."""

    format = "VSI"

    def __init__(self, choices: Choices) -> None:
        path, folder = choices.file, choices.file.with_name(f"_{choices.file.stem}_")
        self._choices, self.name, self.files = choices, str(path), (path, folder)
        self._scenes, self._lock = Handle(partial(_scenes, path)), threading.Lock()
        with decoding(path):
            if not any(folder.rglob("*.ets")) or not self._scenes():
                raise InputError(
                    f"{path}: holds only a preview without the .ets files of its folder {folder.name}; "
                    "copy that folder beside it, or export it as OME-TIFF."
                )
            self._number = choices.scene([scene.name for scene in self._scenes()])
            scene = self._scenes()[self._number]
            names = [scene.get_channel_name(channel) for channel in range(scene.num_channels)]
            dtype = np.dtype(scene.get_channel_data_type(0))
            self.rgb = len(names) == 3 and dtype == np.uint8 and not (all(names) and len(set(names)) == 3)
            self._sizes = scene.num_t_frames, scene.num_z_slices, 1 if self.rgb else len(names)
            self._choose(choices, list(zip(("t", "z", CHANNEL), self._sizes, strict=True)), dtype, 3 if self.rgb else 1)
            self.rgb = self.rgb and self.channels == 3
            self._name_channels(names, 2, self._sizes)
            sizes = [scene.get_zoom_level_info(level).size for level in range(scene.num_zoom_levels)]
            self.levels = [(size.height, size.width) for size in sizes] or [scene.size[::-1]]
            x, y = scene.resolution
        self.mpp = plausible_mpp((y * 1e6, x * 1e6))
        self.check_limits()
        self.close()

    def __reduce__(self) -> tuple[type, tuple[Choices]]:
        return VsiSlide, (self._choices,)

    def _plane(self, number: int, top: int, left: int, height: int, width: int, level: int) -> np.ndarray:
        t, z, channel = map(int, np.unravel_index(number, self._sizes))
        which = {"channel_indices": [0, 1, 2] if self._samples == 3 else [channel], "slices": (z, z + 1)}
        with self._lock, decoding(self.name):
            scene = self._scenes()[self._number]
            read = partial(scene.read_block_from_level, level) if level else scene.read_block
            pixels = read((left, top, width, height), frames=(t, t + 1), **which)
        return pixels.reshape(height, width, -1).transpose(2, 0, 1)

    def close(self) -> None:
        self._scenes.drop()
