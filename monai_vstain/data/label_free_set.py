"""What the training sets of both staining methods do with their label-free images."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress

import numpy as np

from monai_vstain.data.manifest import Row
from monai_vstain.slides import (
    ArraySlide,
    ChannelView,
    GlassPrior,
    Slide,
    match_channels,
    open_slide,
    require_flat_field,
)
from monai_vstain.transforms import Moments, ScaleChannels, Target, pool_moments
from monai_vstain.utils import InputError


def scalings_by_slide(rows: Sequence[Row], moments: Sequence[Moments]) -> list[ScaleChannels]:
    """For each row, the scaling of its own tissue pooled with that of the rows that share its ``slide``."""
    keys = [row.slide or row.where for row in rows]
    members = defaultdict(list)
    for key, part in zip(keys, moments, strict=True):
        members[key].append(part)
    scalings = {key: pool_moments(parts).scaling() for key, parts in members.items()}
    return [scalings[key] for key in keys]


class LabelFreeSet:
    """Settles the channels, bit depth and pixel size of the inputs of ``rows``. A subclass fits the rest.

    Args:
        rows: each with an ``input``.
        channels: which of the input's channels to use, by name or index from 0.
        mpp: the inputs' pixel size in µm, for rows without one in an ``mpp`` column.
        scaling: ``fixed`` for one scaling of all inputs, or ``slide`` for one per slide.
        model_channels: the channel names of a model to go on from.
        model_mpp: its pixel size. By default the inputs are brought to their median one.

    Attributes:
        flat_field: whether the shading of every input is corrected.
        moments: of the training tissue.
        background: the 8-bit colour of glass in the stain.
        targets: what a model learns to make.
        stained_input: whether the inputs are stains themselves, such as H&E.
        glass: what the inputs' glass is like.
        colour_map: the linear baseline, as ``ColourMap`` takes it.
        notes: what a reader of the scores should know.
        record: the ``train`` and ``val`` rows, as ``model.json`` stores them.
        digest: identifies the pixels, their split and their order.
    """

    moments: Moments
    background: list[int]
    targets: Sequence[Target] = (Target(),)
    stained_input = False
    glass: GlassPrior
    colour_map: list[list[float]]
    notes: list[str]
    record: list[dict[str, str]]
    digest: str

    def __init__(
        self,
        rows: Sequence[Row],
        channels: Sequence[int | str] | None = None,
        mpp: float | None = None,
        scaling: str = "fixed",
        model_channels: Sequence[str] | None = None,
        model_mpp: float | None = None,
    ) -> None:
        if scaling not in ("fixed", "slide"):
            raise InputError(f"scaling must be fixed or slide, got {scaling!r}.")
        self.scaling, self._channels, self._given_mpp = scaling, channels, mpp
        self._settle_format(rows, model_channels, model_mpp)

    @property
    def scaled_range(self) -> tuple[list[float], list[float]]:
        """Each channel's scaled value without light, and where its type saturates."""
        most = np.iinfo(self.dtype).max if self.dtype.kind in "iu" and self.scaling == "fixed" else np.inf
        black, white = self.moments.scaling()(np.tile([0.0, most], (len(self.channel_names), 1, 1)))[:, 0].T
        return black.tolist(), white.tolist()

    def _open_input(self, row: Row) -> Slide:
        return open_slide(row.paths("input"), row.mpp_or(self._given_mpp), self._channels)

    def _settle_format(self, rows: Sequence[Row], names: Sequence[str] | None, mpp: float | None) -> None:
        """Take the channels and bit depth that most rows have, and their median pixel size."""
        formats, sizes = defaultdict(list), []
        for row in rows:
            with suppress(InputError, OSError), self._open_input(row) as slide:  # Bad rows are reported later.
                formats[slide.channels, slide.dtype].append(slide)
                sizes += [slide.mean_mpp] if slide.mean_mpp and row.split != "test" else []
        common = max(formats.values(), key=len, default=[ArraySlide(np.zeros((1, 1)))])
        typical = next((slide for slide in common if all(slide.channel_names)), common[0])
        picked_anew = names is None or (self._channels and len(names) == typical.channels)
        self.channel_names = typical.channel_names if picked_anew else tuple(names or ())
        self.dtype, self.mpp = typical.dtype, mpp or (float(np.median(sizes)) if sizes else None)
        self.chosen_channels = typical.indices if isinstance(typical, ChannelView) else None
        self.flat_field = any(slide.flat_fielded for slide in common)
        self._expected_by = "the rest of the manifest" if names is None else "the --init model"

    def _matched(self, stored: Slide) -> Slide:
        if self.flat_field:
            require_flat_field(stored, "other rows have")
        source = match_channels(stored, self.channel_names, self._expected_by)
        if source.dtype != self.dtype and self.scaling == "fixed":
            raise InputError(
                f"{source.name}: holds {source.dtype} values, but the other inputs {self.dtype}; "
                "save them alike, or pass --scaling slide."
            )
        return source

    def _scalings(self, rows: Sequence[Row], moments: Sequence[Moments]) -> list[ScaleChannels]:
        return [self.moments.scaling()] * len(rows) if self.scaling == "fixed" else scalings_by_slide(rows, moments)
