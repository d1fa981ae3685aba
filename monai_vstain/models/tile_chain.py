"""From a slide to a classifier's inputs: stain, find nuclei, measure, reduce."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
import torch.nn.functional as F

from monai_vstain.data import Row, Tile, scalings_by_slide
from monai_vstain.inferers import SlideInferer, Window, stream_fields
from monai_vstain.models.base import Channels
from monai_vstain.models.input_check import Input, colour_input
from monai_vstain.models.nuclei import NucleiModel
from monai_vstain.models.nuclei_features import NUCLEI_FEATURES, NucleiFeatures
from monai_vstain.models.registain import StainModel
from monai_vstain.slides import (
    ChannelView,
    GlassPrior,
    ResampledSlide,
    Slide,
    Source,
    TissueMask,
    at_pixel_size,
    match_channels,
    open_slide,
    require_flat_field,
    survey_slide,
)
from monai_vstain.slides.views import JoinedSlide
from monai_vstain.transforms import (
    NormalisedSlide,
    ScaleChannels,
    StainProfile,
    ToColourRange,
    check_stain,
    sample_stain,
    stain_map,
    tissue_moments,
    unit_range,
)
from monai_vstain.utils import InputError

_AREA_TOLERANCE = 0.02


@dataclass(frozen=True, kw_only=True)
class ChainSettings:
    """How a model reads its tiles, as plain values."""

    sources: Sequence[str]
    field_size: int
    side: int
    counter: str
    channel_names: Sequence[str] = ()
    chosen_channels: Sequence[int] | None = None
    dtype: str = ""
    flat_field: bool = False
    scaling: str = "fixed"
    nuclei: str = "bright"
    nuclei_channel: int | None = 0
    normalisation: Mapping[str, Any] | None = None

    def __post_init__(self) -> None:
        if not 0 < self.side <= self.field_size or not set() < set(self.sources) < {"label_free", "virtual", "real"}:
            raise ValueError("its sources, field_size or side are not valid")
        if self.normalisation:
            stain_map(None, StainProfile(**self.normalisation["reference"]), np.ones(3), self.normalisation["method"])

    @property
    def features(self) -> list[str]:
        """The names of the nuclei features, in order."""
        return [f"{source}_{name}" for source in self.sources for name in NUCLEI_FEATURES if self.counter != "none"]


class Specimen(NamedTuple):
    """One input, opened: its main image as stored, and every source and the tissue on the model's grid.

    ``scale`` standardises its label-free values, where those are scaled slide by slide.
    """

    stored: Slide
    views: dict[str, Slide]
    mask: TissueMask
    scale: ScaleChannels | None

    @property
    def shape(self) -> tuple[int, int]:
        return next(iter(self.views.values())).shape

    @property
    def step(self) -> tuple[float, float]:
        """Pixels of the input file per pixel of the grid, along (rows, columns)."""
        return self.stored.shape[0] / self.shape[0], self.stored.shape[1] / self.shape[1]

    def as_input(self, fixed: ScaleChannels | None) -> Input:
        """Its main image, for the check that it fits. ``fixed`` scales label-free values that have no scale."""
        view, scale = next(iter(self.views.values())), self.scale or fixed
        return Input(view, self.mask, scale) if scale else colour_input(view, self.mask)


class TileChain:
    """Makes the same records from a slide in training, evaluation and inference.

    A record is a NumPy structure with ``features``, and (C, side, side) pixels for each source.

    Args:
        settings: the model's.
        mpp: its pixel size in µm; None to work in the input's pixels.
        stainer: makes the ``virtual`` source; without one, the second image is given.
        counter: finds nuclei where the settings ask for a ``network``.
        inferer: the slide engine.
    """

    def __init__(
        self,
        settings: ChainSettings,
        mpp: float | None = None,
        stainer: StainModel | None = None,
        counter: NucleiModel | None = None,
        inferer: SlideInferer | None = None,
    ) -> None:
        self.settings, self.mpp, self.stainer, self.counter = settings, mpp, stainer, counter
        self.inferer, self._measure = inferer or SlideInferer(batch_size=8), NucleiFeatures(counter, mpp)

    @property
    def columns(self) -> tuple[str, ...]:
        """The manifest columns of the images that it needs, the main one first."""
        sources = ["label_free"] if self.stainer else self.settings.sources
        return tuple("input" if source == "label_free" else "image" for source in sources)

    @contextmanager
    def open(
        self,
        main: Source,
        image: Source | None = None,
        mpp: float | None = None,
        channels: Channels = None,
        scale: ScaleChannels | None = None,
    ) -> Iterator[Specimen]:
        """Open an input and mask its tissue.

        Args:
            main: the label-free image; the H&E for a model that takes nothing else.
            image: the H&E of the same area. With a stainer it only serves the ``real`` arm.
            mpp: the pixel size of ``main`` in µm, in place of its file's.
            channels: picks and orders the label-free channels.
            scale: from :meth:`slide_scalings`, in place of the image's own.
        """
        with ExitStack() as opened:
            if self.columns[0] == "image":
                stored = opened.enter_context(_open_stain(main, mpp, channels))
                views = {self.settings.sources[0]: at_pixel_size(self._normalised(stored), self.mpp)}
            else:
                stored = opened.enter_context(self._open_label_free(main, mpp, channels))
                views = {"label_free": at_pixel_size(stored, self.mpp)}
            grid, telling = next(iter(views.values())), stored
            if image is not None and self.columns[0] == "input":
                stain = opened.enter_context(_open_stain(image))
                own = "image" in self.columns
                views[self.settings.sources[1] if own else "real"] = _over(self._normalised(stain), stored, grid.shape)
                telling = stain if own else stored
            elif len(self.columns) > 1:
                raise InputError(
                    f"{stored.name}: this model also needs its H&E; list both in a manifest, as input and image."
                )
            if self.stainer:
                on_grid, mask = self.stainer.locate_tissue(stored if self.stainer.facts.mpp else grid)
                views["virtual"] = self.stainer.stain(
                    on_grid, mask, scale if self.stainer.facts.scaling == "slide" else None
                )
            else:
                prior = GlassPrior("bright") if "image" in self.columns else GlassPrior(label_free=True)
                mask = survey_slide(telling, prior).clear_tissue.resized(telling.shape, grid.shape)
            by_slide = "label_free" in views and self.settings.scaling == "slide"
            yield Specimen(stored, views, mask, (scale or tissue_moments(grid, mask).scaling()) if by_slide else None)

    def _normalised(self, stain: Slide) -> Slide:
        """``stain`` in the colours that the model learned from, fitted to the whole image."""
        if not (wanted := self.settings.normalisation):
            return stain
        sample, reference = sample_stain(stain), StainProfile(**wanted["reference"])
        return NormalisedSlide(stain, stain_map(StainProfile.fit([sample]), reference, sample.white, wanted["method"]))

    def slide_scalings(self, rows: Sequence[Row], mpp: float | None, channels: Channels) -> dict[str, ScaleChannels]:
        """By ``where``, one scaling for the rows that share a ``slide``. Bad rows fail later, when they are opened."""
        if "slide" not in (self.settings.scaling, self.stainer and self.stainer.facts.scaling):
            return {}
        found = []
        for row in (row for row in rows if row.slide and self.columns[0] == "input"):
            with suppress(InputError, OSError):
                main, *image = map(row.paths, self.columns)
                with self.open(main, image[0] if image else None, row.mpp_or(mpp), channels) as specimen:
                    found.append((row, tissue_moments(specimen.views["label_free"], specimen.mask)))
        scalings = scalings_by_slide([row for row, _ in found], [moments for _, moments in found])
        return {row.where: scale for (row, _), scale in zip(found, scalings, strict=True)}

    def _open_label_free(self, source: Source, mpp: float | None, channels: Channels) -> Slide:
        settings = self.settings
        if self.stainer:
            slide = self.stainer.open(source, mpp, channels)
        else:
            chosen = None if channels else settings.chosen_channels
            slide = match_channels(open_slide(source, mpp, channels), settings.channel_names, "the model", chosen)
        if settings.flat_field:
            require_flat_field(slide)
        if settings.scaling == "fixed" and slide.dtype != settings.dtype:
            raise InputError(
                f"{slide.name}: holds {slide.dtype} values, but the model takes {settings.dtype}; "
                "save all label-free images alike, or train with --scaling slide."
            )
        return slide

    def generated(self, specimen: Specimen) -> list[str]:
        """A sentence on each of an input's images that is itself generated."""
        return [
            f"{Path(view.name).name} is a generated image, and the model learned from real ones."
            for source, view in specimen.views.items()
            if view.synthetic and source != "virtual"
        ]

    def records(self, specimen: Specimen, tiles: Sequence[Tile]) -> Iterator[np.ndarray]:
        """The records of ``tiles``, in order, a batch at a time."""
        views, settings, stretch = dict(specimen.views), self.settings, None
        if "label_free" in views and settings.features:
            scan, channel = views["label_free"], settings.nuclei_channel
            views["nuclei"] = JoinedSlide([scan], any_hues=True) if channel is None else ChannelView(scan, [channel])
            stretch = ToColourRange(views["nuclei"], survey_slide(views["nuclei"]))
        fields = [Window(*tile.seen) for tile in tiles]
        return stream_fields(self.inferer, views, fields, partial(self._record, specimen.scale, stretch))

    def _record(
        self, scale: ScaleChannels | None, stretch: ToColourRange | None, pixels: dict[str, np.ndarray]
    ) -> np.ndarray:
        settings, shown = self.settings, pixels.pop("nuclei", None)
        values = {
            name: part.astype(np.float32) if name == "label_free" else unit_range(part) for name, part in pixels.items()
        }
        features = []
        for source in settings.sources if settings.features else ():
            image = values[source]
            if source == "label_free" and stretch and shown is not None:
                image = stretch.unit(shown)[:1]
                image = 1 - image if settings.nuclei == "bright" else image
            count, *sizes = self._measure(image)
            features += [count * settings.field_size**2 / image[0].size, *sizes]
        if scale:
            values["label_free"] = scale(values["label_free"]).numpy()
        parts = {name: self._reduced(part, name) for name, part in values.items()} | {
            "features": np.array(features, np.float32)
        }
        return np.array(tuple(parts.values()), [(name, part.dtype, part.shape) for name, part in parts.items()])

    def _reduced(self, values: np.ndarray, source: str) -> np.ndarray:
        """An image smaller than a field is mirrored out to one."""
        missing = [(0, 0), *((0, self.settings.field_size - length) for length in values.shape[1:])]
        whole = torch.from_numpy(np.pad(values, missing, "symmetric"))[None]
        small = F.interpolate(whole, self.settings.side, mode="bilinear", antialias=True)[0].numpy()
        return small if source == "label_free" else np.rint(small.clip(0, 1) * 255).astype(np.uint8)


def as_batch(records: np.ndarray, device: torch.device) -> dict[str, torch.Tensor]:
    """Records as a :class:`StepFF` takes them."""
    return {name: torch.from_numpy(unit_range(records[name])).to(device) for name in records.dtype.names or ()}


def _open_stain(source: Source, mpp: float | None = None, channels: Channels = None) -> Slide:
    return check_stain(open_slide(source, mpp, channels))


def _over(stain: Slide, scan: Slide, shape: tuple[int, int]) -> Slide:
    """``stain`` on the grid of ``scan``, which it must cover: as much tissue, or without pixel sizes the same shape."""
    ratio = np.divide(stain.shape, scan.shape)
    ratio = ratio * np.divide(stain.mpp, scan.mpp) if stain.mpp and scan.mpp else ratio / ratio.mean()
    if np.abs(ratio - 1).max() > _AREA_TOLERANCE:
        raise InputError(f"{stain.name}: does not cover the same area as {scan.name}; align them with 'vstain pair'.")
    return stain if stain.shape == shape else ResampledSlide(stain, shape)
