"""Scoring a stain that has no real counterpart: against its own input, and against other real stains.

- ``structure``: the correlation of the input's and the stain's grey over tissue, each averaged over 5 px. A stain is
  inverted where it is negative, or at most 0.6 with half of the glass lost.
- ``nuclei_kept``: the Dice of their parts below the thresholds.
- ``glass_kept``: the share of the input's glass that is at least 90% as light as glass in the stain.
- ``nuclei_density``: nuclei in a megapixel of tissue, beside the real stains'.
- ``patch_distance``: the sliced Wasserstein distance of 5 px colour patches at three scales. A stain has collapsed
  where it is over twice that of the input's grey. Training keeps the least, with penalties below a structure of 0.6 or
  90% of the glass.
- ``fid``, ``kid``: of 128 px tiles, through torchvision's ImageNet weights, so never compare them with published values
  or between networks. ``evaluate`` downloads those once; training downloads nothing.

The last three stand under ``distances`` in ``metrics.json``, also for the input's grey, a histogram-matched colour map,
and real against real. That map is the baseline of the other scores, which it wins by construction.
"""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import torch

from monai_vstain.analysis import inversion, score_kept, unpaired_merit
from monai_vstain.data import (
    GLASS_GREY,
    HeldOutLists,
    Row,
    Section,
    check_each,
    make_section,
    open_stain,
    stain_glass_grey,
)
from monai_vstain.engines.ecut.distances import TileFeatures, feature_distances
from monai_vstain.engines.ecut.explanation import mask_picture
from monai_vstain.engines.ecut.report import write_unpaired_report
from monai_vstain.engines.evaluation import held_out_scalings
from monai_vstain.engines.field_evaluator import FieldEvaluator
from monai_vstain.engines.fields import Field, list_fields
from monai_vstain.engines.harm_training import calibrate_with_critic
from monai_vstain.engines.registain.checks import NucleiCheck
from monai_vstain.metrics import PatchDistanceMetric, sample_patches
from monai_vstain.models import EcutModel, Facts
from monai_vstain.reports import FieldPictures, ScoredField, false_colour, mean_scores, to_picture, with_notes
from monai_vstain.slides import GlassPrior, find_tissue
from monai_vstain.transforms import unit_range

_TILE_PX, _MIN_TISSUE, _SHOWN_PX = 128, 0.25, 1024


class _Sample(NamedTuple):
    """What the distances need of some tiles: (tiles, patches, 3, 75) and (tiles, D)."""

    patches: torch.Tensor
    features: torch.Tensor

    @classmethod
    def joined(cls, parts: Sequence[_Sample]) -> _Sample:
        return cls(*(torch.cat(tensors) for tensors in zip(*parts, strict=True)))

    def against(self, real: _Sample) -> dict[str, Any]:
        distance = float(PatchDistanceMetric()(self.patches.flatten(0, 1), real.patches.flatten(0, 1)))
        counts = {"tiles": len(self.patches), "real_tiles": len(real.patches)}
        return counts | {"patch_distance": distance} | dict(feature_distances(self.features, real.features))


@dataclass
class _SampledField(ScoredField):
    samples: dict[str, _Sample] = field(default_factory=dict)


def held_out_inputs(
    held_out: HeldOutLists,
    model: EcutModel,
    mpp: float | None = None,
    channels: Sequence[int | str] | None = None,
    **fields: Any,
) -> list[Field]:
    """The label-free fields of those rows, opened as ``model`` would. ``fields`` go to :func:`list_fields`."""

    def open_section(row: Row) -> Section:
        with model.open(row.paths("input"), row.mpp_or(mpp), channels) as stored:
            return make_section(row, stored.shape, *model.locate_tissue(stored))

    sections = check_each(held_out.inputs, open_section)
    return list_fields(sections, held_out_scalings(sections, model), **fields)


def held_out_stains(
    held_out: HeldOutLists, model: EcutModel, target_mpp: float | None = None, **fields: Any
) -> list[Field]:
    """The fields of their real stains, at the model's pixel size."""

    def open_section(row: Row) -> Section:
        stored, on_grid = open_stain(row, model.facts.mpp, target_mpp)
        with stored:
            mask = find_tissue(stored, GlassPrior("bright")).resized(stored.shape, on_grid.shape)
            return make_section(row, stored.shape, on_grid, mask)

    return list_fields(check_each(held_out.stains, open_section), [None] * len(held_out.stains), **fields)


class UnpairedEvaluator(FieldEvaluator):
    """Stains each field just as inference does, and measures what it keeps and how far the set lies from real ones.

    Distances compare the 128 px tiles that are at least a quarter tissue.

    Args:
        fields: label-free, from :func:`list_fields`.
        stains: fields of real stains.
        model: what to score. Validation sets it before each run.
        thorough: also score the input's grey, the histogram-matched colour map, and real against real.
        features: for FID and KID.
        counter: finds nuclei, for their density.
        explanations: a handler's pictures of the training, for the report.
        trained_on: the training sections and their scalings, which calibrate the trust map.
        pictures: this many fields, those that keep least structure, keep their pictures.
    """

    def __init__(
        self,
        fields: Sequence[Field],
        stains: Sequence[Field],
        model: EcutModel | None = None,
        thorough: bool = True,
        features: TileFeatures | None = None,
        counter: NucleiCheck | None = None,
        explanations: Any = None,
        trained_on: Sequence[Sequence[Any]] = ((), ()),
        pictures: int = 12,
    ) -> None:
        self.stains, self.thorough, self.features = stains, thorough, features or TileFeatures("none")
        self.counter, self.explanations, self.trained_on = counter, explanations, trained_on
        super().__init__(fields, model, pictures)
        self._side = min(_TILE_PX, *(min(max(part, key=lambda f: min(f.size)).size) for part in (fields, stains)))

    def _sample(self, image: np.ndarray, tissue: np.ndarray) -> _Sample:
        """Of the disjoint tiles of (3, H, W) in which the (H, W) mask shows enough tissue; else of the fullest."""
        side = self._side
        padding = [(0, max(side - length, 0)) for length in tissue.shape]
        image, tissue = np.pad(image, [(0, 0), *padding], "symmetric"), np.pad(tissue, padding, "symmetric")
        tiles, masks = (torch.from_numpy(x).unfold(-2, side, side).unfold(-2, side, side) for x in (image, tissue))
        shares = masks.float().mean(dim=(2, 3))
        chosen = tiles[:, shares >= min(_MIN_TISSUE, float(shares.max()))].transpose(0, 1).contiguous()
        return _Sample(sample_patches(chosen).unflatten(0, (len(chosen), -1)), self.features(chosen))

    def _density(self, image: np.ndarray, tissue: np.ndarray, mpp: float | None) -> float:
        """Nuclei in a megapixel of tissue."""
        if self.counter is None or not tissue.any():
            return math.nan
        white = np.divide(self.model.facts.background, 255).tolist()
        return 1e6 * float(self.counter.find(image, mpp, white).max()) / int(tissue.sum())

    @cached_property
    def _real(self) -> tuple[_Sample, float]:
        samples, densities = [], []
        for section, _, location, size in self.stains:
            image = unit_range(section.input.read(location, size)).clip(0, 1)
            section.close()
            tissue = 255 * image.mean(axis=0) < stain_glass_grey(self.model.facts.background)
            samples.append(self._sample(image, tissue))
            densities.append(self._density(image, tissue, section.input.mean_mpp))
        return _Sample.joined(samples), float(pd.Series(densities).mean())

    def score(self, position: int) -> ScoredField:
        (section, scale, location, size), facts = self.fields[position], self.model.facts
        stained, stored = self.model.stain(section.input, section.mask, scale), section.input.read(location, size)
        prepared = self.model.prepared(stained, location, size)
        tissue = 255 * prepared.mean(axis=0) < GLASS_GREY
        images = {"": unit_range(stained.read(location, size))}
        if self.thorough:
            images["baseline_"] = unit_range(self.model.tone_mapped(stained).read(location, size))
        section.close()
        scores: dict[str, float] = {}
        for prefix, image in images.items():
            kept = score_kept(prepared, image, facts.thresholds, facts.background)
            density = {"nuclei_density": self._density(image, tissue, section.input.mean_mpp)} if self.counter else {}
            scores |= {prefix + name: value for name, value in (kept | density).items()}
        grey = prepared.mean(axis=0, keepdims=True).repeat(3, axis=0)
        samples = {name: self._sample(image, tissue) for name, image in images.items()}
        if self.thorough:
            samples["grey"] = self._sample(grey, tissue)
        shown = false_colour(stored), to_picture(images[""]), to_picture(images.get("baseline_", grey))
        pictures = FieldPictures.of(*shown)
        pictures.extra = {
            "Masks of the input": mask_picture(prepared, facts.thresholds[0], GLASS_GREY),
            "Masks of the stain": mask_picture(images[""], facts.thresholds[1], stain_glass_grey(facts.background)),
        }
        box, rank = section.stored_box(location, size), float(np.nan_to_num(scores["structure"]))
        return _SampledField(position, section.row, box, scores, rank, pictures, samples=samples)

    def summarise(self) -> dict[str, float]:
        scored: Sequence[Any] = self.scored
        real, names = self._real[0], {"": "model", "baseline_": "tone_map", "grey": "grey"}
        self.distances = {
            names[key]: _Sample.joined([f.samples[key] for f in scored]).against(real) for key in scored[0].samples
        }
        if self.thorough and len(real.patches) > 1:
            order = torch.randperm(len(real.patches), generator=torch.Generator().manual_seed(0))
            first, second = (_Sample(real.patches[half], real.features[half]) for half in order.tensor_split(2))
            self.distances["real"] = first.against(second)
        means = mean_scores(self.scored) | {"patch_distance": self.distances["model"]["patch_distance"]}
        return means | {"score": unpaired_merit(means)}

    def calibrate(self) -> Facts:
        train = [(section.input, section.mask, scale) for section, scale in zip(*self.trained_on, strict=True)]
        val = {id(f.pair): f for f in self.fields}.values()
        patients = [section.row.group.casefold() for section in (*self.trained_on[0], *(f.pair for f in val))]
        return calibrate_with_critic(self.model, train, [(f.pair.input, f.pair.mask, f.scale) for f in val], patients)

    def write_report(self, folder: Path, about: Mapping[str, Any], **options: Any) -> dict[str, Any]:
        about = with_notes(about, self.features.missing) | {
            "method": self.model.facts.method,
            "thresholds": self.model.facts.thresholds,
            "preparation": self.model.facts.preparation,
            "background": self.model.facts.background,
            "distances": {"network": self.features.name, "tile_px": self._side, "sets": self.distances},
            "real_nuclei_density": self._real[1],
            "checks": [self.counter.description] if self.counter else [],
            "inverted": inversion(self.state.metrics),
        }
        strips = self.explanations.strips if self.explanations else {}
        real = []
        for section, _, location, size in self.stains[:: math.ceil(len(self.stains) / 2)]:
            side = np.minimum(size, _SHOWN_PX)
            with section.input:
                real.append(to_picture(unit_range(section.input.read(location + (size - side) // 2, side))))
        return write_unpaired_report(folder, self.scored, about, strips, real, **options)
