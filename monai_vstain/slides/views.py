"""Slides made of other slides: joined files, chosen channels, another pixel size."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np
from scipy import sparse

from monai_vstain.slides.base import Slide
from monai_vstain.utils import InputError

MPP_TOLERANCE = 0.05
_BAND_PX = 1 << 24


class SlideView(Slide):
    """A slide that shows ``source`` unchanged, until a subclass or an attribute says otherwise."""

    def __init__(self, source: Slide) -> None:
        self.source = source
        self.name, self.files, self.format, self.levels = source.name, source.files, source.format, source.levels
        self.channel_names, self.dtype, self.rgb = source.channel_names, source.dtype, source.rgb
        self.mpp, self.provenance, self.choices = source.mpp, source.provenance, source.choices
        self.flat_fielded, self.picked = source.flat_fielded, source.picked
        self.icc, self.canvas, self.channels_chosen = source.icc, source.canvas, source.channels_chosen

    def downsample(self, level: int) -> float:
        return self.source.downsample(level)

    def _read(self, top: int, left: int, height: int, width: int, level: int) -> np.ndarray:
        return self.source.read((top, left), (height, width), level)

    def _written(self, indices: Sequence[int], *region: int) -> np.ndarray:
        """That of ``source``, on this view's grid."""
        source, (top, left, height, width, level) = self.source, region
        indices = indices if self.channels == source.channels else range(source.channels)
        if self.levels == source.levels:
            return source._written(indices, *region)
        steps = np.divide(source.shape, self.shape) * self.downsample(level)
        level = source.level_for(steps.min())
        steps /= source.downsample(level)
        rows, columns = (
            ((np.arange(start, start + count) + 0.5) * step).astype(int).clip(max=side - 1)
            for start, count, step, side in zip((top, left), (height, width), steps, source.levels[level], strict=True)
        )
        first, span = int(columns[0]), int(columns[-1] - columns[0]) + 1
        bands = np.array_split(rows, min(height, math.ceil(height * steps[0] * span / _BAND_PX)))
        return np.concatenate(
            [
                source._written(indices, int(band[0]), first, int(band[-1] - band[0]) + 1, span, level)[band - band[0]][
                    :, columns - first
                ]
                for band in bands
            ]
        )

    def close(self) -> None:
        self.source.close()


class RelabelledSlide(SlideView):
    """The pixels of ``source``, for a name or pixel size of its own."""

    def _read_channels(self, indices: Sequence[int], *region: int) -> np.ndarray:
        return self.source._read_channels(indices, *region)


def _require_one_hue(slide: Slide) -> None:
    """Refuse a colour file that merges several channels. Grey, as of a scale bar or a raised black, is no hue."""
    pixels = thumbnail(slide, 768).reshape(3, -1).astype(np.float32)
    top, grey = np.percentile(pixels.max(axis=0), 99.9), pixels.min(axis=0)
    chroma = pixels - grey
    coloured = chroma.max(axis=0) > 0.2 * top
    if coloured.sum() < 0.001 * len(coloured):
        return
    hues = chroma[:, coloured] / np.linalg.norm(chroma[:, coloured], axis=0)
    usual = np.median(hues, axis=1)
    other = usual @ hues < math.cos(math.radians(25)) * np.linalg.norm(usual)
    spreads = np.linalg.eigvalsh(np.cov(pixels))
    over_grey_channel = (grey > 0.3 * top).mean() > 0.1 and spreads[1] > 0.05 * spreads[2]
    if other.mean() > 0.01 or not usual.any() or over_grey_channel:
        raise InputError(
            f"{slide.name}: has several hues, so it is not one channel; export each channel as a file of its own, "
            "or give this file alone."
        )


class JoinedSlide(SlideView):
    """Files of one size as the channels of one slide. A file of one hue counts by its largest component."""

    def __init__(self, parts: Sequence[Slide], any_hues: bool = False) -> None:
        super().__init__(parts[0])
        self.parts, self.name = parts, "|".join(part.name for part in parts)
        if any((part.shape, part.dtype) != (self.shape, self.dtype) for part in parts):
            found = ", ".join(f"{part.shape[1]} x {part.shape[0]} {part.dtype}" for part in parts)
            raise InputError(f"{self.name}: joined files need one size and bit depth, but are {found}.")
        sizes = [part.mpp for part in parts if part.mpp]
        if sizes and not np.allclose(sizes, sizes[0], rtol=MPP_TOLERANCE):
            raise InputError(f"{self.name}: joined files need one pixel size, but have {sizes} µm.")
        self.mpp, self.rgb = sizes[0] if sizes else None, False
        self.files = tuple(file for part in parts for file in part.files)
        self.picked = tuple(path for part in parts for path in part.picked)
        self.choices = "|".join(part.choices for part in parts)
        self.channel_names = tuple(name for part in parts for name in (("",) if part.rgb else part.channel_names))
        if any(part.levels != self.levels for part in parts):
            self.levels = [self.shape]
        self.check_limits()
        for part in parts:
            if part.rgb and not any_hues:
                with part:
                    _require_one_hue(part)

    def _read(self, top: int, left: int, height: int, width: int, level: int) -> np.ndarray:
        regions = ((part.rgb, part.read((top, left), (height, width), level)) for part in self.parts)
        return np.concatenate([region.max(axis=0, keepdims=True) if rgb else region for rgb, region in regions])

    def _written(self, indices: Sequence[int], *region: int) -> np.ndarray:
        return np.logical_and.reduce([part._written(range(part.channels), *region) for part in self.parts])

    def close(self) -> None:
        for part in self.parts:
            part.close()


class ChannelView(SlideView):
    """These channels of ``source``, in order, each by its name or its index from 0, as ``option`` gave."""

    def __init__(self, source: Slide, channels: Sequence[int | str], option: str = "--channels") -> None:
        super().__init__(source)
        self.indices = [self._index(channel, option) for channel in channels]
        self.channel_names = tuple(source.channel_names[index] for index in self.indices)
        self.rgb, self.channels_chosen = source.rgb and self.indices == [0, 1, 2], True

    def _index(self, channel: int | str, option: str) -> int:
        names, wanted = [name.casefold() for name in self.source.channel_names], str(channel).casefold()
        if isinstance(channel, str) and names.count(wanted) == 1:
            return names.index(wanted)
        if wanted.isdecimal() and int(wanted) < len(names):
            return int(wanted)
        known = ", ".join(f"{index} {name}".strip() for index, name in enumerate(self.source.channel_names))
        raise InputError(f"{self.name}: has no single channel {channel!r}; choose {option} from {known}.")

    def _read(self, top: int, left: int, height: int, width: int, level: int) -> np.ndarray:
        return self.source._read_channels(self.indices, top, left, height, width, level)

    def _written(self, indices: Sequence[int], *region: int) -> np.ndarray:
        return self.source._written([self.indices[index] for index in indices], *region)


class CroppedSlide(SlideView):
    """The part of ``source`` of that ``size`` from ``location``, without its pyramid."""

    def __init__(self, source: Slide, location: Sequence[int], size: Sequence[int]) -> None:
        super().__init__(source)
        self._location, self.levels = location, [(size[0], size[1])]

    def downsample(self, level: int) -> float:
        return 1

    def _read(self, top: int, left: int, height: int, width: int, level: int) -> np.ndarray:
        return self.source.read((top + self._location[0], left + self._location[1]), (height, width))

    def _written(self, indices: Sequence[int], *region: int) -> np.ndarray:
        return self.source._written(indices, region[0] + self._location[0], region[1] + self._location[1], *region[2:])


def _filter(start: int, count: int, step: float, length: int) -> tuple[sparse.csr_array, int]:
    """Anti-aliased linear weights for ``count`` outputs from ``start``, and the first input that they touch."""
    radius = max(step, 1.0)
    centres = (np.arange(start, start + count)[:, None] + 0.5) * step - 0.5
    taps = np.ceil(centres - radius) + np.arange(math.ceil(2 * radius) + 1)
    weights = np.maximum(1 - np.abs(taps - centres) / radius, 0)
    weights /= weights.sum(axis=1, keepdims=True)
    columns = taps.clip(0, length - 1).astype(int)
    first, used = int(columns.min()), weights > 0
    entries = weights[used].astype(np.float32), columns[used] - first, np.r_[0, used.sum(axis=1).cumsum()]
    return sparse.csr_array(entries, (count, columns.max() + 1 - first)), first


class ResampledSlide(SlideView):
    """The same area on a grid of ``shape``. Each pixel's value is independent of the region that was asked for."""

    def __init__(self, source: Slide, shape: tuple[int, int]) -> None:
        super().__init__(source)
        self.levels = [shape]
        steps = source.shape[0] / shape[0], source.shape[1] / shape[1]
        self.mpp = (source.mpp[0] * steps[0], source.mpp[1] * steps[1]) if source.mpp else None
        self._level = source.level_for(min(steps))
        self._steps = [step / source.downsample(self._level) for step in steps]

    def _read(self, top: int, left: int, height: int, width: int, level: int) -> np.ndarray:
        region = np.empty((self.channels, height, width), self.dtype)
        piece = max(1, int(2048 / max(self._steps)))  # Bounds the source pixels held at once.
        for row in range(0, height, piece):
            for column in range(0, width, piece):
                self._fill(region[:, row : row + piece, column : column + piece], top + row, left + column)
        return region

    def _fill(self, region: np.ndarray, top: int, left: int) -> None:
        from cv2 import transpose  # Several times as fast as NumPy's copy, but slow to import.

        rows, columns = self.source.levels[self._level]
        down, row = _filter(top, region.shape[1], self._steps[0], rows)
        across, column = _filter(left, region.shape[2], self._steps[1], columns)
        pixels = self.source.read((row, column), (down.shape[1], across.shape[1]), self._level)
        for plane, values in zip(region, pixels, strict=True):
            turned = transpose(down @ np.ascontiguousarray(values, np.result_type(values, np.float32)))
            resampled = transpose(across @ turned)
            plane[:] = resampled if self.dtype.kind == "f" else np.rint(resampled, resampled)


def check_pixel_size(name: str, sizes: Sequence[float] | None, mpp: float | None) -> None:
    """Refuse an image whose pixel ``sizes`` cannot be brought to a model's ``mpp``."""
    if mpp is None:
        return
    if sizes is None:
        raise InputError(f"{name}: has no pixel size, and the model works at {mpp:.4g} µm/px; give it by --mpp.")
    if max(sizes) > 2 * mpp * 1.001:
        raise InputError(
            f"{name}: at {max(sizes):.4g} µm/px it is more than twice as coarse as the model's {mpp:.4g}; "
            "scan it finer, or correct a wrong pixel size by --mpp."
        )
    if min(sizes) < mpp / 50:
        raise InputError(
            f"{name}: at {min(sizes):.4g} µm/px it is over 50 times as fine as the model's {mpp:.4g}; "
            "give its true pixel size, in µm, by --mpp."
        )


def at_pixel_size(slide: Slide, mpp: float | None) -> Slide:
    """``slide`` on a model's grid of ``mpp`` µm: resampled where they differ by more than 5%."""
    check_pixel_size(slide.name, slide.mpp, mpp)
    if mpp is None or slide.mpp is None or all(abs(size / mpp - 1) <= MPP_TOLERANCE for size in slide.mpp):
        return slide
    rows, columns = (max(1, round(side * size / mpp)) for side, size in zip(slide.shape, slide.mpp, strict=True))
    return ResampledSlide(slide, (rows, columns))


def thumbnail(slide: Slide, longest_px: int) -> np.ndarray:
    """The whole slide as (channels, rows, columns), reduced until no side exceeds ``longest_px``."""
    scale = min(1.0, longest_px / max(slide.shape))
    return ResampledSlide(slide, (max(1, round(slide.shape[0] * scale)), max(1, round(slide.shape[1] * scale)))).read()
