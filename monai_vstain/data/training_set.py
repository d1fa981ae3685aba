"""A manifest of pairs, checked and measured for training."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import numpy as np

from monai_vstain.data.manifest import Row, notes_of, read_manifest
from monai_vstain.data.pairs import Pair, make_pair, open_target
from monai_vstain.data.records import checked_splits, image_digest, record_of, shared_group_notes
from monai_vstain.data.survey import PairSample, fit_background, fit_colour_map, fit_glass_prior, sample_pair
from monai_vstain.slides import (
    ArraySlide,
    ChannelView,
    GlassPrior,
    Slide,
    at_pixel_size,
    find_tissue,
    match_channels,
    open_slide,
    summarise,
)
from monai_vstain.transforms import Moments, ScaleChannels, pool_moments, tissue_moments
from monai_vstain.utils import InputError, digest_files, digest_values


class _Surveyed(NamedTuple):
    pair: Pair
    sample: PairSample
    moments: Moments
    digest: str


def scalings_by_slide(rows: Sequence[Row], moments: Sequence[Moments]) -> list[ScaleChannels]:
    """For each row, the scaling of its own tissue pooled with that of the rows that share its ``slide``."""
    keys = [row.get("slide").casefold() or row.where for row in rows]
    members = defaultdict(list)
    for key, part in zip(keys, moments, strict=True):
        members[key].append(part)
    scalings = {key: pool_moments(parts).scaling() for key, parts in members.items()}
    return [scalings[key] for key in keys]


class PairedTrainingSet:
    """Opens and reads every row of a manifest, lists all bad rows at once, and fits what a model stores.

    Only ``train`` rows are measured.

    Args:
        manifest: a CSV with ``input`` and ``target`` columns.
        dataset_dir: what its paths are relative to; by default its own folder.
        channels: which of the input's channels to use, by name or index from 0.
        mpp: the inputs' pixel size in µm, for rows without one in an ``mpp`` column.
        scaling: ``fixed`` for one scaling of all inputs, or ``slide`` for one per slide.
        group_by: the column that keeps rows together in a split that we make, or ``row``.
        seed: of that split.
        model_channels: the channel names of a model to go on from.
        model_mpp: its pixel size. By default the inputs are brought to their median one.

    Attributes:
        train: the training pairs.
        val: the pairs that choose the model; the training pair itself if there is only one.
        train_scalings: one per training pair.
        val_scalings: one per validation pair.
        notes: what a reader of the scores should know about this split.
        record: the ``train`` and ``val`` rows, as ``model.json`` stores them.
        digest: identifies the pixels, their split and their order.
    """

    def __init__(
        self,
        manifest: Path | str,
        dataset_dir: Path | str | None = None,
        channels: Sequence[int | str] | None = None,
        mpp: float | None = None,
        scaling: str = "fixed",
        group_by: str | None = None,
        seed: int = 0,
        model_channels: Sequence[str] | None = None,
        model_mpp: float | None = None,
    ) -> None:
        if scaling not in ("fixed", "slide"):
            raise InputError(f"scaling must be fixed or slide, got {scaling!r}.")
        self.scaling, self._channels, self._given_mpp = scaling, channels, mpp
        rows = read_manifest(manifest, ("input", "target"), dataset_dir)
        self._settle_format(rows, model_channels, model_mpp)
        splits, surveyed = checked_splits(rows, self._survey, group_by, seed)
        self.record = record_of(rows, splits)

        train, val = ([s for s, split in zip(surveyed, splits, strict=True) if split == w] for w in ("train", "val"))
        self.moments = pool_moments(item.moments for item in train)
        if not self.moments.weight:
            raise InputError(f"{manifest}: its train rows show only glass; add rows with tissue.")
        self.notes = notes_of(rows) + shared_group_notes(rows, splits)
        val = val or train
        self.train, self.val = [item.pair for item in train], [item.pair for item in val]
        self.train_scalings, self.val_scalings = self._scalings(train), self._scalings(val)

        samples = [item.sample for item in train]
        self.background = fit_background(samples)
        prior = fit_glass_prior(samples, self.background)
        self.glass = prior if scaling == "fixed" else GlassPrior(prior.background)
        self.colour_map = fit_colour_map(samples, self.train_scalings)
        self.digest = digest_values([item.digest for item in train], [item.digest for item in val])

    def _open_input(self, row: Row) -> Slide:
        return open_slide(row.paths("input"), row.mpp or self._given_mpp, self._channels)

    def _settle_format(self, rows: Sequence[Row], names: Sequence[str] | None, mpp: float | None) -> None:
        """Take the channels and bit depth that most rows have, and their median pixel size."""
        formats, sizes = defaultdict(list), []
        for row in rows:
            with (
                suppress(InputError, OSError),
                self._open_input(row) as slide,
            ):  # Bad rows are reported later, all at once.
                formats[slide.channels, slide.dtype].append(slide)
                sizes += [float(np.mean(slide.mpp))] if slide.mpp and row.split != "test" else []
        common = max(formats.values(), key=len, default=[ArraySlide(np.zeros((1, 1)))])
        typical = next((slide for slide in common if all(slide.channel_names)), common[0])
        picked_anew = names is None or (self._channels and len(names) == typical.channels)
        self.channel_names = typical.channel_names if picked_anew else tuple(names or ())
        self.dtype, self.mpp = typical.dtype, mpp or (float(np.median(sizes)) if sizes else None)
        self.chosen_channels = typical.indices if isinstance(typical, ChannelView) else None
        self._expected_by = "the rest of the manifest" if names is None else "the --init model"

    def _survey(self, row: Row) -> _Surveyed:
        with self._open_input(row) as stored, open_target(row, stored) as target:
            source = match_channels(stored, self.channel_names, self._expected_by)
            if source.dtype != self.dtype and self.scaling == "fixed":
                raise InputError(
                    f"{source.name}: holds {source.dtype} values, but the other inputs {self.dtype}; "
                    "save them alike, or pass --scaling slide."
                )
            on_grid, overview = at_pixel_size(source, self.mpp), summarise(source)
            mask = find_tissue(source, overview=overview).resized(source.shape, on_grid.shape)
            pair = make_pair(row, source.shape, on_grid, target, mask)
            digest = digest_values(image_digest(row), digest_files(target.files), source.mpp, row.get("slide"))
            return _Surveyed(pair, sample_pair(pair, overview), tissue_moments(on_grid, pair.usable_tissue), digest)

    def _scalings(self, items: Sequence[_Surveyed]) -> list[ScaleChannels]:
        if self.scaling == "fixed":
            return [self.moments.scaling()] * len(items)
        return scalings_by_slide([item.pair.row for item in items], [item.moments for item in items])
