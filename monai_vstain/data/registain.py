"""A manifest of pairs, checked and measured for training."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

from monai_vstain.data.alignment import lines_up, report_misaligned
from monai_vstain.data.colour_fit import PairSample, fit_background, fit_colour_map, fit_glass_prior, sample_pair
from monai_vstain.data.label_free_set import LabelFreeSet
from monai_vstain.data.manifest import Row, notes_of, read_manifest
from monai_vstain.data.pairs import Pair, make_pair, open_target
from monai_vstain.data.records import checked_splits, pixels_digest, record_of, shared_group_notes
from monai_vstain.data.splits import group_keys
from monai_vstain.slides import GlassPrior, at_pixel_size, survey_slide
from monai_vstain.transforms import Moments, NormalisedSlide, StainSample, maps_to_median, pool_moments, tissue_moments
from monai_vstain.utils import InputError, digest_files, digest_values


class _Surveyed(NamedTuple):
    pair: Pair
    sample: PairSample
    moments: Moments
    digest: str
    aligned: bool


def _normalised(surveyed: Sequence[_Surveyed], splits: Sequence[str], method: str) -> Sequence[_Surveyed]:
    """Rows are fitted together where they share a ``slide``, or without one a patient, since a tile says too little."""
    rows = [item.pair.row for item in surveyed]
    slides = [row.slide or key or row.where for row, key in zip(rows, group_keys(rows, None), strict=True)]
    samples = [StainSample(item.sample.targets, item.sample.white) for item in surveyed]
    maps, _ = maps_to_median(samples, slides, method, [split == "train" for split in splits])
    return [
        item._replace(
            pair=replace(item.pair, target=NormalisedSlide(item.pair.target, colours)),
            sample=item.sample.recoloured(colours),
        )
        for item, colours in zip(surveyed, maps, strict=True)
    ]


class PairedTrainingSet(LabelFreeSet):
    """Opens and reads every row of a manifest, lists all bad rows at once, and fits what a model stores.

    Only ``train`` rows are measured.

    Args:
        manifest: a CSV with ``input`` and ``target`` columns.
        dataset_dir: what its paths are relative to; by default its own folder.
        group_by: the column that keeps rows together in a split that we make, or ``row``.
        seed: of that split.
        normalise: ``reinhard`` or ``macenko`` gives every slide's stain the median colours of the training slides.
        inputs: the arguments of :class:`LabelFreeSet`, but for its rows.

    Attributes:
        train: the training pairs.
        val: the pairs that choose the model; the training pair itself if there is only one.
        train_scalings: one per training pair.
        val_scalings: one per validation pair.
    """

    def __init__(
        self,
        manifest: Path | str,
        dataset_dir: Path | str | None = None,
        group_by: str | None = None,
        seed: int = 0,
        normalise: str = "none",
        **inputs: Any,
    ) -> None:
        rows = read_manifest(manifest, ("input", "target"), dataset_dir)
        super().__init__(rows, **inputs)
        splits, surveyed = checked_splits(rows, lambda row: self._survey(row, len(rows)), group_by, seed)
        self.record = record_of(rows, splits)
        if normalise != "none":
            surveyed = list(_normalised(surveyed, splits, normalise))

        train, val = ([s for s, split in zip(surveyed, splits, strict=True) if split == w] for w in ("train", "val"))
        self.moments = pool_moments(item.moments for item in train)
        if not self.moments.weight:
            raise InputError(f"{manifest}: its train rows show only glass; add rows with tissue.")
        self.notes = notes_of(rows) + shared_group_notes(rows, splits)
        self.notes += report_misaligned([item.pair.row for item in train + val if not item.aligned], len(train + val))
        val = val or train
        self.train, self.val = [item.pair for item in train], [item.pair for item in val]
        self.train_scalings, self.val_scalings = (
            self._scalings([item.pair.row for item in part], [item.moments for item in part]) for part in (train, val)
        )

        samples = [item.sample for item in train]
        self.background = fit_background(samples)
        prior = fit_glass_prior(samples, self.background)
        self.glass = prior if self.scaling == "fixed" else GlassPrior(prior.background)
        self.colour_map = fit_colour_map(samples, self.train_scalings)
        self.digest = digest_values([item.digest for item in train], [item.digest for item in val])

    def _survey(self, row: Row, count: int) -> _Surveyed:
        with self._open_input(row) as stored, open_target(row, stored) as target:
            source = self._matched(stored)
            on_grid, survey = at_pixel_size(source, self.mpp), survey_slide(source, GlassPrior(label_free=True))
            mask = survey.tissue.resized(source.shape, on_grid.shape)
            pair = make_pair(row, source.shape, on_grid, target, mask)
            digest = digest_values(pixels_digest(row), digest_files(target.files), source.mpp, row.get("slide"))
            moments = tissue_moments(on_grid, pair.usable_tissue)
            return _Surveyed(
                pair, sample_pair(pair, survey, count), moments, digest, row.split == "test" or lines_up(pair)
            )
