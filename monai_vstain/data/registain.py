"""A manifest of pairs, checked and measured for training."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from monai_vstain.data.alignment import lines_up, report_misaligned
from monai_vstain.data.colour_fit import PairSample, fit_colour_map, fit_glass_prior, fit_target, sample_pair
from monai_vstain.data.label_free_set import LabelFreeSet
from monai_vstain.data.manifest import Row, notes_of
from monai_vstain.data.markers import scarce_cells
from monai_vstain.data.pairs import Pair, make_pair, open_target
from monai_vstain.data.records import checked_splits, pixels_digest, record_of, shared_group_notes
from monai_vstain.data.splits import group_keys
from monai_vstain.data.targets import glances, read_pairs, rows_with, settle_targets
from monai_vstain.slides import GlassPrior, at_pixel_size, survey_slide
from monai_vstain.transforms import (
    Moments,
    NormalisedSlide,
    StainSample,
    Target,
    maps_to_median,
    pool_moments,
    tissue_moments,
)
from monai_vstain.utils import InputError, digest_files, digest_values

_STAINED_CHROMA = 0.08


@dataclass
class _Surveyed:
    pair: Pair
    samples: dict[str, PairSample]
    moments: Moments
    digest: str
    aligned: bool


def _normalise(surveyed: Sequence[_Surveyed], splits: Sequence[str], name: str, method: str) -> None:
    """Rows are fitted together where they share a ``slide``, or without one a patient, since a tile says too little."""
    learned = [split == "train" for item, split in zip(surveyed, splits, strict=True) if name in item.samples]
    surveyed = [item for item in surveyed if name in item.samples]
    rows = [item.pair.row for item in surveyed]
    slides = [row.slide or key or row.where for row, key in zip(rows, group_keys(rows, None), strict=True)]
    samples = [StainSample(item.samples[name].targets, item.samples[name].white) for item in surveyed]
    for item, colours in zip(surveyed, maps_to_median(samples, slides, method, learned)[0], strict=True):
        reals = item.pair.reals
        item.pair = replace(item.pair, reals={**reals, name: NormalisedSlide(reals[name], colours)})
        item.samples[name] = item.samples[name].recoloured(colours)


class PairedTrainingSet(LabelFreeSet):
    """Opens and reads every row of a manifest, lists all bad rows at once, and fits what a model stores.

    Only ``train`` rows are measured.

    Args:
        manifest: a CSV with the columns ``input`` and ``target``, or ``target_NAME`` for each of several stains.
        dataset_dir: what its paths are relative to; by default its own folder.
        group_by: the column that keeps rows together in a split that we make, or ``row``.
        seed: of that split.
        normalise: ``reinhard`` or ``macenko`` gives every slide's H&E the median colours of the training slides.
        target_kind: ``brightfield`` or ``fluorescence``, for all targets or as ``NAME=KIND`` joined by commas.
        targets: the names of those to learn; by default all.
        model_targets: those of a model to go on from.
        inputs: the arguments of :class:`LabelFreeSet`, but for its rows.

    Attributes:
        out_channels: of all targets together.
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
        target_kind: str | None = None,
        targets: Sequence[str] | None = None,
        model_targets: Sequence[Target] | None = None,
        **inputs: Any,
    ) -> None:
        rows = read_pairs(manifest, dataset_dir)
        self.targets = settle_targets(rows, target_kind, targets, model_targets)
        rows, self.out_channels = rows_with(rows, self.targets), self.targets[-1].span.stop
        super().__init__(rows, **inputs)
        self._prior = GlassPrior(label_free=True)
        if not all(target.rgb for target in self.targets) and self._are_stained(glances(rows)):
            self._prior = GlassPrior("bright")
        columns = [target.column for target in self.targets]
        splits, surveyed = checked_splits(rows, lambda row: self._survey(row, len(rows)), group_by, seed, columns)
        self.record = record_of(rows, splits)
        if normalise != "none":
            if not (stains := [target.name for target in self.targets if target.may_be_he]):
                raise InputError(f"--normalise {normalise}: is for a target that is H&E; leave it out.")
            _normalise(surveyed, splits, stains[0], normalise)

        train, val = ([s for s, split in zip(surveyed, splits, strict=True) if split == w] for w in ("train", "val"))
        self.moments = pool_moments(item.moments for item in train)
        if not self.moments.weight:
            raise InputError(f"{manifest}: its train rows show only glass; add rows with tissue.")
        self.notes = notes_of(rows) + shared_group_notes(rows, splits)
        self.notes += report_misaligned([item.pair.row for item in train + val if not item.aligned], len(train + val))
        self.train_scalings = self._scalings([item.pair.row for item in train], [item.moments for item in train])
        self._fit_targets(train)
        if unscored := [t.column for t in self.targets if val and not any(t.name in item.samples for item in val)]:
            raise InputError(f"{manifest}: no val row has {unscored[0]}; mark some as val in a split column.")
        val = val or train
        self.val_scalings = self._scalings([item.pair.row for item in val], [item.moments for item in val])
        self.train, self.val = [item.pair for item in train], [item.pair for item in val]
        self.digest = digest_values([item.digest for item in train], [item.digest for item in val])

    def _are_stained(self, rows: Sequence[Row]) -> bool:
        """Whether these inputs are stains such as H&E themselves, in which ink can be told."""
        votes = []
        for row in rows:
            with suppress(InputError, OSError), self._open_input(row) as slide:
                survey = survey_slide(slide)
                if (tissue := survey.mean[:, survey.tissue.cells] / survey.full_scale).size:
                    votes.append(survey.kind == "brightfield" and np.median(np.ptp(tissue, axis=0)) > _STAINED_CHROMA)
        return 2 * sum(votes) > len(votes)

    def _fit_targets(self, train: Sequence[_Surveyed]) -> None:
        """Each target's levels and baseline, and the inputs' glass: by a brightfield stain, if there is one."""
        fitted, priors, self.colour_map = [], {}, []
        for target in self.targets:
            places = [place for place, item in enumerate(train) if target.name in item.samples]
            items, samples = [train[n] for n in places], [train[n].samples[target.name] for n in places]
            fitted.append(target := fit_target(target, samples))
            self.colour_map += fit_colour_map(samples, [self.train_scalings[n] for n in places], target)
            priors[target.rgb, len(samples)] = fit_glass_prior(samples, target.background if target.rgb else None)
            if markers := [sample.markers for sample in samples if sample.markers]:
                for item, cells in zip(items, scarce_cells(target, [i.pair for i in items], markers), strict=True):
                    item.pair = replace(item.pair, scarce={**item.pair.scarce, **cells})
        prior = priors[max(priors)]
        self.targets, self.glass = fitted, prior if self.scaling == "fixed" else GlassPrior(prior.background)
        self.glass = self.glass if self._prior.label_free else self._prior
        self.stained_input = not self._prior.label_free
        self.background = next((list(map(int, target.background)) for target in fitted if target.rgb), [0, 0, 0])

    def _survey(self, row: Row, count: int) -> _Surveyed:
        with self._open_input(row) as stored, ExitStack() as opened:
            targets = [target for target in self.targets if row.get(target.column)]
            reals = {target.name: opened.enter_context(open_target(row, stored, target)) for target in targets}
            source = self._matched(stored)
            on_grid, survey = at_pixel_size(source, self.mpp), survey_slide(source, self._prior)
            pair = make_pair(row, source.shape, on_grid, reals, survey.tissue.resized(source.shape, on_grid.shape))
            files = [digest_files(reals[t.name].files) if t.name in reals else None for t in self.targets]
            return _Surveyed(
                pair,
                {target.name: sample_pair(pair.only(target.name), survey, target, count) for target in targets},
                tissue_moments(on_grid, pair.usable_tissue),
                digest_values(pixels_digest(row), *files, source.mpp, row.get("slide")),
                row.split == "test" or all(lines_up(pair.only(name)) for name in reals),
            )
